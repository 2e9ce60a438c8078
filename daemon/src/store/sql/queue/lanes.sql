-- Defines `lanes`, which has the first queued instance of each lane. It must come first after `with`.
-- The recursion jumps from one lane to the next, at the cost of one step through the index `instances_queue` for each.
recursive lanes as (
    (select id, seq, lane, user_id, sweep_id, priority, kind, image, needs, labels, memory_mib
     from instances
     where state = {State::Queued}
     order by lane, seq limit 1)
    union all
    select next.* from lanes, lateral (
        select id, seq, lane, user_id, sweep_id, priority, kind, image, needs, labels, memory_mib
        from instances
        where state = {State::Queued} and lane > lanes.lane
        order by lane, seq limit 1
    ) next
)
