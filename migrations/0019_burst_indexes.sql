-- Indexes that keep statements about runs from reading all unfinished backtests.

-- With a plain `ended_at is null` in its predicate, a statement that can use this index can also use that of all
-- unfinished instances. Postgres chooses that one whenever its statistics date from before a burst of work.
drop index instances_by_window_end;
create index instances_by_window_end on instances (window_ends_at)
    where window_ends_at is not null and coalesce(ended_at is null, false);

create index instances_runs_by_state on instances (user_id, state, seq) where kind = 'run';
