-- The condition that the instance `i` passes a list's filters, other than that of its node. A filter that is null does
-- not apply. Statements are planned anew for their values, so Postgres drops such conditions before it chooses an
-- index.
i.user_id = @user
-- The members of sweeps are listed only in a search for an id, or in the list of one node's instances.
and case
    -- No run is a member. Without that condition, only the small indexes of runs fit.
    when @kind::text = {Kind::Run} then true
    when @finds_members then (i.sweep_id is null or i.id between @lowest_id and @highest_id)
    when @node::text is not null then true
    else i.sweep_id is null
end
-- Only a search finds what the coordinator has submitted for its own use.
and (@search is not null or not i.is_internal)
and i.seq < @before
and (@state is null or i.state = @state)
and (@kind is null or i.kind = @kind)
and (@search is null or lower(i.name) = lower(@search) or starts_with(i.id::text, lower(@search))
     or not @is_exact and (
         strpos(
             lower(concat_ws(chr(10), i.name, i.group_name, i.cbot->>'name', i.cbot->>'account', i.cbot->>'symbol')),
             lower(@search)) > 0
         or i.account_id in (
             select id from accounts where user_id = @user and strpos(lower(name), lower(@search)) > 0)))
and (@name_pattern is null or lower(i.name) like lower(@name_pattern))
and case
    when @account is null then true
    -- A member of a sweep has its account only in `cbot`, which has no index for it.
    when @finds_members or @node::text is not null then i.cbot->>'accountId' = @account::text
    else i.account_id = @account
end
and (@group is null or lower(i.group_name) = lower(@group))
and (@archived is null or i.is_archived = @archived)
-- Of the runs that have had one name, only the last to be live counts. The others were discarded for it.
and (not @is_current or i.ended_at is null or i.kind = {Kind::Run} and not exists (
    select from instances other
    where other.user_id = @user and other.kind = {Kind::Run} and lower(other.name) = lower(i.name)
      and coalesce(other.ended_at, 'infinity') > i.ended_at))
