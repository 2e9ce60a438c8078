-- Stores a notification for each user who is to get it, and queues it for each of that user's webhooks.
with chosen as (
    select * from jsonb_to_recordset(@notifications)
        as t (event_id bigint, user_id uuid, is_of_node boolean, message text, path text)
), reported as (
    -- The row stays, so that it counts against its topic's limit.
    update news set told_at = now()
    where event_id in (select event_id from chosen)
    returning topic, event_id
), superseded as (
    -- The latest event of a topic stands for the earlier ones that got no notification.
    delete from news n using reported
    where n.topic = reported.topic and n.event_id < reported.event_id and told_at is null
      and n.event_id not in (select event_id from chosen)
), notified as (
    insert into notifications (user_id, at, kind, exact_kind, message, path)
    select u.id, e.at, e.kind, e.exact_kind,
           -- A colleague is told whose desk it is about, and is led to that desk.
           case when u.id <> desk.id then '[' || desk.email || '] ' || t.message else t.message end,
           case when u.id <> desk.id then path || '?desk=' || desk.id else path end
    from chosen t
    left join users desk on desk.id = t.user_id
    join events e on e.id = event_id
    join users u on not u.is_disabled and case
        when t.user_id is not null then u.id = t.user_id
            or u.id in (select colleague_id from shares where desk_id = t.user_id and is_notified)
        when is_of_node then u.role = any(@node_roles)
        else u.role in ({Role::Admin}, {Role::Owner})
    end
    order by event_id
    returning id, seq, user_id
)
insert into outbox (webhook_id, notification_id)
select w.id, n.id
from notified n join webhooks w using (user_id)
-- A webhook gets its notifications in the order of the outbox.
order by n.seq
-- A webhook that is being deleted is left out, where it would otherwise fail the foreign key and the whole statement.
for key share of w
