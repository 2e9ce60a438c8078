-- Reads what the scheduler chooses from: a row for each lane, with its first queued instances and with how much of
-- the cluster its user and its share have. A share is a sweep, or all the user's other work.
--
-- Only the head of a lane of backtests is read, so the cost is the same however much is queued, and work that no node
-- can take delays nothing else.
with {LANES},
active as materialized ({ACTIVE}),
set_aside as materialized {SET_ASIDE},

-- A lane is left out if it needs a label that no node with room has. A full storage quota stops only backtests.
fitting as materialized (
    select * from lanes
    where labels <@ @labels_on_offer
      and (kind = {Kind::Run} or user_id not in (select id from users where is_over_quota))
)

select lanes.*, head.*, usage.*, turn.*,
       array(select node_id from set_aside where lane = lanes.lane) as avoided,
       -- Until a member of a sweep has logged in, only one runs, so that a wrong password is not tried many times at
       -- once. Members that were placed before the sweep was last resumed do not count as that one.
       least(max_parallel, case when not has_logged_in then 1 + (
           select count(*)::int from instances i join attempts a on a.instance_id = i.id and a.ended_at is null
           where i.sweep_id = s.id and i.state in ({State::Starting}, {State::Running}, {State::Stopping})
             and placed_at < s.resumed_at
       ) end) as share_limit
from fitting lanes
left join sweeps s on s.id = lanes.sweep_id,

-- This is the head of the lane, in the order in which its instances are to be placed.
lateral (
    select coalesce(
        jsonb_agg(first order by not (is_due or awaits_rollback), move_to is null, not is_restart, seq), '[]'
    ) as queued
    from (
        select id, revision as row_version, seq, encode(market_data, 'hex') as market_data,
               coalesce(greatest(not_before, window_starts_at) <= now(), true)
                   and trial is distinct from {Trial::Failed}
                   and (kind <> {Kind::Run} or is_forced or not exists ({BEING_COLLECTED})) as is_due,
               trial is not distinct from {Trial::Failed} as awaits_rollback,
               kind = {Kind::Run}
                   and (not_before is not null or latest_attempt > coalesce((setbacks->>'since_attempt')::int, 0))
                   as is_restart,
               kind = {Kind::Run}
                   and exists (select from homes where id = i.id and sealed_archive is not null) as has_home,
               case when kind = {Kind::Run} then
                   (select move_to from attempts where instance_id = i.id and number = latest_attempt)
               end as move_to
        from instances i
        -- With `lane =` in place of `between`, Postgres might walk all history in the order of `seq`.
        where state = {State::Queued} and lane between lanes.lane and lanes.lane
          -- A run that is not due is read too, because it keeps backtests out of the slot that it will need.
          and (kind = {Kind::Run} or coalesce(not_before <= now(), true))
              -- A scheduled run does so only in the last hour before its window. One whose window has passed is left
          -- alone until its next one has been stored.
          and coalesce(window_starts_at < now() + interval '1 hour' and window_ends_at > now(), true)
        order by lane, seq
        limit case when lanes.kind = {Kind::Run} then null else @depth end
    ) first
) head,

-- This is how many instances of the lane's kind the user and the share have active.
lateral (
    select coalesce(sum(count), 0)::int as user_active,
           coalesce(sum(count) filter (where sweep_id is not distinct from lanes.sweep_id), 0)::int as share_active
    from active
    where user_id = lanes.user_id and kind = lanes.kind
) usage,

-- This is when the user and the share last got a slot, in microseconds since 1970.
lateral (
    select coalesce(extract(epoch from max(at)) * 1e6, 0)::bigint as user_turn,
           coalesce(
               extract(epoch from max(at) filter (where share = coalesce(lanes.sweep_id, @no_sweep))) * 1e6, 0
           )::bigint as share_turn
    from turns
    where user_id = lanes.user_id
) turn

-- Nothing is placed for a sweep that is not running, and nothing at all while the cluster is held.
where coalesce(s.state = {SweepState::Running}, true)
  and (select held_since is null from cluster)
