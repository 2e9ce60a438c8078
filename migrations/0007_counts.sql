-- Counts that would otherwise be taken over all unfinished work. Triggers keep them, so no write can forget to.

alter table attempts add reserved_mib integer not null default 0, add is_run boolean not null default false;
update attempts set reserved_mib = memory_mib, is_run = kind = 'run'
from instances i where i.id = instance_id and container <> 'removed';
-- An older replica would reserve nothing, so its placements must fail.
alter table attempts alter reserved_mib drop default, alter is_run drop default;
create index attempts_watched on attempts (id) where ended_at is null and (is_fenced or is_unhealthy);
create index attempts_unsettled on attempts (id) where container <> 'removed' and (state, container) <> ('running', 'alive');
create index attempts_to_review on attempts (review_at) where container <> 'removed' and review_at is not null;

-- What the attempts that hold a slot take of their node.
create table loads (
    node_id uuid primary key,
    slots integer not null,
    reserved_mib bigint not null,
    reserved_by_runs_mib bigint not null
) with (fillfactor = 50);
insert into loads
select node_id, count(*), sum(reserved_mib), sum(reserved_mib * is_run::int) from attempts where holds_slot group by node_id;

create function count_load() returns trigger language plpgsql as $$
begin
    if old.holds_slot then
        update loads
        set slots = slots - 1, reserved_mib = reserved_mib - old.reserved_mib,
            reserved_by_runs_mib = reserved_by_runs_mib - old.reserved_mib * old.is_run::int
        where node_id = old.node_id;
    end if;
    if new.holds_slot then
        insert into loads values (new.node_id, 1, new.reserved_mib, new.reserved_mib * new.is_run::int)
        on conflict (node_id) do update
        set slots = loads.slots + 1, reserved_mib = loads.reserved_mib + excluded.reserved_mib,
            reserved_by_runs_mib = loads.reserved_by_runs_mib + excluded.reserved_by_runs_mib;
    end if;
    return null;
end $$;

-- Deferred, so that a replica which freezes before its commit holds no load's lock.
create constraint trigger load_added after insert on attempts initially deferred
    for each row execute function count_load();
create constraint trigger load_deleted after delete on attempts initially deferred
    for each row when (old.holds_slot) execute function count_load();
create constraint trigger load_changed after update on attempts initially deferred
    for each row when ((old.holds_slot, old.node_id) <> (new.holds_slot, new.node_id)) execute function count_load();

-- Changes in the number of unfinished instances. Each connection has rows of its own, so writers do
-- not wait for each other.
create table tallies (
    -- The connection's process id; or, where rows have been merged, the negated id of that transaction.
    writer bigint not null,
    user_id uuid not null,
    kind text not null,
    -- As in `turns`.
    share uuid not null,
    state text not null,
    count integer not null,
    primary key (writer, user_id, kind, share, state)
) with (fillfactor = 20);

create view unfinished as
select user_id, kind, nullif(share, '00000000-0000-0000-0000-000000000000') as sweep_id, state, sum(count)::int as count
from tallies group by user_id, kind, share, state having sum(count) <> 0;

-- For inserts and deletes. The argument is what each row counts for.
create function tally_rows() returns trigger language plpgsql as $$
begin
    insert into tallies
    select pg_backend_pid(), user_id, kind, coalesce(sweep_id, '00000000-0000-0000-0000-000000000000'), state,
           count(*) * tg_argv[0]::int
    from affected where ended_at is null group by user_id, kind, sweep_id, state
    on conflict on constraint tallies_pkey do update set count = tallies.count + excluded.count;
    return null;
end $$;

create function tally_changes() returns trigger language plpgsql as $$
begin
    insert into tallies
    select pg_backend_pid(), user_id, kind, coalesce(sweep_id, '00000000-0000-0000-0000-000000000000'), state, sum(change)
    from (select user_id, kind, sweep_id, state, 1 as change from present where ended_at is null
          union all
          select user_id, kind, sweep_id, state, -1 from former where ended_at is null) changes
    group by user_id, kind, sweep_id, state having sum(change) <> 0
    on conflict on constraint tallies_pkey do update set count = tallies.count + excluded.count;
    return null;
end $$;

create trigger tally_added after insert on instances referencing new table as affected
    execute function tally_rows('1');
create trigger tally_deleted after delete on instances referencing old table as affected
    execute function tally_rows('-1');
create trigger tally_changed after update on instances referencing old table as former new table as present
    execute function tally_changes();

-- Only now, since creating the triggers has locked writers out.
insert into tallies
select 0, user_id, kind, coalesce(sweep_id, '00000000-0000-0000-0000-000000000000'), state, count(*)
from instances where ended_at is null group by user_id, kind, sweep_id, state;
