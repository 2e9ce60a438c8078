-- Reads a user's linked accounts, each as one JSON object. Live accounts come first.
select jsonb_build_object(
    'account', {ACCOUNT},
    'now', now(),
    'read_at', read_at,
    'balance', balance::text,
    'equity', equity::text,
    'balance_version', balance_version,
    'history', history,
    'problem', problem,
    'positions', (
        select coalesce(jsonb_agg(present || jsonb_build_object('attribution', {ATTRIBUTION}) order by p.id), '[]')
        from account_positions p where p.account_id = a.id and present is not null),
    'is_watched', coalesce(w.state <> {ProfileMode::Stopped}, false),
    'guards', coalesce(guards, '{}'),
    'guard_state', coalesce(guard_state, '{}'),
    'guards_reset_at', guards_reset_at,
    'daily_summary', summarized_until is not null,
    'host', case when lease_expires_at > now() then holder_name end,
    'wait_reason', coalesce({WHY_UNHOSTED}, guard_problem),
    'flattenings', (
        select coalesce(jsonb_agg({FLATTENING} order by f.seq), '[]')
        from flattenings f where f.account_id = a.id and ended_at is null),
    'bots', array(
        select {RUN_LABEL} from account_links l join instances i on i.account_id = login_id
        where l.account_id = a.id and kind = {Kind::Run} and ended_at is null order by 1),
    'copied_by', array(
        select name from copy_destinations d join copy_profiles p on p.id = profile_id
        where d.account_id = a.id and deleted_at is null and p.state <> {ProfileMode::Stopped} order by 1),
    'followers', array(
        select coalesce(follower.number::text, follower.id::text)
        from copy_profiles p
        join copy_destinations d on profile_id = p.id and deleted_at is null
        join broker_accounts follower on follower.id = d.account_id
        where source_id = a.id and p.state <> {ProfileMode::Stopped} order by follower.number))
from broker_accounts a
left join account_figures on account_id = a.id
left join watched_accounts w on w.id = a.id
where a.user_id = @user and (@only is null or a.id = any(@only))
order by is_live desc, number, a.id
