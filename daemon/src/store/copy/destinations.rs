//! A profile's destinations, and their settings.

use std::time::Duration;

use cfleet_api_types::{BrokerAccountId, Profile, ProfileId};
use cfleet_copy_engine::paths::{self, Flaw};
use cfleet_copy_engine::{DestinationId, Mode, Rules, Watch};
use chrono::{DateTime, Utc};
use postgres_types::Json;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::store::database::Interval;
use crate::store::{Lock, Result, Session, Store};

/// What a settings lock forbids.
#[derive(Clone, Copy)]
pub enum DestinationChange<'a> {
    /// With `expected`, the change is made only if the rules are still those.
    Rules {
        new: &'a Rules,
        expected: Option<&'a Rules>,
    },
    /// Only the map and the multipliers, so that no other edit is undone.
    Symbols(&'a Rules),
    ResetGuards,
    Delete,
}

pub enum ChangeRefusal {
    LockedUntil(DateTime<Utc>),
    ChangedMeanwhile,
}

/// What the guards of the latest destination from the source `changed.source_id` to the account `$3` remember.
const INHERITED_WATCH: &str = "
    coalesce((
        select watch from copy_destinations d join copy_profiles p on p.id = profile_id
        where account_id = $3 and p.source_id = changed.source_id order by d.seq desc limit 1), '{}')";

impl Store {
    /// What a new destination's guards would remember, since one on the same path was removed.
    pub async fn inherited_watch(&self, profile: &Profile, account: BrokerAccountId) -> Result<Watch> {
        let sql =
            format!("select {INHERITED_WATCH} from copy_profiles changed where id = $1 and source_id = $2");
        self.db.one(&sql, &[&profile.id, &profile.source.id, &account]).await.map(|(Json(watch),)| watch)
    }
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
        let add = &format!("
            with changed as (
                update copy_profiles set revision = revision + 1 where id = $2 returning id, source_id
            ), added as (
                insert into copy_destinations (id, profile_id, account_id, rules, watch)
                select $1, id, $3, $4, {INHERITED_WATCH} from changed
                on conflict do nothing returning id
            )
            update copy_journal set destination_id = added.id, entry = entry || jsonb_build_object('destination', added.id)
            from added, changed, copy_destinations d join copy_profiles p on p.id = profile_id
            where destination_id = d.id and not is_retired and account_id = $3 and p.source_id = changed.source_id");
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

    /// The host's next write names the revision before the change, so it is refused until the host has read the change.
    pub async fn change_destination(
        &self,
        profile: ProfileId,
        id: DestinationId,
        change: DestinationChange<'_>,
    ) -> Result<std::result::Result<(), ChangeRefusal>> {
        let read = "
            select rules, case when settings_locked_until > now() then settings_locked_until end
            from copy_destinations where id = $1";
        // A host of release 0.1.0 names no revision. It is fenced off, since a deletion frees the path for others.
        let sql = "
            with changed as (
                update copy_profiles
                set revision = revision + 1,
                    generation = generation + ($5 and not exists (
                        select from copy_supervisors where id = holder and locked_on_server is not null))::int
                where id = $1 returning id
            )
            update copy_destinations d
            set rules = jsonb_strip_nulls(jsonb_build_object('closeBeyondStop', (rules || $3)->'closeBeyondStop'))
                        || (rules || $3) - 'closeBeyondStop',
                watch = case when $4 then '{}' else watch end, watch_epoch = watch_epoch + $4::int,
                deleted_at = case when $5 then now() end
            from changed where profile_id = changed.id and d.id = $2 and deleted_at is null";
        let patch = &Json(match change {
            DestinationChange::Rules { new, .. } => {
                // Release 0.1.0 cannot read this rule even as null, so null has the statement take it away.
                let mut patch = json!(new);
                patch["closeBeyondStop"] = json!(new.close_beyond_stop);
                patch
            }
            DestinationChange::Symbols(rules) => {
                json!({"symbolMap": rules.symbol_map, "symbolMultipliers": rules.symbol_multipliers})
            }
            DestinationChange::ResetGuards | DestinationChange::Delete => json!({}),
        });
        let resets = matches!(change, DestinationChange::ResetGuards);
        let deletes = matches!(change, DestinationChange::Delete);
        let write = |session: Session| async move {
            session.execute("select from copy_profiles where id = $1 for no key update", &[&profile]).await?;
            let Some((Json::<Value>(stored), locked_until)) = session.first(read, &[&id]).await? else {
                return Ok(Ok(()));
            };
            if let Some(until) = locked_until {
                return Ok(Err(ChangeRefusal::LockedUntil(until)));
            }
            if let DestinationChange::Rules { new, expected: Some(expected) } = change
                && Rules::deserialize(stored).is_ok_and(|stored| stored != *expected && stored != *new)
            {
                return Ok(Err(ChangeRefusal::ChangedMeanwhile));
            }
            session.execute(sql, &[&profile, &id, patch, &resets, &deletes]).await.map(|_| Ok(()))
        };
        self.db.transaction(write).await
    }

    /// Pauses, flattens or starts one destination. Whatever the source opens before a start predates it.
    pub async fn set_destination_mode(
        &self,
        profile: ProfileId,
        id: DestinationId,
        mode: Mode,
    ) -> Result<()> {
        let sql = "
            with profile as (
                update copy_profiles set revision = revision + 1 where id = $1 returning id, user_id, name
            ), changed as (
                update copy_destinations d set state = $3, since = case when $3 = 'running' then now() else since end
                from profile where profile_id = profile.id and d.id = $2 and d.state <> $3
                returning account_id
            )
            insert into events (kind, message, user_id, profile_id)
            select 'copy.changed', format('Profile %s: account %s was set to %s', name, number, $3),
                   profile.user_id, profile.id
            from profile, changed join broker_accounts a on a.id = account_id";
        self.db.execute(sql, &[&profile, &id, &mode]).await.map(drop)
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
