-- Stores an account's funds and a sample of them, unless a later reading is stored. It changes one row if it does.
with stored as (
    insert into account_figures as f (account_id, read_at, balance, equity, balance_version, history, problem)
    values (@account, @at, @balance::numeric, @equity::numeric, @balance_version, @history, @problem)
    on conflict (account_id) do update
    set (read_at, balance, equity, balance_version, history, problem) = (
        excluded.read_at, excluded.balance, excluded.equity, excluded.balance_version, excluded.history,
            excluded.problem)
    where coalesce(f.read_at <= excluded.read_at, true)
    returning account_id, read_at, balance, equity
)
insert into equity_samples (account_id, at, balance, equity)
select account_id, start_of_stretch('5 seconds', read_at), balance, equity from stored
on conflict (account_id, at) do update set balance = excluded.balance, equity = excluded.equity
