-- Adds a test notification, which counts as read, and queues it for one webhook.
with notified as (
    insert into notifications (id, user_id, at, kind, message, path, is_read)
    select @notification, user_id, now(), {EventKind::WebhookTest},
           format('This is a test of the webhook %s', name), '/notifications', true
    from webhooks
    where id = @webhook
    -- The webhook cannot be deleted before the outbox refers to it.
    for key share
    -- A retry finds the row that its earlier try added, and queues nothing more.
    on conflict do nothing
    returning id
)
insert into outbox (webhook_id, notification_id)
select @webhook, id from notified
