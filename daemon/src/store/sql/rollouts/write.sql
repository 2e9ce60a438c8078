-- Writes a rollout, those of its steps that have changed, and its notifications. The caller has the rollout's lock.
with rollout as (
    update rollouts
    set version = version + 1, state = @state, failure_reason = @failure_reason,
        ended_at = case when @has_ended then coalesce(ended_at, now()) end
    where id = @id
    returning user_id, author_id
),
-- The request that began the rollout was over long before it, so its end has an entry of its own.
audited as (
    insert into audit (id, user_id, desk_id, action, is_on_node, is_refused, outcome, problem)
    select @id, author_id, nullif(user_id, author_id), 'Carry out the rollout ' || @id, false, false,
           case when @state = {RolloutState::Completed} then {AuditOutcome::Done} else {AuditOutcome::Failed} end,
           case when @state = {RolloutState::Cancelled} then 'It was cancelled' else @failure_reason end
    from rollout where @has_ended
    on conflict do nothing
),
steps as (
    update rollout_steps s
    set state = new.state, since = new.since, is_rollback = new.is_rollback, note = new.note,
        new_revision = new.new_revision,
        -- An ended rollout frees its runs for the next one.
        is_open = not @has_ended, sealed_definition = case when not @has_ended then sealed_definition end
    from jsonb_to_recordset(@steps)
         as new (id uuid, state text, since timestamptz, is_rollback boolean, note text, new_revision int)
    where s.id = new.id
      and (@has_ended or (s.state, s.since, s.is_rollback, s.note)
                         is distinct from (new.state, new.since, new.is_rollback, new.note))
)
-- Each alert is [run, message].
insert into events (kind, exact_kind, message, instance_id)
select {EventKind::InstanceUnhealthy}, {EventKind::RolloutFailed}, alert->>1, (alert->>0)::uuid
from jsonb_array_elements(@alerts) alert
