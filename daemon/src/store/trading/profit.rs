//! Sums and lists of the stored deals.

use std::time::Duration;

use cfleet_api_types::{BrokerAccountId, ClosedTrade, Page};
use cfleet_copy_engine::{BalanceVersion, Time};
use cfleet_types::InstanceId;
use postgres_types::Json;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::{ATTRIBUTION, IS_OF_RUN};
use crate::decide::profit::Realized;
use crate::store::database::{Interval, json, sql};
use crate::store::{PageCursor, Result, Store};

const CLOSING_DEALS: &str = include_str!("../sql/trading/closing_deals.sql");

/// Which deals of one account to sum up.
#[derive(Debug, Serialize)]
pub struct DayWindows {
    pub account: BrokerAccountId,
    /// The start of each window, in order. The last one has no end.
    pub starts: Vec<Time>,
    /// Later changes of the balance are left out, so that the sums agree with the funds that have this version.
    pub up_to: Option<BalanceVersion>,
}

/// The realized profit of one bot on one account.
#[derive(Deserialize)]
pub struct BotSums {
    pub account: BrokerAccountId,
    /// The bot's name in lower case.
    pub bot: String,
    pub today: Decimal,
    /// The profit of each step of time in which it closed a trade, oldest first.
    pub steps: Vec<Decimal>,
}

impl Store {
    /// Sums up the closing deals of each bot on these accounts, each of which comes with the start of its present day.
    /// The steps cover that day, or `trend_length` if that is longer.
    pub async fn sums_by_bot(
        &self,
        days: &[(BrokerAccountId, Time)],
        trend_length: Duration,
    ) -> Result<Vec<BotSums>> {
        let sums = sql!(
            file "../sql/trading/sum_by_bot.sql" with [CLOSING_DEALS],
            days = Json(days), trend_length = Interval(trend_length),
        )
        .column(&self.db)
        .await?;
        Ok(sums.into_iter().map(|Json(sum)| sum).collect())
    }

    /// Sums up closing deals by account, window, owner and symbol.
    pub async fn realized(&self, windows: &[DayWindows]) -> Result<Vec<Realized>> {
        let sums = sql!(file "../sql/trading/sum_deals.sql" with [ATTRIBUTION, CLOSING_DEALS], windows = Json(windows))
            .column(&self.db)
            .await?;
        Ok(sums.into_iter().map(|Json(sum)| sum).collect())
    }

    /// Lists an account's closing deals, or only those of one run, newest first.
    pub async fn closed_trades(
        &self,
        account: BrokerAccountId,
        run: Option<InstanceId>,
        cursor: PageCursor,
    ) -> Result<Page<ClosedTrade>> {
        let rows = sql!(
            file "../sql/trading/list_trades.sql" with [ATTRIBUTION, IS_OF_RUN],
            account,
            run,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page_with(rows, |row| json(row, "trade"))
    }
}
