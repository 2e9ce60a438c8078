-- Lists the attempts whose containers a reachable node cannot see. It also lists those that the node can see again,
-- until their users have been notified of that.
select a.id, instance_id, is_run, unconfirmed as reason, is_fenced,
       coalesce(lease_expires_at <= now(), false) as has_lease_ended,
       -- The doubt is known to have lasted from the first of these times to the second.
       coalesce(unconfirmed_since, now()) as since,
       coalesce(last_seen_at, n.created_at) as last_seen_at
from attempts a join nodes n on n.id = node_id
where ended_at is null and (unconfirmed is not null or is_unknown) and unreachable_since is null
