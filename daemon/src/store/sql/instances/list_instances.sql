-- Lists a page of a user's instances, newest first. A filter that is null does not apply.
-- The statement is planned anew for its values, so Postgres drops such conditions before it chooses an index.
{INSTANCES}
  -- The members of sweeps are listed only in a search for an id, or in the list of one node's instances.
  and case
      when @lowest_id is not null then (i.sweep_id is null or i.id between @lowest_id and @highest_id)
      when @node is not null then true
      else i.sweep_id is null
  end
  -- Only a search finds what the coordinator has submitted for its own use.
  and (@search is not null or not i.is_internal)
  and i.seq < @before
  and (@state is null or i.state = @state)
  and (@kind is null or i.kind = @kind)
  and (@node is null or n.name = @node)
  and (@search is null or lower(i.name) = lower(@search) or starts_with(i.id::text, lower(@search)))
order by i.seq desc
limit @limit
