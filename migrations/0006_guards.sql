alter table copy_destinations
    -- What its guards remember. Only its host writes it, and only in the epoch that it read.
    add watch jsonb not null default '{}',
    -- Rises when a person resets the guards.
    add watch_epoch integer not null default 0,
    -- The writer's generation and its own count, so that a write which is late or repeated does nothing.
    add watch_revision bigint[] not null default '{}',
    add settings_locked_until timestamptz;

create trigger newsworthy_guards after insert on events for each row
    when (new.kind in ('copy.lockedOut', 'copy.warning')) execute function make_news();
