-- A destination is paused or flattened apart from its profile. Release 0.1.0 would pass over this, so it stays
-- `running` while a replica of that release is present.
alter table copy_destinations add state text not null default 'running';

-- When the Postgres server started that holds the advisory lock of the supervisor's replica. It is null for a
-- supervisor without that lock, as those of release 0.1.0 are. Only the end of their leases frees their profiles.
alter table copy_supervisors add locked_on_server timestamptz;

-- Since when no living replica hosts the profile, and whether its user has been told.
alter table copy_profiles
    add unattended_since timestamptz,
    add is_reported_unattended boolean not null default false;

-- The write to the journal that raised the event, so that a repeat of that write raises none.
alter table events add write_id uuid;
create index events_by_write on events (write_id) where write_id is not null;

-- When to ask the broker again about accounts that it has not listed or described yet, and since when that has failed.
alter table broker_links
    add list_at timestamptz,
    add incomplete_since timestamptz;
