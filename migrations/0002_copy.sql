-- One consent's tokens, and the accounts that they give access to.
create table broker_links (
    id uuid primary key,
    seq bigint generated always as identity,
    user_id uuid not null references users,
    sealed_tokens bytea not null,
    -- Rises with each refresh.
    version integer not null default 1,
    stored_at timestamptz not null default now(),
    expires_at timestamptz,
    refresh_at timestamptz not null,
    -- Until then, one replica is refreshing it.
    claimed_until timestamptz not null default now(),
    failures integer not null default 0,
    problem text
);

create table broker_accounts (
    id uuid primary key,
    link_id uuid not null references broker_links on delete cascade,
    user_id uuid not null references users,
    is_live boolean not null,
    trader_id bigint not null,
    number bigint,
    broker text,
    currency text not null,
    unfit text,
    can_trade boolean not null,
    -- Across users too, or a second path between two accounts could not be seen.
    unique (is_live, trader_id)
);
create index broker_accounts_by_link on broker_accounts (link_id);

create table copy_profiles (
    id uuid primary key,
    seq bigint generated always as identity,
    user_id uuid not null references users,
    name text not null,
    source_id uuid not null references broker_accounts,
    state text not null default 'stopped',
    -- Rises with each change that its host must act on.
    revision bigint not null default 1,
    -- Rises with each claim and each start of a host. Only the latest may write the journal.
    generation bigint not null default 0,
    -- A supervisor's process. Two with one name still differ in this.
    holder uuid,
    holder_name text,
    lease_expires_at timestamptz,
    free_since timestamptz not null default now(),
    report jsonb,
    created_at timestamptz not null default now()
) with (fillfactor = 50);
create unique index copy_profiles_by_name on copy_profiles (user_id, lower(name));
create index copy_profiles_by_holder on copy_profiles (holder);

create table copy_destinations (
    id uuid primary key,
    seq bigint generated always as identity,
    profile_id uuid not null references copy_profiles on delete cascade,
    account_id uuid not null references broker_accounts on delete cascade,
    rules jsonb not null,
    -- What the source opened earlier predates the profile.
    since timestamptz not null default now(),
    -- The row stays for the sake of its journal.
    deleted_at timestamptz
);
create index copy_destinations_by_profile on copy_destinations (profile_id);

create table copy_journal (
    id bigint generated always as identity primary key,
    destination_id uuid not null references copy_destinations on delete cascade,
    -- The source's deal or order. It has no generation, so no two hosts can both order for it.
    key text not null,
    entry jsonb not null,
    status text not null generated always as (entry->>'status') stored,
    is_retired boolean not null,
    -- Tells a retried write that the row is its own.
    write_id uuid not null,
    at timestamptz not null default now(),
    doubted_at timestamptz,
    dismissed_at timestamptz,
    unique (destination_id, key)
);
create index copy_journal_in_order on copy_journal (destination_id, id);
create index copy_journal_open on copy_journal (destination_id) where not is_retired;
create index copy_journal_by_age on copy_journal (at);

create table copy_supervisors (
    id uuid primary key,
    name text not null,
    -- Zero is no limit.
    cap integer not null,
    started_at timestamptz not null default now(),
    seen_at timestamptz not null default now(),
    -- If it has not renewed by then, its profiles say so.
    overdue_at timestamptz not null
) with (fillfactor = 10);

-- Whose an event is that belongs to no instance. With neither, it is for admins.
alter table events add user_id uuid references users on delete cascade, add profile_id uuid;

create function announce_copy() returns trigger language plpgsql as $$
begin
    perform pg_notify('cfleet', 'copy');
    return null;
end $$;

create trigger changed after update of revision, holder on copy_profiles
    for each row when (new.revision <> old.revision or new.holder is null) execute function announce_copy();
create trigger joined after insert or delete on copy_supervisors
    for each row execute function announce_copy();
create trigger due after insert or update of refresh_at on broker_links
    for each row execute function announce_copy();
create trigger resumed_copy after update of held_since on cluster
    for each row execute function announce_copy();
