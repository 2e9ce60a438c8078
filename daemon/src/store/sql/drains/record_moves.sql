-- Records which node keeps a slot for each leaving run. Each move is [attempt, node or null, note].
-- The caller has the placement lock, so no placement takes those slots meanwhile.
update attempts a set move_to = (move->>1)::uuid, move_note = move->>2
from jsonb_array_elements(@moves) move
where a.id = any(array(
        select id from attempts
        where id in (select (value->>0)::uuid from jsonb_array_elements(@moves))
        -- A heartbeat locks many attempts in no fixed order, so waiting could deadlock. The next pass catches up.
        for no key update skip locked
    ))
  and a.id = (move->>0)::uuid
  and (move_to, move_note) is distinct from ((move->>1)::uuid, move->>2)
