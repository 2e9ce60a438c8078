//! What has been read from brokers: funds, positions, deals and the history of equity.

use std::time::Duration;

use cfleet_api_types::{AccountPosition, BrokerAccountId, EquitySample, ProfileId};
use cfleet_copy_engine::{Balance, BalanceVersion, DealId, OrderId, PositionId, Side, Time, TraderId};
use postgres_types::Json;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::decide::history::HistoryCursor;
use crate::store::database::{Interval, Session, sql};
use crate::store::{Result, Store};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// Each thinning of the equity history: the age at which it comes, and the stretch of time of which it leaves only the
/// lowest, the highest and the last sample.
const THINNINGS: [(Duration, Duration); 3] = [
    (DAY, MINUTE.saturating_mul(15)),
    (DAY.saturating_mul(14), HOUR.saturating_mul(4)),
    (DAY.saturating_mul(180), DAY),
];
/// A history is handed out in this many stretches, each with up to three samples.
const STRETCHES_SHOWN: i32 = 200;

/// What a reading of an account goes on from.
#[derive(Deserialize)]
pub struct FigureState {
    /// The time by Postgres's clock, which the reading is dated by.
    pub now: Time,
    pub read_at: Option<Time>,
    pub history: Option<HistoryCursor>,
    /// The open positions whose opening deal is stored, or is too old to be read.
    pub known_positions: Vec<PositionId>,
    /// The profiles that copy to the account or have done so, latest first, each with its name and its source.
    pub copying: Vec<(ProfileId, String, TraderId)>,
}

/// One reading of an account.
pub struct Reading {
    pub at: Time,
    pub funds: Balance,
    /// The open positions, and those of `deals`.
    pub positions: Vec<StoredPosition>,
    pub deals: Vec<StoredDeal>,
    pub history: HistoryCursor,
    /// Why the deals are incomplete.
    pub problem: Option<String>,
}

/// A row of `account_positions`, by the names of its columns.
#[derive(Debug, Serialize)]
pub struct StoredPosition {
    pub id: PositionId,
    pub symbol: String,
    pub side: Side,
    pub volume: Option<Decimal>,
    pub pip: Option<Decimal>,
    pub label: Option<String>,
    pub opened_at: Option<Time>,
    pub present: Option<AccountPosition>,
    /// The profile whose copy it is, and that profile's name.
    pub profile_id: Option<ProfileId>,
    pub owner: Option<String>,
}

/// A row of `account_deals`, by the names of its columns.
#[derive(Debug, Serialize)]
pub struct StoredDeal {
    pub id: DealId,
    pub order_id: OrderId,
    pub position_id: PositionId,
    pub side: Side,
    pub volume: Decimal,
    pub ordered_volume: Decimal,
    pub lots: Option<Decimal>,
    pub price: Option<Decimal>,
    pub at: Time,
    pub entry_price: Option<Decimal>,
    pub gross: Option<Decimal>,
    pub swap: Option<Decimal>,
    pub commission: Option<Decimal>,
    pub conversion_fee: Option<Decimal>,
    pub balance_version: Option<BalanceVersion>,
}

impl Store {
    pub async fn figure_state(&self, account: BrokerAccountId) -> Result<FigureState> {
        let Json(state) = sql!(file "../sql/trading/read_figure_state.sql", account).value(&self.db).await?;
        Ok(state)
    }

    /// Returns those of the positions that are not stored yet.
    pub async fn unknown_positions(
        &self,
        account: BrokerAccountId,
        ids: &[PositionId],
    ) -> Result<Vec<PositionId>> {
        sql!(
            "select id::bigint from jsonb_array_elements(@ids) id
             except select id from account_positions where account_id = @account and id in (
                 select id::bigint from jsonb_array_elements(@ids) id)",
            account,
            ids = Json(ids),
        )
        .column(&self.db)
        .await
    }

    /// Stores a reading. If a later one is stored already, only its deals and their positions are added.
    pub async fn record_reading(&self, account: BrokerAccountId, reading: &Reading) -> Result<()> {
        let Reading { at, funds, positions, deals, history, problem } = reading;
        let write = |session: Session| async move {
            // This also locks the account's row, so that readings are stored one after the other.
            let is_latest = sql!(
                file "../sql/trading/write_funds.sql",
                account,
                at,
                balance = funds.balance.to_string(),
                equity = funds.equity.to_string(),
                balance_version = funds.balance_version,
                history = Json(history),
                problem,
            )
            .count_changes(&session)
            .await?
                > 0;
            sql!(
                file "../sql/trading/write_positions.sql",
                account,
                is_latest,
                positions = Json(positions),
                deals = Json(deals),
            )
            .execute(&session)
            .await
        };
        self.db.transaction(write).await?;
        self.attribute_positions(account).await
    }

    /// Records why a reading that began at this time has failed, unless a later one has worked.
    pub async fn record_failed_reading(
        &self,
        account: BrokerAccountId,
        at: Time,
        problem: &str,
    ) -> Result<()> {
        sql!(
            "insert into account_figures as f (account_id, problem) select id, @problem from broker_accounts
             where id = @account
             on conflict (account_id) do update set problem = @problem where coalesce(f.read_at <= @at, true)",
            account,
            at,
            problem,
        )
        .execute(&self.db)
        .await
    }

    /// Returns a few hundred samples of the time that ends now, oldest first. They include every extreme.
    pub async fn equity_history(
        &self,
        account: BrokerAccountId,
        last: Duration,
    ) -> Result<Vec<EquitySample>> {
        let samples = sql!(
            file "../sql/trading/read_equity.sql",
            account,
            last = Interval(last),
            stretches = STRETCHES_SHOWN,
        )
        .column(&self.db)
        .await?;
        Ok(samples.into_iter().map(|Json(sample)| sample).collect())
    }

    /// Returns the last balance that was read before then or, without one, the first after.
    pub async fn balance_at(&self, account: BrokerAccountId, at: Time) -> Result<Option<Decimal>> {
        let balance = sql!(
            "select to_jsonb(balance::text) from equity_samples where account_id = @account
             order by at > @at, greatest(at - @at, @at - at) limit 1",
            account,
            at,
        )
        .optional_value(&self.db)
        .await?;
        Ok(balance.map(|Json(balance)| balance))
    }

    pub(in crate::store) async fn thin_equity_history(&self) -> Result<()> {
        for (done, (age, stretch)) in (0..).zip(THINNINGS) {
            let done: i32 = done;
            sql!(file "../sql/trading/thin_equity.sql", done, age = Interval(age), stretch = Interval(stretch))
                .execute(&self.db)
                .await?;
        }
        Ok(())
    }
}
