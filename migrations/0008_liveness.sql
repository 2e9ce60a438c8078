-- A replica of release 0.1.0 keeps serving on this schema. So the columns that it reads hold only values that it
-- knows, and newer values go into columns of their own.
alter table events add exact_kind text;
alter table notifications add exact_kind text;

alter table nodes
    add added_capabilities text[] not null default '{}',
    -- Since when calls to it have failed. This counts only while `fault` is set.
    add fault_since timestamptz,
    -- Since when it has had a problem or a fault, and which of the two the admins have been told of.
    add ailing_since timestamptz,
    add reported_ailment text;

alter table users add is_over_quota boolean not null default false;

alter table instances
    -- Why a completed backtest did not reach the end of its dates.
    add ended_early text,
    -- Its latest start was forced, so it may have the name of a run whose container is not confirmed dead.
    add is_forced boolean not null default false,
    -- The coordinator submitted it for its own use, so lists leave it out.
    add is_internal boolean not null default false;

alter table attempts
    -- A newer activity than release 0.1.0 has. It holds while `activity` is `connecting`.
    add exact_activity text,
    add handler_crashes integer not null default 0,
    add latest_handler_crash text,
    add crashes_reported_at timestamptz,
    -- Why its node cannot say whether the container runs, since when, and whether its user has been told.
    add unconfirmed text,
    add unconfirmed_since timestamptz,
    add is_unknown boolean not null default false,
    -- A heartbeat told of its end, so its log, reports and home folder are still on its node.
    add is_uncollected boolean not null default false,
    -- When the log and the home folder of a run are next to be saved.
    add save_at timestamptz not null default now(),
    -- The node that keeps a slot for this run during a drain, and what the move is waiting for.
    add move_to uuid,
    add move_note text;

create index attempts_unconfirmed on attempts (id) where ended_at is null and (unconfirmed is not null or is_unknown);
create index attempts_to_save on attempts (save_at) where is_run and state = 'running';
create index attempts_moving on attempts (move_to) where ended_at is null and move_to is not null;

-- A run's home folder, as a gzipped tar archive.
create table homes (
    id uuid primary key references instances on delete cascade,
    -- The attempt that it was copied from, and whether that had ended.
    attempt integer not null,
    is_final boolean not null,
    -- When the folder was last seen to be like this.
    as_of timestamptz not null,
    digest bytea,
    -- This is null if the folder is empty.
    sealed_archive bytea
) with (fillfactor = 50);
alter table homes alter sealed_archive set storage external;

-- The log of a running container so far, in gzipped pieces. The whole log replaces them when it is collected.
create table log_pieces (
    attempt_id uuid not null references attempts on delete cascade,
    start_offset bigint not null,
    end_offset bigint not null,
    content bytea not null,
    primary key (attempt_id, start_offset)
);

-- Nodes on which a start has failed. Until `until`, they get no work of that lane.
create table set_aside_nodes (
    node_id uuid not null references nodes on delete cascade,
    -- This is empty if the failure concerns all work.
    lane bytea not null,
    -- A restart of the agent lifts it.
    session_id uuid,
    reason text not null,
    -- Whether the fault is known to be the node's and not the work's.
    is_proven boolean not null,
    failures integer not null,
    set_at timestamptz not null,
    until timestamptz not null,
    primary key (node_id, lane)
);
create index set_aside_nodes_by_lane on set_aside_nodes (lane);

-- A start that works clears its own node, and proves that the nodes on which such work failed are at fault.
create function judge_nodes_by_start() returns trigger language plpgsql as $$
begin
    if not exists (select from set_aside_nodes) then
        return null;
    end if;
    with concerned as materialized (
        select s.node_id, s.lane, s.set_at from set_aside_nodes s, instances i
        where i.id = new.instance_id and (s.lane = i.lane or s.lane = '' and s.node_id = new.node_id)
        for update of s skip locked
    ), cleared as (
        delete from set_aside_nodes s using concerned c
        where (s.node_id, s.lane) = (c.node_id, c.lane) and s.node_id = new.node_id and s.set_at < new.placed_at
        returning s.node_id, is_proven
    ), proven as (
        update set_aside_nodes s set is_proven = true from concerned c
        where (s.node_id, s.lane) = (c.node_id, c.lane) and s.node_id <> new.node_id and not is_proven
        returning s.node_id, reason
    )
    insert into events (kind, exact_kind, message, node_id)
    select 'node.offline', 'node.ailing', format('Node %s is set aside: %s', name, reason), id
    from proven join nodes on id = node_id
    union
    select 'node.online', 'node.recovered', format('Node %s starts work again', name), id
    from cleared join nodes on id = node_id where is_proven;
    return null;
end $$;

create trigger started after update of started_at on attempts
    for each row when (old.started_at is null and new.started_at is not null) execute function judge_nodes_by_start();

-- This runs after the unique index has been checked, so it sees a run that has only just been reclaimed. The
-- container of a fenced attempt is dead once the attempt has ended.
create function keep_name_taken() returns trigger language plpgsql as $$
begin
    if exists (
        select from attempts a join instances i on i.id = a.instance_id
        where container <> 'removed' and (a.state, container) <> ('running', 'alive')
          and container <> 'dead' and not is_fenced
          and i.user_id = new.user_id and i.kind = 'run' and lower(i.name) = lower(new.name) and i.id <> new.id
    ) then
        raise unique_violation using constraint = 'instances_one_run_of_a_name', hint = 'unconfirmed';
    end if;
    return null;
end $$;

create trigger named after insert on instances
    for each row when (new.kind = 'run' and new.name is not null and not new.is_forced)
    execute function keep_name_taken();
create trigger named_again after update of ended_at on instances
    for each row when (
        new.kind = 'run' and new.name is not null and not new.is_forced
        and old.ended_at is not null and new.ended_at is null
    ) execute function keep_name_taken();

-- Why the last replica that tried could not host it.
alter table copy_profiles add hosting_problem text;

-- News that can repeat has a topic for each run or node, which limits how often it is told.
create or replace function make_news() returns trigger language plpgsql as $$
declare
    kind text := coalesce(new.exact_kind, new.kind);
begin
    -- A sweep speaks for its members, and a pause that a person asked for is no news.
    if not exists (select from instances where id = new.instance_id and (sweep_id is not null or is_internal))
       and not (kind = 'sweep.paused' and exists (select from sweeps where id = new.sweep_id and pause_reason is null))
    then
        insert into news (event_id, topic) values (new.id, case
            when kind in ('node.offline', 'node.online') then new.node_id
            when kind in ('node.ailing', 'node.recovered') then md5(new.node_id || 'ailing')::uuid
            when kind in ('instance.unhealthy', 'instance.unknown', 'instance.healthy') then new.instance_id
            when kind in ('instance.restarting', 'instance.waiting', 'instance.alert')
                then md5(new.instance_id || kind)::uuid end);
    end if;
    return null;
end $$;
