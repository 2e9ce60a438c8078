-- Stores the positions and the deals of a reading. Only the latest reading says which positions are open.
with seen as materialized (
    select * from jsonb_populate_recordset(null::account_positions, @positions)
), closed as (
    update account_positions set present = null
    where @is_latest and account_id = @account and present is not null and id not in (select id from seen)
), stored as (
    insert into account_positions as p (
        account_id, id, symbol, side, volume, pip, label, opened_at, present, evidence, owner, profile_id
    )
    select @account, id, symbol, side, volume, pip, label, opened_at, case when @is_latest then present end,
           case when profile_id is not null then {Evidence::CopyLabel} end, owner, profile_id
    from seen
    on conflict (account_id, id) do update
    set present = case when @is_latest then excluded.present else p.present end,
        label = coalesce(p.label, excluded.label),
        opened_at = coalesce(p.opened_at, excluded.opened_at),
        evidence = coalesce(p.evidence, excluded.evidence),
        owner = case when p.evidence is null then excluded.owner else p.owner end,
        profile_id = case when p.evidence is null then excluded.profile_id else p.profile_id end
), hurried as (
    -- A new position may be a bot's, so the logs that could show that are saved soon.
    update attempts t set save_at = now() + '1s', check_at = least(check_at, now() + '1s')
    where t.id = any(array(
        select a.id from account_links l
        join instances i on i.account_id = login_id and i.kind = {Kind::Run} and i.ended_at is null
        join attempts a on a.instance_id = i.id and a.state = {State::Running} and a.save_at > now() + '1s'
        where l.account_id = @account and exists (
            select from seen where profile_id is null
            and not exists (select from account_positions where account_id = @account and id = seen.id))
        for no key update of a skip locked))
)
insert into account_deals (
    account_id, id, order_id, position_id, side, volume, ordered_volume, lots, price, at,
    entry_price, gross, swap, commission, conversion_fee, balance_version
)
select @account, id, order_id, position_id, side, volume, ordered_volume, lots, price, at,
       entry_price, gross, swap, commission, conversion_fee, balance_version
from jsonb_populate_recordset(null::account_deals, @deals)
on conflict do nothing
