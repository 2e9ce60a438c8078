-- Reads a page of a user's profiles, each with its source and its destinations.
select
    id, seq, name, state, generation, created_at, lease_expires_at, hosting_problem,
    case when lease_expires_at > now() then holder_name end as host,
    -- A report counts only while its host owns the lease and has read the latest change.
    case when lease_expires_at > now() and (report->>'revision')::bigint = revision then report end as report,
    (select held_since is not null from cluster) as is_cluster_held,
    exists (select from copy_supervisors where id = holder and overdue_at < now()) as is_host_overdue,
    (select {ACCOUNT} from broker_accounts a where a.id = source_id) as source,
    (
        select coalesce(jsonb_agg(jsonb_build_object(
            'id', d.id,
            'account', {ACCOUNT},
            'rules', rules,
            'state', d.state,
            'settingsLockedUntil', case when settings_locked_until > now() then settings_locked_until end,
            'watch', watch,
            'inDoubt', (
                select count(*) from copy_journal
                where destination_id = d.id and not is_retired
                  and status = {JournalStatus::InDoubt} and dismissed_at is null)
        ) order by d.seq), '[]')
        from copy_destinations d join broker_accounts a on a.id = account_id
        where profile_id = p.id and deleted_at is null
    ) as destinations
from copy_profiles p
where user_id = @user and (@only is null or id = @only) and seq < @before
order by seq desc
limit @limit
