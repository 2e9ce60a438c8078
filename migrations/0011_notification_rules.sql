-- Which events notify is decided in Rust from now on. Each replica stores its rules in this table when it starts, and
-- one trigger, which knows no kind by name, applies them. Events notify exactly as they did before.
create table notification_rules (
    -- An event's `exact_kind`, or else its `kind`. A kind without a row does not notify.
    kind text primary key,
    notifies boolean not null,
    -- Whether the event notifies only if its sweep has a `pause_reason`, which means that the sweep paused itself.
    needs_pause_reason boolean not null,
    -- Whether the event's topic is that of its 'node' or of its 'instance'. It is null if the event has no topic.
    topic_subject text,
    -- Which of that subject's topics it is. It is null for the main one.
    topic_name text,
    -- The version of the release that stored the rule, such as {0,2,0}. An earlier release leaves the rule alone.
    release integer[] not null
);

-- These are the rules of the triggers that this migration drops. Other replicas keep writing events, and these rows
-- cover the time until a replica has stored its own rules. That time can be long if the migrating replica dies.
insert into notification_rules
select kind, true, kind = 'sweep.paused', topic_subject, topic_name, '{}'
from (values
    ('node.registered', null, null),
    ('node.offline', 'node', null),
    ('node.online', 'node', null),
    ('node.reenrolled', null, null),
    ('node.revoked', null, null),
    ('node.deleted', null, null),
    ('node.ailing', 'node', 'ailing'),
    ('node.recovered', 'node', 'ailing'),
    ('instance.failed', null, null),
    ('instance.reclaimed', null, null),
    ('instance.unhealthy', 'instance', null),
    ('instance.healthy', 'instance', null),
    ('instance.unknown', 'instance', null),
    ('instance.restarting', 'instance', 'instance.restarting'),
    ('instance.waiting', 'instance', 'instance.waiting'),
    ('instance.alert', 'instance', 'instance.alert'),
    ('instance.ended', null, null),
    ('instance.crashing', null, null),
    ('sweep.paused', null, null),
    ('sweep.completed', null, null),
    ('copy.inDoubt', null, null),
    ('copy.closeRefused', null, null),
    ('copy.warning', null, null),
    ('copy.lockedOut', null, null),
    ('copy.refreshFailed', null, null),
    ('copy.nameShared', null, null),
    ('copy.unhosted', null, null),
    ('copy.mismatch', null, null),
    ('copy.unreadable', null, null),
    ('copy.recovered', null, null),
    ('storage.full', null, null)
) as rules (kind, topic_subject, topic_name);

-- This runs for every event. For most of them it ends after one look-up in a table of a few dozen rows.
create function apply_notification_rule() returns trigger language plpgsql as $$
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
    if rule.needs_pause_reason and exists (select from sweeps where id = new.sweep_id and pause_reason is null) then
        return null;
    end if;
    subject := case rule.topic_subject when 'node' then new.node_id when 'instance' then new.instance_id end;
    insert into news (event_id, topic)
    values (new.id, case when rule.topic_name is null then subject else md5(subject || rule.topic_name)::uuid end);
    return null;
end $$;

-- Dropping a trigger locks writers out of `events` until the commit, so each event meets either the old triggers or
-- the new one.
drop trigger newsworthy on events;
drop trigger newsworthy_guards on events;
drop function make_news;
create trigger notifying after insert on events for each row execute function apply_notification_rule();
