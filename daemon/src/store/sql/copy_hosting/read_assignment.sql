-- Reads a profile's settings for its host. One statement reads them all, so they all belong to the one revision.
select
    revision,
    state,
    -- A supervisor without a row has retired or been deposed, and must then assume that it depends on the lock.
    not exists (select from copy_supervisors where id = @holder and locked_on_server is null) as depends_on_lock,
    (select {ACCOUNT} from broker_accounts a where a.id = source_id) as source,
    (
        select coalesce(jsonb_agg(to_jsonb(d) || jsonb_build_object('account', {ACCOUNT})), '[]')
        from copy_destinations d join broker_accounts a on a.id = account_id
        where profile_id = p.id and deleted_at is null
    ) as destinations
from copy_profiles p
where {MATCHES_TOKEN}
