alter table sweeps
    -- Whether a guided search chooses its members. Its `candidates` then change if it is extended or stops early.
    add is_guided boolean not null default false,
    -- The value of `fed` when it was last extended. Only later members count against its patience.
    add extended_after integer not null default 0,
    -- Whether it has stopped short of its budget because it no longer improved.
    add has_converged boolean not null default false;

-- The points that a guided search has chosen. Each is added together with its member's instance.
create table proposals (
    sweep_id uuid not null references sweeps on delete cascade,
    member integer not null,
    -- Which of the sweep's searches it belongs to. Each window and market has one.
    search integer not null,
    -- The index of its value of each parameter.
    coordinates jsonb not null,
    primary key (sweep_id, member),
    unique (sweep_id, search, coordinates)
);

-- A backtest's daily returns and the results of its trades, which outlive its report.
create table returns (
    attempt_id uuid primary key references attempts on delete cascade,
    first_day date not null,
    daily bytea not null,
    trades bytea not null
);

-- Release 0.1.0 does not set this, so it marks the reports that have yet to be read for their returns.
alter table outputs add lacks_returns boolean not null default true;
create index outputs_lacking_returns on outputs (attempt_id) where lacks_returns and name = 'report.json';
