-- Adds an event about an attempt, unless the attempt has one with the same message. The caller has the attempt's lock.
with attempt as materialized (
    select instance_id, number, node_id from attempts where id = @attempt
)
insert into events (kind, exact_kind, message, instance_id, attempt, node_id)
select @kind, @exact_kind, @message, instance_id, number, node_id
from attempt a
where not exists (select from events where instance_id = a.instance_id and attempt = a.number and message = @message)
