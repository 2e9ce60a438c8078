-- The closing deals `d` of the account `account` from the time `since` on, each with its position `p`.
-- Postgres cannot know that these are few. `offset 0` keeps it from reading both tables whole in order to join them.
lateral (
    select * from account_deals where account_id = account and at >= since and profit is not null offset 0
) d, lateral (
    select * from account_positions where account_id = account and id = d.position_id offset 0
) p
