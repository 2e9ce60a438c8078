-- Fills the history of a cluster that has been busy for a year. It copies the one backtest that has really run, and
-- completes the sweeps that are queued. No replica may be running.
delete from instances where sweep_id is not null;
update sweeps set fed = candidates;

-- The rows that follow need no triggers, since they have ended, and they are far quicker to insert without them.
set session_replication_role = replica;

create temporary table planned as
with members as (
    select id as sweep_id, member from sweeps, generate_series(1, candidates) member
), slots as (
    select * from members
    union all
    select null, null from generate_series(1, 1000000 - (select count(*) from members))
), numbered as (
    select *, row_number() over () as n from slots
)
-- Ids that rise keep the indexes cheap to fill. One in 200 of the single instances is a run, and one in 100 has failed.
select n, lpad(to_hex(n * 4000), 8, '0') || left(md5(n::text), 24) as id, sweep_id, member,
    sweep_id is null and n % 200 = 0 as is_run,
    case when sweep_id is not null then 'completed' when n % 200 = 0 then 'stopped' when n % 100 = 1 then 'failed'
        else 'completed' end as state,
    now() - interval '360 days' + n * interval '30 seconds' as at
from numbered;

create temporary table original as select * from instances where state = 'completed';

insert into instances (
    id, user_id, name, kind, image, needs, policy, lane, cbot, cbot_id, account_id, state, latest_attempt,
    failure_reason, summary, sweep_id, member, created_at, ended_at
)
select p.id::uuid, user_id, case when is_run then 'bot-' || n / 200 % 50 end,
    case when is_run then 'run' else 'backtest' end, image, needs, policy, lane, cbot,
    case when p.sweep_id is null then cbot_id end, case when p.sweep_id is null then account_id end, p.state, 1,
    case when p.state = 'failed' then 'A made-up failure' end,
    case when p.state = 'completed' then summary || jsonb_build_object('netProfit', (n * 7919 % 5000)::text) end,
    p.sweep_id, p.member, at, at + interval '20 seconds'
from planned p, original
order by n;

insert into attempts (
    id, instance_id, number, node_id, is_fenced, is_run, reserved_mib, state, container, check_at, ended_at
)
select id::uuid, id::uuid, 1, nodes[1 + n % cardinality(nodes)], false, is_run, 0, state, 'removed', at, at
from planned, (select array_agg(id) as nodes from nodes) all_nodes;

insert into events (at, kind, message, instance_id, attempt, node_id)
select p.at, kind, message, p.id::uuid, attempt, node_id
from planned p, lateral (select * from events where instance_id = (select id from original) offset 0) e;

-- Each watched account has closed 100 trades a day, of five bots and in three symbols.
create temporary table traded as
select w.id as account_id, n, now() - interval '365 days' + n * interval '864 seconds' as at,
    (n * 7919 % 2001 - 990) / 10.0 as gross
from watched_accounts w, generate_series(1, 36499) n
order by n;

insert into account_positions (
    account_id, id, symbol, side, volume, pip, opened_at, recorded_at, evidence, owner, run_id
)
select account_id, -n, (array['EURUSD', 'USDJPY', 'XAUUSD'])[1 + n % 3], 'buy', 10000, 0.0001, at, at,
    'log', names[1 + n % 5], ids[1 + n % 5]
from traded, (
    select array_agg(name) as names, array_agg(id) as ids from instances where kind = 'run' and ended_at is null
) runs;

insert into account_deals (
    account_id, id, order_id, position_id, side, volume, ordered_volume, lots, price, at,
    entry_price, gross, swap, commission, conversion_fee
)
select account_id, 2 * n + closing, 2 * n + closing, -n, (array['buy', 'sell'])[1 + closing], 10000, 10000, 0.1, 1.1,
    at + closing * interval '5 minutes', result.*
from traded, generate_series(0, 1) closing
left join (values (1.1, 0, -0.7, 0)) costs (entry, swap, commission, fee) on closing = 1,
lateral (select entry, case when closing = 1 then gross end, swap, commission, fee) result;

-- The equity has as many samples as its thinning leaves.
insert into equity_samples (account_id, at, balance, equity, thinnings)
select id, at, 100000, 100000 + round(random() * 1000), thinnings
from watched_accounts,
    (values (0, '1 day', '1 minute', '1 minute'), (1, '14 days', '1 day', '5 minutes'),
        (2, '180 days', '14 days', '80 minutes'), (3, '365 days', '180 days', '8 hours')
    ) stretches (thinnings, oldest, newest, step),
    generate_series(now() - oldest::interval, now() - newest::interval, step::interval) at
on conflict do nothing;
