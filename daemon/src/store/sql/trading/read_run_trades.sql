-- Reads the open positions that are attributed to a run, and what would show that a pending order is its own.
with namesakes as (
    select other.id, other.account_id from instances run
    join instances other on other.id = run.id
        or other.user_id = run.user_id and other.kind = {Kind::Run} and lower(other.name) = lower(run.name)
    where run.id = @run
)
select jsonb_build_object(
    'positions', array(
        select id from account_positions p where account_id = @account and present is not null and {IS_OF_RUN}),
    'orders', array(
        select jsonb_build_array(broker_id, symbol, side, volume::text) from trade_lines
        where run_id in (select id from namesakes) and is_order
          and login_id in (select login_id from account_links where account_id = @account)),
    'orders_of_others', array(
        select broker_id from trade_lines
        where run_id not in (select id from namesakes) and is_order
          and login_id in (select login_id from account_links where account_id = @account)),
    -- A label that another unfinished run on the account declares too shows nothing.
    'label', (
        select cbot->>'tradeLabel' from instances run
        where id = @run and not exists (
            select from instances other
            where other.account_id = run.account_id and other.kind = {Kind::Run} and other.ended_at is null
              and other.id not in (select id from namesakes) and other.cbot->>'tradeLabel' = run.cbot->>'tradeLabel')))
