-- Stores an attempt's `Trade` lines, and returns the linked accounts that they may be about.
with run as (
    select i.id, account_id from attempts a join instances i on i.id = instance_id
    where a.id = @attempt and account_id is not null
), added as (
    -- An update may have moved the run to another account since. A line then matches nothing there.
    insert into trade_lines (run_id, login_id, is_order, broker_id, symbol, side, volume)
    select run.id, run.account_id, is_order, broker_id, symbol, side, volume
    from run, jsonb_populate_recordset(null::trade_lines, @lines)
    on conflict do nothing
)
select l.account_id from run join account_links l on login_id = run.account_id
