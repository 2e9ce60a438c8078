-- The self-signed certificates that a rotation has replaced. They are served to those who have pinned them.
alter table cluster add
    sealed_former_identities bytea;
alter table cluster add identity_rotated_at timestamptz;

create table join_tokens (
    id uuid primary key,
    seq bigint generated always as identity,
    name text not null,
    fingerprint bytea not null unique,
    expires_at timestamptz,
    max_uses integer,
    uses integer not null default 0,
    -- Each of these three is forced on the nodes that enrol with the token, unless it is null.
    pool text,
    mode text,
    labels text[],
    created_at timestamptz not null default now()
);
create unique index join_tokens_by_name on join_tokens (lower(name));

alter table nodes
    add pool text,
    -- The labels that its join token has fixed. They take the place of those that the agent announces.
    add fixed_labels text[],
    -- Whether its backtests are being moved off it too, since its machine is about to go.
    add is_evicting boolean not null default false,
    -- The coordinators' certificate that its agent has pinned.
    add main_certificate bytea,
    add constraint nodes_of_pools_take_no_runs check (pool is null or mode = 'Backtest');

-- A pool is defined in the replicas' settings. Its row has only what one pass of the scaler leaves to the next.
create table pools (
    name text primary key,
    state jsonb not null default '{}',
    -- The pass that may call the pool's provider, until `due_at`.
    claim uuid,
    due_at timestamptz not null
) with (fillfactor = 50);

create table pool_changes (
    seq bigint generated always as identity primary key,
    pool text not null references pools on delete cascade,
    at timestamptz not null default now(),
    size integer not null,
    reason text not null
);
create index pool_changes_by_pool on pool_changes (pool, seq);

-- The nodes of a pool come and go all the time, so their own events notify nobody.
create or replace function apply_notification_rule() returns trigger language plpgsql as $$
declare
    rule notification_rules;
    subject uuid;
begin
    select * into rule from notification_rules where kind = coalesce(new.exact_kind, new.kind) and notifies;
    if not found then
        return null;
    end if;
    -- A sweep notifies in place of its members, and nobody is notified of the coordinator's own instances.
    if exists (select from instances where id = new.instance_id and (sweep_id is not null or is_internal)) then
        return null;
    end if;
    if new.instance_id is null and exists (select from nodes where id = new.node_id and pool is not null) then
        return null;
    end if;
    if rule.needs_pause_reason and exists (select from sweeps where id = new.sweep_id and pause_reason is null) then
        return null;
    end if;
    subject := case rule.topic_subject when 'node' then new.node_id when 'instance' then new.instance_id end;
    insert into news (event_id, topic)
    values (new.id, case when rule.topic_name is null then subject else md5(subject || rule.topic_name)::uuid end);
    return null;
end $$;
