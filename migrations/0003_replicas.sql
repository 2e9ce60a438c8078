-- For people and for `cfleetd doctor`. Nothing is decided by it.
create table replicas (
    id uuid primary key,
    details jsonb not null,
    seen_at timestamptz not null default now()
) with (fillfactor = 10);

create index instances_unfinished on instances (state) where ended_at is null;
