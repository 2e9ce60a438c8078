-- A viewer sees the work of the user that it watches.
alter table users
    add seq bigint generated always as identity,
    add watches uuid references users,
    add is_disabled boolean not null default false,
    add check (watches is null or role = 'viewer');

-- A token without a name is a login, which has every scope.
alter table tokens
    add id uuid not null default gen_random_uuid() unique,
    add seq bigint generated always as identity,
    add name text,
    add scopes text[];
create unique index tokens_by_name on tokens (user_id, lower(name));

create table audit (
    seq bigint generated always as identity primary key,
    -- It tells a retried write that it went through.
    id uuid not null unique,
    at timestamptz not null default now(),
    -- Null for what is done on a coordinator's host.
    user_id uuid references users,
    token text,
    address text,
    action text not null,
    is_on_node boolean not null,
    is_refused boolean not null
);
create index audit_by_user on audit (user_id, seq);
create index audit_by_age on audit (at);

-- The events that someone is to be told of. Those of one topic are the ups and downs of one node or run.
create table news (
    event_id bigint primary key references events on delete cascade,
    topic uuid,
    told_at timestamptz
);
create index news_untold on news (event_id) where told_at is null;
create index news_by_topic on news (topic, told_at);

create function make_news() returns trigger language plpgsql as $$
begin
    -- A sweep speaks for its members, and a pause that a person asked for is no news.
    if not exists (select from instances where id = new.instance_id and sweep_id is not null)
       and not (new.kind = 'sweep.paused' and exists (select from sweeps where id = new.sweep_id and pause_reason is null))
    then
        insert into news (event_id, topic) values (new.id, case
            when new.kind in ('node.offline', 'node.online') then new.node_id
            when new.kind in ('instance.unhealthy', 'instance.healthy') then new.instance_id end);
    end if;
    return null;
end $$;

create trigger newsworthy after insert on events for each row when (new.kind in (
    'instance.failed', 'instance.reclaimed', 'instance.unhealthy', 'instance.healthy', 'sweep.completed', 'sweep.paused',
    'copy.inDoubt', 'copy.closeRefused', 'copy.refreshFailed', 'copy.nameShared',
    'node.registered', 'node.offline', 'node.online', 'node.reenrolled', 'node.revoked', 'node.deleted'
)) execute function make_news();

create table notifications (
    id uuid primary key default gen_random_uuid(),
    seq bigint generated always as identity,
    user_id uuid not null references users,
    at timestamptz not null,
    kind text not null,
    message text not null,
    -- Of a page of the console.
    path text not null,
    is_read boolean not null default false
);
create index notifications_by_user on notifications (user_id, seq);
create index notifications_unread on notifications (user_id) where not is_read;
create index notifications_by_age on notifications (at);

create table webhooks (
    id uuid primary key,
    seq bigint generated always as identity,
    user_id uuid not null references users,
    name text not null,
    format text not null,
    host text not null,
    -- The URL, which is often a credential, and the key that signs.
    sealed_target bytea not null,
    delivered_at timestamptz,
    problem text,
    created_at timestamptz not null default now()
);
create index webhooks_by_user on webhooks (user_id, seq);

create table outbox (
    seq bigint generated always as identity primary key,
    webhook_id uuid not null references webhooks on delete cascade,
    notification_id uuid not null references notifications on delete cascade,
    tries integer not null default 0,
    -- The end of a replica's claim, or of the pause after a failure.
    due_at timestamptz not null default now(),
    unique (notification_id, webhook_id)
);
create index outbox_by_webhook on outbox (webhook_id, seq);
