//! Profit by bot, account, symbol or day.

use std::fmt;
use std::str::FromStr;

use cfleet_ctrader_cli::Moment;
use cfleet_types::{HumanDuration, InstanceId, Invalid, Name, json_as_text, keyword};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::ProfileId;

keyword! {
    /// What the rows of a profit report stand for.
    Breakdown {
        /// Each bot and each copy profile has a row, and so has what is unattributed.
        Bot = "bot",
        /// Each account has a row.
        Account = "account",
        /// Each symbol has a row.
        Symbol = "symbol",
        /// Each day has a row.
        Day = "day",
    }
}

/// The start of a stretch of time that lasts until now.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Since {
    /// The start of an account's day of this date, or a minute in UTC.
    Moment(Moment),
    /// So long ago.
    Ago(HumanDuration),
}

impl FromStr for Since {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse().map(Self::Ago).or_else(|_| {
            text.parse()
                .map(Self::Moment)
                .map_err(|error: Invalid| Invalid(format!("{error}; a duration such as 7d works too")))
        })
    }
}

impl fmt::Display for Since {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Moment(moment) => moment.fmt(f),
            Self::Ago(duration) => duration.fmt(f),
        }
    }
}

json_as_text!(Since, |schema| schema
    .description(Some("A date such as 2025-01-31, or a duration such as 7d.")));

/// Which profit to report.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
pub struct ProfitQuery {
    /// Whether there is a row for each `bot`, which is the default, `account`, `symbol` or `day`.
    pub by: Option<Breakdown>,
    /// From when closing deals count. The default is the start of each account's present day.
    pub since: Option<Since>,
    /// The number or id of one linked account. The default is all watched accounts.
    pub account: Option<Name>,
}

/// How far back an equity history goes.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    /// The time that it covers, until now. The default is 7 days.
    pub last: Option<HumanDuration>,
}

/// Profit, broken down. Different currencies, and live and demo accounts, never share a row.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ProfitReport {
    /// The rows, with live accounts first, and then by currency and name.
    pub rows: Vec<ProfitRow>,
    /// A sentence for each account whose figures are stale, or whose deals do not go back far enough.
    pub warnings: Vec<String>,
}

/// One row of a [`ProfitReport`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProfitRow {
    /// The bot, account, symbol or date. By bot, it can also be `(copy NAME)` or `(unattributed)`.
    pub name: String,
    /// By bot, the id of one of the runs of this name.
    pub run_id: Option<InstanceId>,
    /// By bot, the id of the copy profile.
    pub profile_id: Option<ProfileId>,
    /// The currency of its amounts.
    pub currency: String,
    /// Whether it is real money.
    pub is_live: bool,
    /// The profit of the closing deals, after their costs.
    pub realized: Decimal,
    /// The swap, commission and conversion fee that `realized` includes. A cost is negative.
    pub costs: Decimal,
    /// The net profit of the open positions. By day, it is in the row of the present day.
    pub floating: Decimal,
    /// How many closing deals there were.
    pub trades: u64,
    /// How many of them made a profit.
    pub wins: u64,
    /// How many positions are open.
    pub open_positions: u64,
}
