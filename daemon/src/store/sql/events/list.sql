-- Reads a page of the events that a user may see. A filter that is null lets every event through.
select e.*, e.id as seq
from events e left join instances i on i.id = e.instance_id
-- An event belongs to its instance's user, or else to the user that it names. Any other is a node's or the cluster's.
where coalesce(i.user_id = @user, e.user_id = @user,
               case when e.node_id is null and e.kind not like 'node.%' then @with_cluster else @with_nodes end)
  and e.id < @before
  and (@kind is null or e.kind = @kind and (exact_kind is null or not @has_exact_kinds)
       or exact_kind = @kind and @has_exact_kinds)
  -- A node's events do not include those of the instances that ran on it.
  and (@node_id is null or e.node_id = @node_id and e.instance_id is null)
  and (@instance_id is null or e.instance_id = @instance_id)
  and (@profile_id is null or e.profile_id = @profile_id)
  and (@sweep_id is null or e.sweep_id = @sweep_id)
order by e.id desc
limit @limit
