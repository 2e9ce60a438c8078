-- The first steps of a journal write, which decide whether the host may write and then store its entries.
-- Every later step joins `permitted`, so a write that is refused changes nothing.
batch as (
    select (entry->>'destination')::uuid as destination_id, (@keys)[place] as key, entry, place
    from jsonb_array_elements(@entries) with ordinality as entries (entry, place)
), permitted as materialized (
    select id, user_id, name, source_id from copy_profiles
    -- Only the latest host may write.
    where {MATCHES_TOKEN}
      -- The host must have decided under the latest settings.
      and revision = @revision
      -- Once the lease has expired, another supervisor may claim the profile at any moment.
      and lease_expires_at > clock_timestamp()
      -- Each entry must be newer than the stored one, unless an earlier try of this very write stored that.
      -- Each is looked up by itself, because for a join Postgres might read the whole journal.
      and not exists (
          select from batch where (
              select old.entry->'revision' >= batch.entry->'revision' and old.write_id <> @write_id
              from copy_journal old
              where old.destination_id = batch.destination_id and old.key = batch.key))
    -- No claim and no change of settings can commit before this write does, so the next host reads what it stored.
    for share
), written as (
    insert into copy_journal as old (destination_id, key, entry, is_retired, write_id)
    -- An entry without a key records something that is safe to do twice, and is retired at once. It gets a key that
    -- is the same in each try, so that a repeat adds no second row.
    select destination_id, coalesce(key, @write_id || '/' || place), entry,
           key is null or (entry->'isRetired')::boolean, @write_id
    from permitted, batch
    order by place
    on conflict (destination_id, key) do update
    set entry = excluded.entry,
        is_retired = excluded.is_retired,
        write_id = @write_id,
        -- A partial close that has failed is sent again under the same key, and can then be in doubt anew.
        doubted_at = case excluded.entry->>'status'
            when {JournalStatus::InDoubt} then coalesce(old.doubted_at, now())
            when {JournalStatus::Sending} then null
            else old.doubted_at
        end,
        dismissed_at = case when excluded.entry->>'status' <> {JournalStatus::Sending} then old.dismissed_at end
    -- This repeats the check above for a row that was committed after the statement began.
    where old.entry->'revision' < excluded.entry->'revision' or old.write_id = @write_id
    returning id, destination_id, entry, at, doubted_at
)
