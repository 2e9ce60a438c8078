-- Lists a run's revisions, oldest first. A run that has never been changed has none stored, so its own row stands in.
select r.*, email as author
from (
    select id, number, author_id, at, cause, restores, sealed_options from revisions where instance_id = @run
    union all
    select id, run_revision, coalesce(author_id, user_id), created_at, @first_cause, null, null
    from instances where id = @run and not exists (select from revisions where instance_id = @run)
) r
join users u on u.id = r.author_id
order by number
