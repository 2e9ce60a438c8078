-- Lists a page of the audit trail, newest first.
select a.seq, at, u.email, token, address, action, is_refused, desk.email as desk,
       case when is_refused then {AuditOutcome::Refused} else coalesce(outcome, {AuditOutcome::Unknown}) end as outcome,
       -- A problem can quote a user's work, which not even an admin may see.
       case when @user in (user_id, desk_id) then problem end as problem
from audit a
left join users u on u.id = user_id
left join users desk on desk.id = desk_id
where (@sees_all or user_id = @user or desk_id = @user)
  and (@only is null or user_id = @only)
  and (@sees_nodes or not is_on_node)
  and a.seq < @before
order by a.seq desc
limit @limit
