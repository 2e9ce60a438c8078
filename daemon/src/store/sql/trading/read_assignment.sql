-- Reads an account's settings for its host, with the flattenings that are due.
select jsonb_build_object(
    'revision', revision,
    'account', {ACCOUNT},
    'is_watched', state <> {ProfileMode::Stopped},
    'is_held', (select held_since is not null from cluster),
    'guards', guards,
    'guard_state', guard_state,
    'guard_epoch', guard_epoch,
    'guards_reset_at', guards_reset_at,
    'summarized_until', summarized_until,
    'flattenings', array(
        select jsonb_build_object('id', id, 'run_id', run_id, 'run_name', run_name, 'asked_at', asked_at)
        from flattenings where id in (select id from due_flattenings where account_id = w.id)
        order by run_id is not null, seq))
from watched_accounts w join broker_accounts a using (id)
where {MATCHES_TOKEN}
