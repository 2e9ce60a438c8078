-- Yields the ids of the instances that may be on the next page of a search. No index finds a part of a text, so this
-- reads only the few different texts of cBots, and the instances that have a name or a group.
with recursive texts (words) as (
    select min(cbot_words(cbot)) from instances where user_id = @user and sweep_id is null and cbot is not null
    union all
    select (
        select min(cbot_words(cbot)) from instances
        where user_id = @user and sweep_id is null and cbot is not null and cbot_words(cbot) > words)
    from texts where words is not null
)
select found.id
from texts, lateral (
    select id from instances i
    where sweep_id is null and cbot is not null and cbot_words(cbot) = words and {IS_LISTED}
    order by seq desc limit @limit
) found
where not @is_exact and (
    strpos(left(words, -36), lower(@search)) > 0
    or right(words, 36) in (
        select id::text from accounts where user_id = @user and strpos(lower(name), lower(@search)) > 0))
union all (
    select id from instances i
    where (name is not null or group_name is not null) and {IS_LISTED}
    order by seq desc limit @limit
)
union all (
    select id from instances i where id between @lowest_id and @highest_id and {IS_LISTED}
    order by seq desc limit @limit
)
