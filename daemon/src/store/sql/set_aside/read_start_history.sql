-- Reads the evidence on whether an instance that does not start is itself at fault, or its nodes are.
select kind, image, needs, labels, memory_mib,
       -- It can start if it has done so since a person last started it, or if a node has lately been proven to be at
       -- fault for refusing such work.
       exists (
           select from attempts
           where instance_id = i.id and started_at is not null
             and number > coalesce((setbacks->>'since_attempt')::int, 0)
       ) or exists (
           select from set_aside_nodes where lane = i.lane and is_proven and set_at > now() - @max_age
       ) as can_start,
       array(select node_id from set_aside_nodes where lane = i.lane and set_at > now() - @max_age) as refused_by
from instances i
where id = @instance
