-- Reads what could still open positions under a flattening: the runs that may be alive, and the unsettled profiles.
select jsonb_build_object(
    'closed', (select coalesce(progress->'closed', '0') from flattenings where id = f.id),
    'runs', array(
        select {RUN_LABEL} from account_links l join instances i on i.account_id = login_id and kind = {Kind::Run}
        where l.account_id = w.id and coalesce(f.run_id = i.id, true) and (
            i.ended_at is null and not coalesce(i.state = {State::Queued} and window_starts_at >= spares_from, false)
            or exists (
                select from attempts a join nodes n on n.id = a.node_id
                where instance_id = i.id and n.deleted_at is null and {MAY_BE_ALIVE} and not is_fenced))
        order by 1),
    'profiles', array(
        select distinct p.name
        from copy_profiles p join copy_destinations d on profile_id = p.id and deleted_at is null
        where f.run_id is null and w.id in (source_id, d.account_id) and p.state <> {ProfileMode::Stopped}
          -- A profile without a host sends nothing to this account. Only one that copies from it has work left.
          and (source_id = w.id or p.holder is not null or d.state <> {ProfileMode::Flattened})
          and not coalesce(
              {ProfileMode::Flattened} in (p.state, d.state) and (p.report->>'revision')::bigint = p.revision
                  and p.report->'destinations'->(d.id::text)->>'open_copies' = '0',
              false)
        order by 1))
from watched_accounts w join due_flattenings f on f.account_id = w.id and f.id = @id
where {MATCHES_TOKEN}
