-- Takes back the retirement of every entry of the trades that a refused write was about.
update copy_journal
set is_retired = false, entry = entry || '{"isRetired": false}'
from jsonb_array_elements(@entries) as refused
where destination_id = (refused->>'destination')::uuid
  and entry->'trade' = refused->'trade'
  and is_retired
  -- An entry without a key is only history, which no host loads.
  and entry->>'key' is not null
