//! Flattenings: storing them, stopping what would open positions again, and recording how far they have come.

use std::time::Duration;

use cfleet_api_types::{BrokerAccountId, EventKind, Flattening, FlatteningId, FlatteningProgress, Page};
use cfleet_copy_engine::Time;
use cfleet_types::{InstanceId, UserId};
use postgres_types::Json;
use serde::Deserialize;

use super::events::add_event;
use super::token::WatchToken;
use super::{FLATTENING, MATCHES_TOKEN, RUN_LABEL, WHY_UNHOSTED, WHY_WAITING};
use crate::decide::flattening::Traders;
use crate::store::attempts::MAY_BE_ALIVE;
use crate::store::copy::ACCOUNT;
use crate::store::database::{Interval, Session, json, sql};
use crate::store::{PageCursor, Result, Store};

/// A flattening that is to be stored.
pub struct NewFlattening {
    pub id: FlatteningId,
    pub account: BrokerAccountId,
    /// The run whose positions alone are to be closed, with its name.
    pub run: Option<(InstanceId, String)>,
    pub reason: String,
    pub is_by_guard: bool,
    /// A scheduled run whose next window opens no earlier than this is not stopped.
    pub spares_from: Option<Time>,
}

/// A flattening as its host needs it.
#[derive(Clone, PartialEq, Deserialize)]
pub struct FlatteningOrder {
    pub id: FlatteningId,
    pub run_id: Option<InstanceId>,
    pub run_name: Option<String>,
    pub asked_at: Time,
}

/// Stores the flattening, or renews the unfinished one of the same account and run. Returns the id of whichever it is,
/// and whether that is new.
pub(super) async fn insert_flattening(
    session: &Session,
    new: &NewFlattening,
) -> Result<(FlatteningId, bool)> {
    let NewFlattening { id, account, run, reason, is_by_guard, spares_from } = new;
    // The account's row is locked first, as in every other transaction that changes both.
    sql!(
        "insert into watched_accounts as w (id) values (@account)
         on conflict (id) do update set revision = w.revision + 1",
        account,
    )
    .execute(session)
    .await?;
    let (run_id, run_name) = run.clone().unzip();
    sql!(
        file "../sql/trading/add_flattening.sql",
        id,
        account,
        run_id,
        run_name,
        reason,
        is_by_guard,
        spares_from,
    )
    .one(session)
    .await
}

impl Store {
    /// Stores a flattening that a person has asked for, and returns the id of the one that is now unfinished.
    pub async fn add_flattening(&self, new: &NewFlattening) -> Result<FlatteningId> {
        let add = |session: Session| async move {
            if sql!("select from flattenings where id = @id", id = new.id).exists(&session).await? {
                return Ok(new.id);
            }
            let (id, is_new) = insert_flattening(&session, new).await?;
            if is_new && new.run.is_none() {
                let message = format!("It is being flattened. {}", new.reason);
                add_event(&session, new.account, EventKind::AccountFlattening, &message).await?;
            }
            Ok(id)
        };
        let id = self.db.transaction(add).await?;
        self.signals.wake_copy();
        Ok(id)
    }

    /// Lists the user's flattenings, or only the one with the id `only`.
    pub async fn flattenings(
        &self,
        user: UserId,
        only: Option<FlatteningId>,
        cursor: PageCursor,
    ) -> Result<Page<Flattening>> {
        let rows = sql!(
            "select f.seq, {FLATTENING} as flattening
             from flattenings f join broker_accounts a on a.id = account_id join watched_accounts w on w.id = a.id
             where user_id = @user and (@only is null or f.id = @only) and f.seq < @before
             order by f.seq desc limit @limit" with [FLATTENING, ACCOUNT, WHY_WAITING, WHY_UNHOSTED],
            user,
            only,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page_with(rows, |row| json(row, "flattening"))
    }

    /// Ends a flattening that is unfinished, and notifies with `message`.
    pub async fn cancel_flattening(
        &self,
        account: BrokerAccountId,
        id: FlatteningId,
        message: &str,
    ) -> Result<()> {
        let cancel = |session: Session| async move {
            sql!("update watched_accounts set revision = revision + 1 where id = @account", account)
                .execute(&session)
                .await?;
            let cancelled = sql!(
                "update flattenings set state = {FlatteningState::Cancelled}, ended_at = now()
                 where id = @id and ended_at is null",
                id,
            );
            if cancelled.count_changes(&session).await? > 0 {
                add_event(&session, account, EventKind::AccountFlattening, message).await?;
            }
            Ok(())
        };
        self.db.transaction(cancel).await
    }

    /// Whether any flattening is unfinished, or any account is locked out.
    pub async fn is_any_account_closed_to_trading(&self) -> Result<bool> {
        sql!(
            "select exists (select from flattenings where ended_at is null)
                 or exists (select from watched_accounts where locked_until > now())"
        )
        .prepared()
        .value(&self.db)
        .await
    }

    /// Returns the runs that a flattening or a lock-out has yet to stop, each with whether a guard is the cause.
    pub async fn runs_to_stop(&self) -> Result<Vec<(InstanceId, bool)>> {
        sql!(file "../sql/trading/find_runs_to_stop.sql").all(&self.db).await
    }

    /// Flattens the profiles that copy from an account that is being flattened, and the destinations that copy to one.
    pub async fn flatten_copying(&self) -> Result<()> {
        sql!(file "../sql/trading/flatten_copying.sql").execute(&self.db).await
    }

    /// Returns what could still open positions under this flattening, or `None` if that is no longer due or the token
    /// is stale.
    pub async fn traders_under(&self, token: WatchToken, id: FlatteningId) -> Result<Option<Traders>> {
        let WatchToken { account, holder, generation } = token;
        let found = sql!(
            file "../sql/trading/read_traders.sql" with [MATCHES_TOKEN, MAY_BE_ALIVE, RUN_LABEL],
            account,
            holder,
            generation,
            id,
        )
        .optional_value(&self.db)
        .await?;
        Ok(found.map(|Json(traders)| traders))
    }

    /// Stores how far a flattening has come, unless the token is stale.
    pub async fn record_flattening_progress(
        &self,
        token: WatchToken,
        id: FlatteningId,
        progress: Option<&FlatteningProgress>,
        obstacle: Option<&str>,
    ) -> Result<()> {
        let WatchToken { account, holder, generation } = token;
        sql!(
            "update flattenings f set progress = coalesce(@progress, progress), obstacle = @obstacle
             from watched_accounts w where f.id = @id and ended_at is null and {MATCHES_TOKEN}" with [MATCHES_TOKEN],
            account,
            holder,
            generation,
            id,
            progress = progress.map(Json),
            obstacle,
        )
        .execute(&self.db)
        .await
    }

    /// Completes a flattening and notifies with `message`, unless the token is stale or it has been asked for anew.
    pub async fn complete_flattening(
        &self,
        token: WatchToken,
        order: &FlatteningOrder,
        message: &str,
    ) -> Result<()> {
        let WatchToken { account, holder, generation } = token;
        let FlatteningOrder { id, asked_at, .. } = order;
        let complete = |session: Session| async move {
            let completed = sql!(
                "with host as (update watched_accounts w set revision = revision + 1 where {MATCHES_TOKEN} returning 1)
                 update flattenings set state = {FlatteningState::Completed}, ended_at = now(), obstacle = null
                 from host where id = @id and asked_at = @asked_at and ended_at is null" with [MATCHES_TOKEN],
                account,
                holder,
                generation,
                id,
                asked_at,
            );
            if completed.count_changes(&session).await? > 0 {
                add_event(&session, account, EventKind::AccountFlat, message).await?;
            }
            Ok(())
        };
        self.db.transaction(complete).await
    }

    /// Notifies once of each flattening that is unfinished after `tolerance`.
    pub async fn report_delayed_flattenings(&self, tolerance: Duration) -> Result<()> {
        let report = |session: Session| async move {
            let delayed = sql!(
                file "../sql/trading/mark_delayed.sql" with [FLATTENING, ACCOUNT, WHY_WAITING, WHY_UNHOSTED],
                tolerance = Interval(tolerance),
            );
            for Json(flattening) in delayed.column::<Json<Flattening>>(&session).await? {
                let message = format!(
                    "The flattening of {} is unfinished, and goes on. {}",
                    flattening.subject(),
                    flattening.status_in_words()
                );
                add_event(&session, flattening.account.id, EventKind::AccountNotFlat, &message).await?;
            }
            Ok(())
        };
        self.db.transaction(report).await
    }
}
