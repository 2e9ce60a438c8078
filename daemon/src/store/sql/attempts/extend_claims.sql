-- Keeps other replicas from claiming the attempts until the pause is over.
update attempts set check_at = now() + @pause
where id = any(array(
    select id from attempts
    where id = any(@attempts)
      -- A claim that ends at about that time already is not written again.
      and check_at not between now() + @pause * 0.8 and now() + @pause
    -- Waiting could deadlock with a heartbeat, and a claim that lapses only costs some repeated work.
    for no key update skip locked
))
