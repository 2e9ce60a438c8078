-- The last result of each of a replica's loops, which `cfleetd doctor` shows. Nothing is decided by it.
alter table replicas add column loops jsonb not null default '[]';
