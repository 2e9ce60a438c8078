-- Lists a page of a user's instances, newest first.
{INSTANCES}
  and {IS_LISTED}
  and (@node is null or n.name = @node)
  and (@search is null or @node is not null or i.id = any(array({SEARCH})))
order by i.seq desc
limit @limit
