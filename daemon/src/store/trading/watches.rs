//! The watches on accounts: what users set, and what their hosts read and write.
//!
//! Each change that a host must act on raises the row's revision.

use std::time::Duration;

use cfleet_api_types::{BrokerAccount, BrokerAccountId, EventKind, FlatteningId, WatchSettings};
use cfleet_copy_engine::{Alarm, Guard, GuardState, Guards, Time};
use postgres_types::Json;
use serde::Deserialize;
use uuid::Uuid;

use super::events::add_event;
use super::flattenings::{FlatteningOrder, NewFlattening, insert_flattening};
use super::token::WatchToken;
use super::{MATCHES_TOKEN, WHY_UNHOSTED};
use crate::store::copy::ACCOUNT;
use crate::store::database::{Interval, Session, sql};
use crate::store::{Result, Store};

/// The assignments that make the guards of a row of `watched_accounts` start afresh.
const RESET_GUARDS: &str =
    "guard_state = '{}', guard_epoch = guard_epoch + 1, locked_until = null, revision = revision + 1";

/// An account's settings and orders, as its host needs them.
#[derive(Clone, PartialEq, Deserialize)]
pub struct WatchAssignment {
    pub revision: i64,
    pub account: BrokerAccount,
    pub is_watched: bool,
    pub is_held: bool,
    pub guards: Guards,
    pub guard_state: GuardState,
    pub guard_epoch: i32,
    pub guards_reset_at: Option<Time>,
    /// The days that ended before this need no summary. It is absent if the user wants none.
    pub summarized_until: Option<Time>,
    /// The flattenings that are to be carried out now. One of the whole account comes first.
    pub flattenings: Vec<FlatteningOrder>,
}

impl Store {
    /// Watches the account with these settings. What its guards remember stays.
    pub async fn watch_account(&self, account: BrokerAccountId, settings: &WatchSettings) -> Result<()> {
        let WatchSettings { guards, daily_summary } = settings;
        sql!(
            file "../sql/trading/watch.sql",
            account,
            guards = Json(guards),
            has_limits = guards.has_limits(),
            daily_summary,
        )
        .execute(&self.db)
        .await
    }

    /// Ends the watch and forgets its guards, and returns true. It does neither while the account is locked out.
    pub async fn unwatch_account(&self, account: BrokerAccountId) -> Result<bool> {
        let ended = sql!(
            "update watched_accounts
             set state = {ProfileMode::Stopped}, guards = '{}', has_limits = false, summarized_until = null,
                 is_reported_unguarded = false, {RESET_GUARDS}
             where id = @account and coalesce(locked_until <= now(), true)" with [RESET_GUARDS],
            account,
        );
        Ok(ended.count_changes(&self.db).await? > 0)
    }

    /// Lifts the account's lock-outs, and has its guards measure from the present funds.
    pub async fn reset_account_guards(&self, account: BrokerAccountId) -> Result<()> {
        sql!(
            "update watched_accounts set {RESET_GUARDS}, guards_reset_at = now()
             where id = @account" with [RESET_GUARDS],
            account,
        )
        .execute(&self.db)
        .await
    }

    /// Issues a token that makes those of all earlier hosts stale. Returns `None` if `holder` does not own the lease.
    pub async fn begin_watching(&self, holder: Uuid, account: BrokerAccountId) -> Result<Option<WatchToken>> {
        let generation = sql!(
            "update watched_accounts set generation = generation + 1 where id = @account and holder = @holder
             returning generation",
            account,
            holder,
        )
        .optional_value(&self.db)
        .await?;
        Ok(generation.map(|generation| WatchToken { account, holder, generation }))
    }

    /// Returns the account's settings, or `None` if the token is stale.
    pub async fn watch_assignment(&self, token: WatchToken) -> Result<Option<WatchAssignment>> {
        let WatchToken { account, holder, generation } = token;
        let found = sql!(
            file "../sql/trading/read_assignment.sql" with [ACCOUNT, MATCHES_TOKEN],
            account,
            holder,
            generation,
        )
        .prepared()
        .optional_value(&self.db)
        .await?;
        Ok(found.map(|Json(assignment)| assignment))
    }

    /// Records that the guards can judge the account or, given a problem, why they cannot.
    pub async fn record_guarding(&self, token: WatchToken, problem: Option<&str>) -> Result<()> {
        let WatchToken { account, holder, generation } = token;
        sql!(
            "update watched_accounts w
             set guard_problem = @problem, hosting_problem = null,
                 judged_at = case when @problem is null then now() else judged_at end
             where {MATCHES_TOKEN}" with [MATCHES_TOKEN],
            account,
            holder,
            generation,
            problem,
        )
        .prepared()
        .execute(&self.db)
        .await
    }

    /// Stores the guards' state with their alarms, and a flattening if one of those is a lock-out. It does nothing if
    /// the token is stale, or if the guards have been reset since `epoch`.
    pub async fn write_guard_state(
        &self,
        token: WatchToken,
        epoch: i32,
        state: &GuardState,
        alarms: &[Alarm],
    ) -> Result<()> {
        let WatchToken { account, holder, generation } = token;
        let longest = state.lock_outs.iter().map(|lock_out| lock_out.until.unwrap_or(Time::MAX_UTC)).max();
        let locked_until =
            &longest.map(|until| if until == Time::MAX_UTC { "infinity".into() } else { until.to_rfc3339() });
        let write = |session: Session| async move {
            let changed = sql!(
                "update watched_accounts w set guard_state = @state, locked_until = @locked_until::timestamptz
                 -- A second try finds the state of the first, and so raises no alarm again.
                 where {MATCHES_TOKEN} and guard_epoch = @epoch and guard_state <> @state" with [MATCHES_TOKEN],
                account,
                holder,
                generation,
                epoch,
                state = Json(state),
                locked_until,
            );
            if changed.count_changes(&session).await? == 0 {
                return Ok(());
            }
            for Alarm { lock_out, message } in alarms {
                let Some(lock_out) = lock_out else {
                    add_event(&session, account, EventKind::AccountWarning, message).await?;
                    continue;
                };
                add_event(
                    &session,
                    account,
                    EventKind::AccountLockedOut,
                    &format!("{message}. It is being flattened"),
                )
                .await?;
                let flattening = NewFlattening {
                    id: FlatteningId::random(),
                    account,
                    run: None,
                    reason: format!("A guard has locked the account out: {}", lock_out.reason),
                    is_by_guard: true,
                    spares_from: lock_out.until.filter(|_| lock_out.guard == Guard::FlatDuring),
                };
                insert_flattening(&session, &flattening).await?;
            }
            Ok(())
        };
        self.db.transaction(write).await
    }

    /// Notifies of the day that ended at `day_end`, unless that has been done.
    pub async fn report_day(&self, account: BrokerAccountId, day_end: Time, summary: &str) -> Result<()> {
        let report = |session: Session| async move {
            let claimed = sql!(
                "update watched_accounts set summarized_until = @day_end
                 where id = @account and summarized_until < @day_end",
                account,
                day_end,
            );
            if claimed.count_changes(&session).await? > 0 {
                add_event(&session, account, EventKind::AccountSummary, summary).await?;
            }
            Ok(())
        };
        self.db.transaction(report).await
    }

    /// Notifies of the accounts whose guards have been unable to judge for `tolerance`, and of those that can again.
    pub async fn report_unguarded_accounts(&self, tolerance: Duration) -> Result<()> {
        let report = |session: Session| async move {
            let changes: Vec<(BrokerAccountId, Option<String>)> = sql!(
                file "../sql/trading/mark_unguarded.sql" with [WHY_UNHOSTED],
                tolerance = Interval(tolerance),
            )
            .prepared()
            .all(&session)
            .await?;
            for (account, problem) in changes {
                let (kind, message) = match problem {
                    Some(problem) => (
                        EventKind::AccountUnguarded,
                        format!("Its guards are blind, and protect nothing. {problem}"),
                    ),
                    None => (EventKind::AccountRecovered, "Its guards work again".into()),
                };
                add_event(&session, account, kind, &message).await?;
            }
            Ok(())
        };
        self.db.transaction(report).await
    }
}
