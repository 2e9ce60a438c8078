-- Watched accounts, their figures, and flattenings. A replica of release 0.1.0 knows none of them, so they are refused
-- while one is running.

-- What a supervisor can host: the rows of the two tables that inherit this one. It has none of its own.
create table leases (
    id uuid not null,
    seq bigint not null,
    is_account boolean not null,
    state text not null,
    revision bigint not null default 1,
    generation bigint not null default 0,
    holder uuid,
    holder_name text,
    lease_expires_at timestamptz,
    free_since timestamptz not null default now(),
    report jsonb,
    hosting_problem text
);
alter table copy_profiles add is_account boolean not null default false;
alter table copy_profiles inherit leases;

-- An account that is only flattened has a row too, whose state is `stopped`.
create table watched_accounts (
    id uuid primary key references broker_accounts on delete cascade,
    seq bigint not null default 0,
    is_account boolean not null default true,
    state text not null default 'stopped',
    guards jsonb not null default '{}',
    has_limits boolean not null default false,
    guard_state jsonb not null default '{}',
    -- It rises when a person resets the guards, which voids the writes of a host that has missed that.
    guard_epoch integer not null default 0,
    guards_reset_at timestamptz,
    -- The end of the longest lock-out in `guard_state`, which is infinity if only a reset ends that.
    locked_until timestamptz,
    -- When its host last said that the guards could judge it, and why they could not since.
    judged_at timestamptz not null default now(),
    guard_problem text,
    is_reported_unguarded boolean not null default false,
    -- The days that ended before this need no summary. It is null if the user wants none.
    summarized_until timestamptz
) inherits (leases) with (fillfactor = 50);
create index watched_accounts_by_holder on watched_accounts (holder);
create trigger changed after update of revision, holder on watched_accounts
    for each row when (new.revision <> old.revision or new.holder is null) execute function announce_copy();
create trigger added after insert on watched_accounts for each row execute function announce_copy();

create table flattenings (
    id uuid primary key,
    seq bigint generated always as identity,
    account_id uuid not null references watched_accounts on delete cascade,
    -- Without a run, the whole account is flattened.
    run_id uuid,
    run_name text,
    reason text not null,
    is_by_guard boolean not null,
    -- A scheduled run whose next window opens no earlier than this is not stopped.
    spares_from timestamptz,
    state text not null default 'running',
    progress jsonb,
    obstacle text,
    is_reported_delayed boolean not null default false,
    created_at timestamptz not null default now(),
    asked_at timestamptz not null default now(),
    ended_at timestamptz,
    check ((ended_at is null) = (state = 'running'))
);
create unique index flattenings_one_at_a_time on flattenings (account_id, coalesce(run_id, account_id))
    where ended_at is null;
create index flattenings_by_account on flattenings (account_id, seq);

-- One from before a hold waits, since it may have come back with a restored dump.
create view due_flattenings as
select id, account_id, run_id, is_by_guard, spares_from from flattenings
where ended_at is null and asked_at >= (select coalesce(held_since, '-infinity') from cluster);

-- Which linked account each account of bots is. The broker's name decides only among those that share a number.
create view account_links as
select a.id as login_id, b.id as account_id
from accounts a join broker_accounts b using (user_id, number)
where lower(a.broker) = lower(b.broker)
   or not exists (select from broker_accounts other
                  where (other.user_id, other.number, lower(other.broker)) = (a.user_id, a.number, lower(a.broker)))
      and not exists (select from accounts other
                      where (other.user_id, other.number, lower(other.broker)) = (b.user_id, b.number,
                          lower(b.broker)));
create index instances_runs_by_account on instances (account_id) where kind = 'run';

create table account_figures (
    account_id uuid primary key references broker_accounts on delete cascade,
    read_at timestamptz,
    balance numeric,
    equity numeric,
    balance_version bigint,
    -- How far the deals have been read.
    history jsonb,
    problem text
) with (fillfactor = 50);

create table account_positions (
    account_id uuid not null references broker_accounts on delete cascade,
    id bigint not null,
    -- The position as it was first seen. A label or a time that is not known is null.
    symbol text not null,
    side text not null,
    volume numeric,
    pip numeric,
    label text,
    opened_at timestamptz,
    recorded_at timestamptz not null default now(),
    -- The position as it now stands. This is null once it is closed.
    present jsonb,
    -- Who has opened it. The name is kept, since the run or the profile may be deleted.
    evidence text,
    owner text,
    run_id uuid,
    profile_id uuid,
    primary key (account_id, id)
);
create index account_positions_open on account_positions (account_id) where present is not null;
create index account_positions_by_age on account_positions (account_id, recorded_at);

create table account_deals (
    account_id uuid not null references broker_accounts on delete cascade,
    id bigint not null,
    order_id bigint not null,
    position_id bigint not null,
    side text not null,
    volume numeric not null,
    ordered_volume numeric not null,
    lots numeric,
    price numeric,
    at timestamptz not null,
    -- Only a deal that closes volume has the rest.
    entry_price numeric,
    gross numeric,
    swap numeric,
    commission numeric,
    conversion_fee numeric,
    profit numeric generated always as (gross + swap + commission + conversion_fee) stored,
    balance_version bigint,
    primary key (account_id, id)
);
create index account_deals_by_time on account_deals (account_id, at);
create index account_deals_by_position on account_deals (account_id, position_id);
create index account_deals_by_order on account_deals (account_id, order_id);

create table equity_samples (
    account_id uuid not null references broker_accounts on delete cascade,
    at timestamptz not null,
    balance numeric not null,
    equity numeric not null,
    -- How often the stretch of time that it lies in has been thinned.
    thinnings integer not null default 0,
    primary key (account_id, at)
);
create index equity_samples_by_age on equity_samples (thinnings, at);

-- What the `Trade` lines of runs' logs say that they have opened.
create table trade_lines (
    run_id uuid not null references instances on delete cascade,
    login_id uuid not null references accounts on delete cascade,
    is_order boolean not null,
    -- The broker's id for the position, or for the pending order.
    broker_id bigint not null,
    symbol text not null,
    side text not null,
    volume numeric not null,
    recorded_at timestamptz not null default now(),
    primary key (login_id, is_order, broker_id, run_id)
);
create index trade_lines_by_run on trade_lines (run_id);
create index trade_lines_by_age on trade_lines (login_id, recorded_at);
-- The lines that a running cBot had logged by this time are stored.
alter table attempts add log_read_at timestamptz;

-- The backtests that a run was last compared with.
create table drift_backtests (
    id uuid primary key references instances on delete cascade,
    run_id uuid not null references instances on delete cascade,
    revision integer not null,
    starts_at timestamptz not null,
    ends_at timestamptz not null
);
create index drift_backtests_by_run on drift_backtests (run_id);

alter table events add account_id uuid;
