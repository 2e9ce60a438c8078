-- Records that a replica is looking at the unfinished rollouts, and says whether there are any.
with attended as (
    update rollouts
    set checked_at = now(),
        -- Time in which no replica was working, or nothing could be placed, must not make a step fail.
        attended_since = case
            when checked_at < now() - @longest_gap or (select held_since is not null from cluster) then now()
            else attended_since
        end
    where id = any(array(
        select id from rollouts where ended_at is null and checked_at < now() - interval '2 seconds'
        for no key update skip locked))
)
select exists (select from rollouts where ended_at is null)
