-- Flattens the copying from and to the accounts that are being flattened. A stopped profile stays stopped.
with accounts as materialized (
    select account_id from due_flattenings where run_id is null
), concerned as materialized (
    select id, source_id in (select *
        from accounts) and state in ({ProfileMode::Running}, {ProfileMode::Paused}) as is_source
    from copy_profiles p
    where source_id in (select * from accounts) and state in ({ProfileMode::Running}, {ProfileMode::Paused})
       or exists (
           select from copy_destinations
           where profile_id = p.id and account_id in (select * from accounts) and deleted_at is null
             and state <> {ProfileMode::Flattened})
    -- Every replica runs this. One that finds a row locked leaves it to the next pass.
    for no key update skip locked
), profiles as (
    update copy_profiles p
    set state = case when is_source then {ProfileMode::Flattened} else state end, revision = revision + 1
    from concerned where p.id = concerned.id
    returning p.id, user_id, name, is_source
), destinations as (
    update copy_destinations d set state = {ProfileMode::Flattened}
    from profiles
    where profile_id = profiles.id and account_id in (select * from accounts) and deleted_at is null
      and d.state <> {ProfileMode::Flattened}
    returning profile_id, user_id, name, account_id
)
insert into events (kind, message, user_id, profile_id)
select {EventKind::CopyChanged}, format('Profile %s was flattened with its source', name), user_id, id
from profiles where is_source
union all
select {EventKind::CopyChanged}, format('Profile %s: account %s was flattened as a whole', name, number),
       d.user_id, profile_id
from destinations d join broker_accounts a on a.id = account_id
