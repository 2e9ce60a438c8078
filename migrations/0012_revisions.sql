-- Revisions, rollouts, schedules, groups and pinned versions. A replica of release 0.1.0 knows none of them, so they
-- are refused while one is running.

alter table cbots add is_pinned boolean not null default false;
create unique index cbots_one_pin_of_a_name on cbots (user_id, lower(name)) where is_pinned;

alter table instances
    -- The number of the revision that the row and its spec now describe.
    add run_revision integer not null default 1,
    -- Who submitted it. This is null for what an earlier release stored, whose author is its user.
    add author_id uuid,
    add group_name text,
    add is_archived boolean not null default false,
    add schedule jsonb,
    -- The schedule's current or next window. A run is placed only within it.
    add window_starts_at timestamptz,
    add window_ends_at timestamptz,
    -- Why it is stopping in order to start again, unless that is a drain. This counts only while `is_moving` is set.
    add planned_stop text,
    -- This is set while a rollout verifies the run's new revision, or has yet to undo one that failed.
    add trial text;
create index instances_by_window_end on instances (window_ends_at)
    where ended_at is null and window_ends_at is not null;
create index instances_on_trial on instances (id) where trial is not null;
create index instances_runs_by_name on instances (user_id, lower(name), seq) where kind = 'run';

alter table attempts add run_revision integer not null default 1;

-- A run has no rows here until it is first changed. Until then, its own row is all there is to its first revision.
create table revisions (
    id uuid primary key,
    instance_id uuid not null references instances on delete cascade,
    number integer not null,
    author_id uuid not null references users,
    at timestamptz not null default now(),
    cause text not null,
    restores integer,
    -- All that is needed to go back to it. This can be large.
    sealed_definition bytea not null,
    -- The little that the history compares and shows.
    sealed_options bytea not null,
    unique (instance_id, number)
);

create table rollouts (
    id uuid primary key,
    seq bigint generated always as identity,
    user_id uuid not null references users,
    author_id uuid not null references users,
    cause text not null,
    state text not null default 'running',
    options jsonb not null,
    failure_reason text,
    -- It rises with every change to the rollout or its steps. A write names the one that it read.
    version bigint not null default 0,
    -- When a replica last looked at it, and since when that has happened without a break, a pause or a hold.
    checked_at timestamptz not null default now(),
    attended_since timestamptz not null default now(),
    created_at timestamptz not null default now(),
    ended_at timestamptz
) with (fillfactor = 50);
create index rollouts_by_user on rollouts (user_id, seq);
create index rollouts_by_end on rollouts (ended_at);

create table rollout_steps (
    id uuid primary key,
    rollout_id uuid not null references rollouts on delete cascade,
    position integer not null,
    instance_id uuid not null references instances on delete cascade,
    -- This is true until the rollout has ended.
    is_open boolean not null default true,
    state text not null default 'waiting',
    since timestamptz not null default now(),
    is_rollback boolean not null default false,
    note text,
    -- The run's revision before the rollout, and the latest one that the rollout has given it.
    old_revision integer not null,
    new_revision integer,
    -- The revision that a person's rollback goes back to.
    restores integer,
    needs_restart boolean not null,
    -- The cBots and accounts of both revisions, which cannot be deleted while the step is open.
    uses uuid[] not null,
    -- What the run is to become. It is dropped when the rollout ends.
    sealed_definition bytea,
    unique (rollout_id, position)
);
create unique index rollout_steps_one_for_a_run on rollout_steps (instance_id) where is_open;
create index rollout_steps_by_instance on rollout_steps (instance_id);

-- A replica of release 0.1.0 that was frozen while these features came into use would place any queued run.
create function keep_run_queued() returns trigger language plpgsql as $$
begin
    return null;
end $$;
create trigger not_due before update of state on instances for each row when (
    old.state = 'queued' and new.state = 'starting'
    and (old.window_starts_at > clock_timestamp() or old.window_ends_at <= clock_timestamp() or old.trial = 'failed')
) execute function keep_run_queued();
