-- Lists the runs that are to leave a draining node, or are stopping in order to, oldest first. A run that is stopping
-- for an update is among them, since a node keeps a slot for it too.
select a.id as attempt, i.id as instance, move_to, is_moving, planned_stop, kind, image, needs, i.labels, i.memory_mib,
       array(select node_id from {SET_ASIDE} s where lane = i.lane) as avoided,
       exists (select from homes where id = i.id and sealed_archive is not null) as has_home
from attempts a join instances i on i.id = a.instance_id
-- Each half of the union has a partial index, so the other attempts are not read.
where a.id in (
        select id from attempts where ended_at is null and move_to is not null
        union
        select a.id from nodes n join attempts a on a.node_id = n.id
        where intake = {Intake::Draining} and container <> {ContainerState::Removed} and is_run
    )
  and a.ended_at is null
  -- A move that has begun goes on. A new one needs a run that is still wanted, and a node that can stop it.
  and (is_moving
       or a.state <> {State::Stopping} and exists (
           select from nodes where id = a.node_id and intake = {Intake::Draining} and unreachable_since is null))
order by i.seq
