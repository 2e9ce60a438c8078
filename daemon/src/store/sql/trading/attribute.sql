-- Attributes an account's positions to runs. It looks at those that are open, or that are new or have a new line.
with logins as materialized (
    -- A netted account's position has no one owner, so nothing is attributed there.
    select login_id from account_links join broker_accounts on id = account_id where id = @account and unfit is null
), new_lines as materialized (
    select * from trade_lines where login_id in (select * from logins) and recorded_at > now() - interval '10 minutes'
), candidates as materialized (
    select * from account_positions
    where account_id = @account and id in (
        select id from account_positions where account_id = @account and present is not null
        union select id from account_positions
            where account_id = @account and recorded_at > now() - interval '10 minutes'
        union select broker_id from new_lines where not is_order
        union select position_id
            from new_lines join account_deals on account_id = @account and order_id = broker_id and is_order)
), judged as (
    select p.id, by_log.claims, by_log.runs as log_runs, by_label.runs as label_runs
    from candidates p
    -- The order that opened the position, if its deals are stored.
    left join lateral (
        select order_id, max(ordered_volume) as ordered, sum(volume) as filled from account_deals
        where account_id = @account and position_id = p.id and gross is null
        group by order_id order by min(at), order_id limit 1
    ) opening on true,
    lateral (
        select count(distinct lower({RUN_LABEL})) as claims, array_agg(i.id order by i.seq) as runs
        from trade_lines l join instances i on i.id = l.run_id
        where login_id in (select * from logins)
          and ((is_order, broker_id) = (false, p.id) or (is_order, broker_id) = (true, opening.order_id))
          and lower(l.symbol) = lower(p.symbol) and l.side = p.side
          and l.volume in (p.volume, opening.ordered, opening.filled)
    ) by_log,
    -- A label counts for a run that existed when the position was opened, or that is unfinished and may manage it.
    lateral (
        select case when count(distinct lower({RUN_LABEL})) = 1 then array_agg(i.id order by i.seq) end as runs
        from instances i
        where p.evidence is null and p.label <> ''
          and i.account_id in (select * from logins) and kind = {Kind::Run} and cbot->>'tradeLabel' = p.label
          and coalesce(i.ended_at >= p.opened_at, i.ended_at is null)
          and (i.created_at <= p.opened_at or p.present is not null)
    ) by_label
), decided as (
    -- A position that two bots claim is nobody's.
    select id,
           case when claims = 1 then {Evidence::Log} when claims = 0 then {Evidence::Label} end as evidence,
           case when claims = 1 then log_runs[1] when claims = 0 then label_runs[1] end as run_id
    from judged
    where claims > 0 or label_runs is not null
)
update account_positions p
set evidence = d.evidence, run_id = d.run_id, owner = {RUN_LABEL}, profile_id = null
from decided d left join instances i on i.id = d.run_id
where p.account_id = @account and p.id = d.id and (p.evidence, p.run_id) is distinct from (d.evidence, d.run_id)
