-- Claims the next delivery of each webhook. Only one replica sends to a webhook at a time, and it sends in order.
with due as materialized (
    select seq from outbox
    -- A delivery is not due while it is claimed, or during the pause after a failure.
    where due_at <= now()
      -- Only a webhook's first delivery can be claimed, so the later ones wait behind it.
      and seq in (
          select (select min(seq) from outbox where webhook_id = w.id)
          from webhooks w where id = coalesce(@only, id))
    limit 100
    -- A row that another replica is claiming at this moment is skipped.
    for no key update skip locked
)
update outbox o
set tries = tries + 1, due_at = now() + @claim
from due, webhooks w, notifications n
where o.seq = due.seq and w.id = webhook_id and n.id = notification_id
returning n.*, webhook_id, format, sealed_target, tries, now()
