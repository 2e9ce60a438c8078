-- Selects rollouts. The keys of each step's JSON are the fields of `Step`.
select r.id, r.seq, r.version, r.user_id, r.author_id, u.email as author, r.cause, r.state, r.options,
       r.failure_reason, r.created_at, r.ended_at, r.attended_since, now(),
       (select held_since is not null from cluster) as is_held,
       (select coalesce(jsonb_agg(step order by position), '[]')
        from (
            select s.id, position, instance_id, coalesce(i.name, left(i.id::text, 8)) as name, s.state, since,
                   is_rollback, note, old_revision, new_revision, restores, needs_restart
            from rollout_steps s join instances i on i.id = instance_id where rollout_id = r.id
        ) step) as steps
from rollouts r join users u on u.id = r.author_id
