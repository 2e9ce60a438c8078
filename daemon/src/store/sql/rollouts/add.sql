-- Adds a rollout with its steps. The three lists have an element for each step.
--
-- The unique index `rollout_steps_one_for_a_run` makes this fail if a run is a part of another unfinished rollout.
with added as (
    insert into rollouts (id, user_id, author_id, cause, options) values (@id, @user_id, @author_id, @cause, @options)
    -- A second try finds the row of the first, and then adds no steps either.
    on conflict (id) do nothing
    returning id
)
insert into rollout_steps (
    id, rollout_id, position, instance_id, old_revision, restores, needs_restart, uses, sealed_definition
)
select step_id, added.id, position, instance_id, old_revision, restores, needs_restart, uses, sealed
from added,
     rows from (
         unnest(@step_ids),
         unnest(@sealed),
         jsonb_to_recordset(@steps)
             as (instance_id uuid, old_revision int, restores int, needs_restart boolean, uses uuid[])
     ) with ordinality as step (step_id, sealed, instance_id, old_revision, restores, needs_restart, uses, position)
-- Two rollouts of the same runs take the index's locks in the same order, and so cannot deadlock.
order by instance_id
