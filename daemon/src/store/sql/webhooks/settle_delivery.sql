-- Records how a delivery went, and either postpones it or removes it from the outbox.
with webhook as (
    update webhooks
    set problem = @problem, delivered_at = case when @problem is null then now() else delivered_at end
    where id = @webhook
    returning id
), postponed as (
    update outbox set due_at = now() + @retry_in
    from webhook
    where webhook_id = id and notification_id = @notification
      -- A replica whose claim has lapsed must not cut short the claim that another has made since.
      and tries = @tries
      and @retry_in is not null
)
delete from outbox using webhook
where webhook_id = id and notification_id = @notification and @retry_in is null
