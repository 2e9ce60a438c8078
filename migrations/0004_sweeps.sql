create table sweeps (
    id uuid primary key,
    seq bigint generated always as identity,
    user_id uuid not null references users,
    name text,
    cbot_id uuid references cbots on delete set null,
    account_id uuid references accounts on delete set null,
    -- What every member is worked out from.
    sealed_blueprint bytea not null,
    candidates integer not null,
    -- How many candidates have become instances.
    fed integer not null default 0,
    state text not null default 'running',
    -- New with every change of `fed`, `state` or `retry_before`. A write names the one it read.
    revision uuid not null default gen_random_uuid(),
    -- Why it paused by itself.
    pause_reason text,
    max_parallel integer,
    -- Until a member has logged in since `resumed_at`, they run one at a time.
    has_logged_in boolean not null default false,
    resumed_at timestamptz not null default now(),
    -- Members that failed before this are to run again.
    retry_before timestamptz,
    -- The members by state, once that is final.
    tally jsonb,
    created_at timestamptz not null default now(),
    ended_at timestamptz
);
create index sweeps_by_user on sweeps (user_id, seq);
create index sweeps_by_end on sweeps (ended_at);

alter table instances
    add priority integer not null default 0,
    add labels text[] not null default '{}',
    -- What it reserves on its node.
    add memory_mib integer not null default 0,
    -- A digest of what placement goes by. Instances of one lane start in the order of `seq`.
    add lane bytea,
    -- A digest of the market data that it needs.
    add market_data bytea,
    -- Why the coordinator is stopping it unasked.
    add cut_short text,
    add sweep_id uuid references sweeps,
    add member integer,
    add net_profit numeric generated always as ((summary->>'netProfit')::numeric) stored,
    add roi numeric generated always as ((summary->>'roiPercent')::numeric) stored,
    add drawdown numeric generated always as ((summary->>'maxEquityDrawdownPercent')::numeric) stored,
    add profit_factor numeric generated always as ((summary->>'profitFactor')::numeric) stored,
    add trades numeric generated always as ((summary->>'trades')::numeric) stored;
update instances set lane = sha256(convert_to(row(user_id, kind, image, needs)::text, 'UTF8'));
alter table instances alter lane set not null;

drop index instances_queue, instances_by_user, instances_by_end, instances_unfinished;
create index instances_queue on instances (lane, seq) where state = 'queued';
create index instances_by_user on instances (user_id, seq) where sweep_id is null;
create index instances_by_end on instances (ended_at) where sweep_id is null;
create index instances_unfinished on instances (state, user_id, kind, sweep_id) where ended_at is null;
create unique index instances_by_member on instances (sweep_id, member) where sweep_id is not null;
create index instances_by_sweep on instances (sweep_id, state, ended_at) where sweep_id is not null;

alter table attempts
    add activity text,
    add percent integer,
    add is_unhealthy boolean not null default false,
    -- When a running container is next to be judged by its pulse and its age.
    add review_at timestamptz;

alter table nodes add labels text[] not null default '{}', add memory_mib integer;
create trigger equipped after update on nodes
    for each row when ((old.labels, old.memory_mib) is distinct from (new.labels, new.memory_mib))
    execute function announce_queue();
create trigger steered after insert or update of state, has_logged_in on sweeps
    for each row execute function announce_queue();

-- When a share of the queue last got a slot. The share is a sweep, or nil for the user's other work.
create table turns (
    user_id uuid not null references users on delete cascade,
    share uuid not null,
    at timestamptz not null,
    primary key (user_id, share)
) with (fillfactor = 50);

create table warm_caches (
    market_data bytea not null,
    node_id uuid not null references nodes on delete cascade,
    used_at timestamptz not null default now(),
    primary key (market_data, node_id)
) with (fillfactor = 50);

-- The instance that is asking cTrader for the metadata.
alter table cbots add metadata jsonb, add inspection_id uuid;

-- By the cBot's name, so that a set outlives a version.
create table parameter_sets (
    id uuid primary key,
    seq bigint generated always as identity,
    user_id uuid not null references users on delete cascade,
    cbot text not null,
    name text not null,
    sealed_set bytea not null,
    saved_at timestamptz not null default now()
);
create unique index parameter_sets_by_name on parameter_sets (user_id, lower(cbot), lower(name));

alter table events add sweep_id uuid;
create index events_by_sweep on events (sweep_id, id) where sweep_id is not null;
