-- Claims the nodes that are due for a probe, and yields their endpoints. Setting `probed_at` is the claim.
with due as materialized (
    select id from nodes
    where deleted_at is null and intake <> {Intake::Revoked}
      and (origin = {Origin::Manual} and coalesce(probed_at <= now() - @manual_period, true)
           or fault is not null and unreachable_since is null and coalesce(probed_at <= now() - @fault_period, true))
    -- Two replicas never claim the same probe, and neither waits for a heartbeat.
    for no key update skip locked
)
update nodes set probed_at = now()
from due
where nodes.id = due.id
returning nodes.id as node_id, base_url, sealed_secret, certificate
