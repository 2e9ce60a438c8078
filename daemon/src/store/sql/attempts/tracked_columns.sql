-- These are the columns of an attempt as the tracker sees it, and of its node's endpoint. They are selected from
-- TRACKED_TABLES.
now(), a.id, instance_id, a.state, container, container_since, is_fenced, a.agent_id, node_id,
is_unhealthy, started_at,
i.kind, i.cbot is not null as is_cbot, i.sweep_id is not null as is_member, i.policy,
'monteCarlo' = any(i.needs) as has_monte_carlo,
a.number, unconfirmed, is_uncollected, save_at,
n.capabilities || n.added_capabilities as capabilities,
n.base_url, n.sealed_secret, n.certificate,
n.unreachable_since is null as is_reachable,
-- Only an agent that has enrolled with a secret of its own sends an inventory with its heartbeats.
n.secret_fingerprint is not null as reports_exits
