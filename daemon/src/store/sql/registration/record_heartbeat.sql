-- Records a heartbeat and extends the leases of the node's fenced attempts. It yields no row, and writes nothing, if
-- the node is no longer the one that the heartbeat was admitted for.
--
-- This is the other half of snapshots/write_change.sql, which explains the invariants. Both statements lock the node
-- first and its attempts second, so a lease is never granted to an attempt that is being given up.
--
-- `coalesce(..., false)` keeps Postgres from reading a whole partial index; docs/schema.md explains that.

with old as materialized (
    select id, unreachable_since, secret_fingerprint from nodes
    where id = @node and deleted_at is null and intake <> {Intake::Revoked}
      -- The heartbeat was admitted for this secret and this session, and another one may have replaced them since.
      and secret_fingerprint is not distinct from @read_fingerprint
      and session_id is not distinct from @read_session_id
      -- Another agent can take the name only from a node that has no secret of its own or is still unreachable.
      and (not @is_reenrolling or secret_fingerprint is null or unreachable_since is not null)
    for no key update
),

node as (
    update nodes n
    set base_url = @base_url, max_instances = @max_instances,
        sealed_secret = @sealed_secret, secret_fingerprint = @secret_fingerprint, certificate = @certificate,
        agent_id = @agent_id, session_id = @session_id, agent_version = @agent_version,
        capabilities = @capabilities, image_prefixes = @image_prefixes,
        problem = @problem, memory_mib = @memory_mib, added_capabilities = @added_capabilities,
        labels = coalesce(fixed_labels, @labels), main_certificate = @main_certificate,
        -- Clearing `unreachable_since` voids any loss that has been decided on the node's silence.
        last_seen_at = clock_timestamp(), unreachable_since = null,
        -- A failed call says nothing about an agent that has restarted or has another address since.
        fault = case when (n.base_url, n.session_id) is not distinct from (@base_url, @session_id) then fault end,
        -- The node is asked for a new secret until it has sent one.
        is_rotating_secret = is_rotating_secret and @read_fingerprint is not distinct from @secret_fingerprint,
        stray_containers = array(
            select id from unnest(@running) running (id)
            where not exists (select from attempts a where a.id = running.id))
    from old
    where n.id = old.id
    returning n.id, name, is_rotating_secret,
              old.unreachable_since is not null as was_unreachable,
              fault is not null and coalesce(fault_since < now() - interval '3 seconds', false) as is_uncallable
),

logged as (
    insert into events (kind, message, node_id)
    select kind, format(message, name), id
    from node, lateral (values
        (@is_reenrolling, {EventKind::NodeReenrolled}, 'Node %s enrolled again, as another agent'),
        (not @is_reenrolling and @read_fingerprint <> @secret_fingerprint,
         {EventKind::NodeSecretRotated}, 'Node %s has a new secret'),
        (was_unreachable, {EventKind::NodeOnline}, 'Node %s came online')
    ) as candidates (applies, kind, message)
    where applies
),

-- The parameter `unconfirmed` maps each attempt whose container the agent cannot see to the reason.
renewed as (
    update attempts a
    set unconfirmed = @unconfirmed->>a.id::text,
        unconfirmed_since = case when @unconfirmed ? a.id::text then coalesce(unconfirmed_since, clock_timestamp()) end,
        -- A container that is to stop, or that the agent cannot see, gets no more time, so its fence ends it. A lease
        -- never gets shorter, because the agent may be relying on an earlier grant.
        lease_expires_at = case
            when is_fenced and state <> {State::Stopping} and not @unconfirmed ? a.id::text
                then greatest(lease_expires_at, clock_timestamp() + @lease)
            else lease_expires_at
        end
    from node
    -- Only the agent that an attempt was placed on can speak for its container.
    where a.id = any(@inventory) and node_id = node.id and agent_id = @agent_id
      -- An attempt that has been given up gets no lease, since its successor may be trading already.
      and coalesce(ended_at is null, false)
      -- A row with nothing to change is neither locked nor written.
      and (is_fenced and state <> {State::Stopping} or unconfirmed is distinct from @unconfirmed->>a.id::text)
    returning a.id, is_fenced and state <> {State::Stopping} and unconfirmed is null as is_granted
)

select is_rotating_secret, is_uncallable,
       array(select id from renewed where is_granted) as granted,

       -- These containers have not exited, although their attempts are stopping or have ended.
       array(
           select id from attempts
           where id = any(@inventory) and id <> all(@exited) and agent_id = @agent_id
             and coalesce({MAY_BE_ALIVE} and state not in ({State::Starting}, {State::Running}), false)
       ) as unwanted,

       -- The tracker is to look at these at once. A legacy agent has no id, and sends no inventory to compare with.
       array(
           select id from attempts
           where node_id = node.id and container <> {ContainerState::Removed} and @agent_id is not null
             and case
                 -- A container that should be running is not.
                 when container = {ContainerState::Alive} and ended_at is null then id <> all(@running)
                 -- The agent has a container whose attempt was given up, that nobody tracks, or that has exited.
                 else id = any(@inventory) and container <> {ContainerState::Dead}
                      and (ended_at is not null or check_at < now() or id = any(@exited))
             end
       ) as changed
from node
