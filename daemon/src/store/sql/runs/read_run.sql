-- Reads a run's definition. One statement reads it all, so the revision's number describes every other column.
select now(), name, run_revision, kind, image, needs, labels, memory_mib, priority, policy, cbot, schedule, group_name,
       sealed_spec, is_archived,
       ended_at is not null or state = {State::Stopping} and not is_moving and cut_short is null as is_stopped,
       (select rollout_id from rollout_steps where instance_id = i.id and is_open) as rollout_id
from instances i join instance_specs using (id)
where id = @id and user_id = @user and kind = {Kind::Run}
