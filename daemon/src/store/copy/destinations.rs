//! A profile's destinations, and their settings.
//!
//! A path is a pair of a source account and a destination account. Each change that a host must act on raises the
//! profile's revision, so the host's next journal write is refused until it has read the change.

use std::time::Duration;

use cfleet_api_types::{BrokerAccountId, Profile, ProfileId};
use cfleet_copy_engine::paths::{self, PathError};
use cfleet_copy_engine::{DestinationId, GuardState, Mode, Rules};
use chrono::{DateTime, Utc};
use postgres_types::Json;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::store::database::{Interval, Session, sql};
use crate::store::{Lock, Result, Store};

/// A change to a destination, of the sort that a settings lock forbids.
#[derive(Clone, Copy)]
pub enum DestinationChange<'a> {
    /// Replaces the rules. If `expected` is given, the change is made only if the stored rules are still those.
    Rules {
        new: &'a Rules,
        expected: Option<&'a Rules>,
    },
    /// Replaces only the symbol map and the multipliers, so that no other edit is undone.
    Symbols(&'a Rules),
    ResetGuards,
    Delete,
}

impl DestinationChange<'_> {
    /// Returns the JSON fields that replace those of the stored rules.
    fn rules_patch(self) -> Value {
        match self {
            Self::Rules { new, .. } => {
                // This rule is left out of the JSON when it is not set. An explicit null has the statement remove it.
                let mut patch = json!(new);
                patch["closeBeyondStop"] = json!(new.close_beyond_stop);
                patch
            }
            Self::Symbols(rules) => {
                json!({"symbolMap": rules.symbol_map, "symbolMultipliers": rules.symbol_multipliers})
            }
            Self::ResetGuards | Self::Delete => json!({}),
        }
    }

    /// Whether someone else has changed the rules since the caller read them.
    fn conflicts_with(self, stored_rules: Value) -> bool {
        let Self::Rules { new, expected: Some(expected) } = self else { return false };
        // A retry finds the new rules, which its earlier try has stored.
        Rules::deserialize(stored_rules).is_ok_and(|stored| stored != *expected && stored != *new)
    }
}

/// Why a [`DestinationChange`] was not made.
pub enum ChangeRefusal {
    /// The destination's settings are locked until this time.
    LockedUntil(DateTime<Utc>),
    /// The stored rules are not the ones that the change expected.
    ChangedMeanwhile,
}

/// The guard state of the latest destination on the path from the source of the profile `changed` to `@account`.
const INHERITED_GUARD_STATE: &str = "
    coalesce((
        select watch from copy_destinations d join copy_profiles p on p.id = profile_id
        where account_id = @account and p.source_id = changed.source_id order by d.seq desc limit 1), '{}')";

impl Store {
    /// Returns the guard state that a new destination would inherit from a deleted one on the same path.
    pub async fn inherited_guard_state(
        &self,
        profile: &Profile,
        account: BrokerAccountId,
    ) -> Result<GuardState> {
        let Json(guard_state) = sql!(
            "select {INHERITED_GUARD_STATE} from copy_profiles changed where id = @profile and source_id = @source"
                with [INHERITED_GUARD_STATE],
            profile = profile.id,
            source = profile.source.id,
            account,
        )
        .value(&self.db)
        .await?;
        Ok(guard_state)
    }

    /// Adds a destination, unless [`paths::check`] rejects the new path.
    ///
    /// It inherits the unfinished trades of a deleted destination on the same path, so that nothing is ordered for them
    /// again. It also inherits that one's guard state, so that deleting and adding it does not end a lock-out.
    pub async fn add_destination(
        &self,
        profile: &Profile,
        id: DestinationId,
        account: BrokerAccountId,
        rules: &Rules,
    ) -> Result<std::result::Result<(), PathError>> {
        let add = |session: Session| async move {
            Lock::CopyPaths.take(&session).await?;
            // The destination itself is left out, since an earlier try may have added it.
            let other_paths = sql!(
                "select source_id, account_id from copy_destinations d join copy_profiles p on p.id = profile_id
                 where deleted_at is null and d.id <> @id
                   and user_id = (select user_id from copy_profiles where id = @profile)",
                id,
                profile = profile.id,
            )
            .all(&session)
            .await?;
            if let Err(rejection) = paths::check(&other_paths, profile.source.id, account) {
                return Ok(Err(rejection));
            }
            sql!(
                file "../sql/copy_destinations/add.sql" with [INHERITED_GUARD_STATE],
                id,
                profile = profile.id,
                account,
                rules = Json(rules),
            )
            .execute(&session)
            .await?;
            Ok(Ok(()))
        };
        self.db.transaction(add).await
    }

    /// Makes the change, unless the settings are locked or the rules are not those that it expects.
    pub async fn change_destination(
        &self,
        profile: ProfileId,
        id: DestinationId,
        change: DestinationChange<'_>,
    ) -> Result<std::result::Result<(), ChangeRefusal>> {
        let write = |session: Session| async move {
            // The profile's row lock keeps other changes, and a new settings lock, from coming between read and write.
            sql!("select from copy_profiles where id = @profile for no key update", profile)
                .execute(&session)
                .await?;
            let stored = sql!(
                "select rules, case when settings_locked_until > now() then settings_locked_until end
                 from copy_destinations where id = @id",
                id,
            )
            .first(&session)
            .await?;
            let Some((Json(stored_rules), locked_until)) = stored else { return Ok(Ok(())) };
            if let Some(until) = locked_until {
                return Ok(Err(ChangeRefusal::LockedUntil(until)));
            }
            if change.conflicts_with(stored_rules) {
                return Ok(Err(ChangeRefusal::ChangedMeanwhile));
            }
            sql!(
                file "../sql/copy_destinations/change.sql",
                profile,
                id,
                rules_patch = Json(change.rules_patch()),
                resets_guards = matches!(change, DestinationChange::ResetGuards),
                deletes = matches!(change, DestinationChange::Delete),
            )
            .execute(&session)
            .await?;
            Ok(Ok(()))
        };
        self.db.transaction(write).await
    }

    /// Pauses, flattens or starts one destination. Whatever the source has opened before a start predates it.
    pub async fn set_destination_mode(
        &self,
        profile: ProfileId,
        id: DestinationId,
        mode: Mode,
    ) -> Result<()> {
        sql!(file "../sql/copy_destinations/set_mode.sql", profile, id, mode).execute(&self.db).await
    }

    /// Forbids every [`DestinationChange`] for at least `duration`.
    pub async fn lock_settings(
        &self,
        profile: ProfileId,
        id: DestinationId,
        duration: Duration,
    ) -> Result<()> {
        sql!(file "../sql/copy_destinations/lock_settings.sql", profile, id, duration = Interval(duration))
            .execute(&self.db)
            .await
    }
}
