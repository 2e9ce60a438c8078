alter table copy_destinations
    -- What its guards remember. Only its host writes it, and only in the epoch that it read.
    add watch jsonb not null default '{}',
    -- Rises when a person resets the guards.
    add watch_epoch integer not null default 0,
    -- Tells a retried write that it has raised its alarms.
    add watch_write_id uuid,
    add settings_locked_until timestamptz;

create trigger newsworthy_guards after insert on events for each row
    when (new.kind in ('copy.lockedOut', 'copy.warning')) execute function make_news();
