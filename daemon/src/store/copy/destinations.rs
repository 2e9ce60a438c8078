//! A profile's destinations, and their settings.

use std::time::Duration;

use cfleet_api::{BrokerAccountId, Profile, ProfileId};
use cfleet_copy::paths::{self, Flaw};
use cfleet_copy::{DestinationId, Rules};
use chrono::{DateTime, Utc};
use postgres_types::Json;
use serde_json::json;

use crate::store::database::Interval;
use crate::store::{Lock, Result, Store};

/// What a settings lock forbids.
#[derive(Clone, Copy)]
pub enum DestinationChange<'a> {
    Rules(&'a Rules),
    /// Only the map and the multipliers, so that no other edit is undone.
    Symbols(&'a Rules),
    ResetGuards,
    /// It fences off the host at once, since the path is now free for another profile.
    Delete,
}

impl Store {
    /// It inherits the unfinished trades of a deleted destination on the same path, so that nothing
    /// is ordered for them again, and what that one's guards remember.
    pub async fn add_destination(
        &self,
        profile: &Profile,
        id: DestinationId,
        account: BrokerAccountId,
        rules: &Rules,
    ) -> Result<std::result::Result<(), Flaw>> {
        let others = "
            select source_id, account_id from copy_destinations d join copy_profiles p on p.id = profile_id
            where deleted_at is null and d.id <> $1 and user_id = (select user_id from copy_profiles where id = $2)";
        let add = "
            with changed as (
                update copy_profiles set revision = revision + 1 where id = $2 returning id, source_id
            ), added as (
                insert into copy_destinations (id, profile_id, account_id, rules, watch)
                select $1, id, $3, $4, coalesce((
                    select watch from copy_destinations d join copy_profiles p on p.id = profile_id
                    where account_id = $3 and p.source_id = changed.source_id order by d.seq desc limit 1), '{}')
                from changed
                on conflict do nothing returning id
            )
            update copy_journal set destination_id = added.id, entry = entry || jsonb_build_object('destination', added.id)
            from added, changed, copy_destinations d join copy_profiles p on p.id = profile_id
            where destination_id = d.id and not is_retired and account_id = $3 and p.source_id = changed.source_id";
        self.db
            .transaction(|session| async move {
                Lock::CopyPaths.take(&session).await?;
                let verdict = paths::check(
                    &session.all(others, &[&id, &profile.id]).await?,
                    profile.source.id,
                    account,
                );
                if verdict.is_ok() {
                    session.execute(add, &[&id, &profile.id, &account, &Json(rules)]).await?;
                }
                Ok(verdict)
            })
            .await
    }

    /// If the settings are locked, changes nothing and says until when.
    pub async fn change_destination(
        &self,
        profile: ProfileId,
        id: DestinationId,
        change: DestinationChange<'_>,
    ) -> Result<std::result::Result<(), DateTime<Utc>>> {
        let lock = "select settings_locked_until from copy_destinations where id = $1 and settings_locked_until > now()";
        let sql = "
            with changed as (
                update copy_profiles set revision = revision + 1, generation = generation + $5::int where id = $1 returning id
            )
            update copy_destinations d
            set rules = rules || $3, watch = case when $4 then '{}' else watch end, watch_epoch = watch_epoch + $4::int,
                deleted_at = case when $5 then now() end
            from changed where profile_id = changed.id and d.id = $2 and deleted_at is null";
        let patch = &Json(match change {
            DestinationChange::Rules(rules) => json!(rules),
            DestinationChange::Symbols(rules) => {
                json!({"symbolMap": rules.symbol_map, "symbolMultipliers": rules.symbol_multipliers})
            }
            DestinationChange::ResetGuards | DestinationChange::Delete => json!({}),
        });
        let (resets, deletes) =
            (matches!(change, DestinationChange::ResetGuards), matches!(change, DestinationChange::Delete));
        self.db
            .transaction(|session| async move {
                session
                    .execute("select from copy_profiles where id = $1 for no key update", &[&profile])
                    .await?;
                match session.first(lock, &[&id]).await? {
                    Some((until,)) => Ok(Err(until)),
                    None => {
                        session.execute(sql, &[&profile, &id, patch, &resets, &deletes]).await.map(|_| Ok(()))
                    }
                }
            })
            .await
    }

    /// It waits for a change that is under way, so none gets through after it.
    pub async fn lock_settings(
        &self,
        profile: ProfileId,
        id: DestinationId,
        duration: Duration,
    ) -> Result<()> {
        let sql = "
            with profile as materialized (select id from copy_profiles where id = $1 for share)
            update copy_destinations d set settings_locked_until = greatest(settings_locked_until, now() + $3)
            from profile where profile_id = profile.id and d.id = $2";
        self.db.execute(sql, &[&profile, &id, &Interval(duration)]).await.map(drop)
    }
}
