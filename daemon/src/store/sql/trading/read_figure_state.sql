-- Reads what the next reading of an account goes on from.
select jsonb_build_object(
    'now', now(),
    'read_at', (select read_at from account_figures where account_id = @account),
    'history', (select history from account_figures where account_id = @account),
    'known_positions', array(
        select id from account_positions p join account_figures using (account_id)
        where account_id = @account and present is not null and (
            opened_at < (history->>'since')::timestamptz
            or exists (select from account_deals
                where account_id = @account and position_id = p.id and gross is null))),
    'copying', array(
        select jsonb_build_array(p.id, p.name, source.trader_id)
        from copy_destinations d
        join copy_profiles p on p.id = profile_id
        join broker_accounts source on source.id = source_id
        where d.account_id = @account
        order by d.seq desc))
