-- Shared desks, second factors, desk files, and outcomes in the audit trail. A replica of release 0.1.0 ignores them
-- all, so the first three are refused while one is running.

-- A desk is all the work of one user, and has that user's id.
create table shares (
    id uuid primary key default gen_random_uuid(),
    seq bigint generated always as identity,
    desk_id uuid not null references users on delete cascade,
    colleague_id uuid not null references users on delete cascade,
    role text not null,
    is_notified boolean not null default false,
    unique (colleague_id, desk_id),
    check (colleague_id <> desk_id)
);
create index shares_by_desk on shares (desk_id);

-- A viewer has a share in the desk that they watch, whichever release has added them.
create function share_watched_desk() returns trigger language plpgsql as $$
begin
    if tg_op = 'UPDATE' and old.watches is distinct from new.watches then
        delete from shares where colleague_id = old.id and desk_id = old.watches;
    end if;
    if new.watches is not null then
        insert into shares (desk_id, colleague_id, role) values (new.watches, new.id, 'viewer') on conflict do nothing;
    end if;
    return null;
end $$;
create trigger watching after insert or update of watches on users for each row execute function share_watched_desk();
insert into shares (desk_id, colleague_id, role) select watches, id, 'viewer' from users where watches is not null;

create table second_factors (
    id uuid primary key references users on delete cascade,
    sealed_key bytea not null,
    -- The login that is setting it up. This is null once a code has confirmed it, and only then does it count.
    pending_login bytea,
    -- The time step of the latest code that was accepted. No code of this step or an earlier one works again.
    last_step bigint not null default 0,
    -- The digests of the recovery codes that have not been used.
    recovery_codes bytea[] not null default '{}',
    -- This names the latest use of a code, so that a retry of that very write is not taken for a replay.
    last_use uuid,
    -- The tries since a code was last right.
    tries integer not null default 0,
    tried_at timestamptz not null default now()
);
alter table cluster add requires_second_factor boolean not null default false;

-- Which desk file manages a run, a copy profile or a destination. The id is that of the item.
create table managed_items (
    id uuid primary key,
    user_id uuid not null references users on delete cascade,
    file text not null
);
create index managed_items_by_user on managed_items (user_id);

alter table audit
    -- The desk that a colleague has acted on. This is null for what users do on their own desks.
    add desk_id uuid,
    -- This is null until the action has ended, and stays null if nobody knows how it did.
    add outcome text,
    add problem text;
create index audit_by_desk on audit (desk_id, seq) where desk_id is not null;
