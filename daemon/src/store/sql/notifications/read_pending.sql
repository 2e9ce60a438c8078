-- Reads the pending events whose topics are under their limit.
select
    e.*, topic, recent_notifications,
    coalesce(i.user_id, e.user_id) as addressee,
    i.kind || ' ' || coalesce(i.name, left(i.id::text, 8)) as instance
from news n
join events e on e.id = event_id
left join instances i on i.id = e.instance_id,
lateral (
    -- This is zero for an event without a topic, which is therefore never delayed.
    select count(*)::int as recent_notifications from news where topic = n.topic and told_at > now() - @quiet_period
) recent
where told_at is null and recent_notifications < @limit_per_period
-- Quiet topics go first, and the events of each topic are in order.
order by recent_notifications, event_id
limit 1000
