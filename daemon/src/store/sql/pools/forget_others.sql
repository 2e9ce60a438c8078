-- Deletes the pools that have been taken out of the settings, and reports the machines that they leave behind.
with forgotten as (
    delete from pools where name <> all(@configured) and due_at < now() - interval '1 minute'
    returning name, state
)
insert into events (kind, exact_kind, message)
select {EventKind::NodeOffline}, {EventKind::NodePoolAlert},
       format('Pool %s: It is no longer in the settings, so end its machines yourself: %s',
              name, string_agg(key, ', '))
from forgotten, jsonb_each(state->'machines')
where value->'terminated_at' = 'null'
group by name
