-- Claims the attempts that need a look and that no replica is tracking. An attempt is claimed until its `check_at`.

-- Each part of the union has a partial index, so the attempts that simply run are not read.
with candidates as (
    -- These are starting, stopping, or waiting for their containers to be removed.
    select id, check_at from attempts
    where container <> {ContainerState::Removed}
      and (state, container) <> ({State::Running}, {ContainerState::Alive})
    union all
    -- These are due for a review of their health or their age.
    select id, check_at from attempts
    where container <> {ContainerState::Removed} and review_at <= now()
    union all
    -- These runs are due to have their logs and home folders saved.
    select id, check_at from attempts
    where is_run and state = {State::Running} and save_at <= now()
    union all
    -- No heartbeat reports the exits on these nodes, so their attempts are polled.
    select id, check_at from attempts
    where container <> {ContainerState::Removed}
      and node_id = any(array(select id from nodes where not @receives_heartbeats or secret_fingerprint is null))
),

due as materialized (
    select a.id from attempts a join nodes n on n.id = a.node_id
    where a.id = any(array(select id from candidates where check_at <= now() and id <> all(@except)))
      -- These conditions are repeated because Postgres checks only them again, on a row that another replica has
      -- claimed since this statement began.
      and coalesce(container <> {ContainerState::Removed}, false) and check_at <= now()
      and n.unreachable_since is null
    order by check_at limit 500
    -- Two replicas never claim the same attempt, and neither waits for the other.
    for no key update of a skip locked
)

update attempts set check_at = now() + @claim_duration
from due
where attempts.id = due.id
returning attempts.id
