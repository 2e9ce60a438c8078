-- Finds the latest attempt of the run `i`, if that was given up and its node can now say how it ended and hand over
-- its home folder. The run waits for that before it starts elsewhere.
select from attempts a join nodes n on n.id = a.node_id
where a.instance_id = i.id and a.number = i.latest_attempt
  -- The run does not wait for another agent, or for one that cannot see the container.
  and a.agent_id = n.agent_id and a.unconfirmed is null
  and (container = {ContainerState::Alive} or container = {ContainerState::Dead} and is_uncollected)
  -- Nor does it wait for a node that is silent again, cannot be called, has a problem or has been taken out.
  and unreachable_since is null and fault is null and problem is null
  and deleted_at is null and intake <> {Intake::Revoked}
