//! Linked accounts as a trader sees them: their money, their positions and their guards.

use std::time::Duration;

use cfleet_copy_engine::{DealId, DestinationId, Guards, Headroom, LockOut, PositionId, Side};
use cfleet_types::{HumanDuration, InstanceId, Name, keyword};
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{BrokerAccount, Flattening, ProfileId};

/// A linked account with its figures. Amounts are in its deposit currency.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TradingAccount {
    /// Which account it is.
    pub account: BrokerAccount,
    /// The money in the account, without open positions. It is absent until the broker has been read.
    pub balance: Option<Decimal>,
    /// The balance plus the net profit of the open positions. It is absent until the broker has been read.
    pub equity: Option<Decimal>,
    /// The present day's profit. It is absent until the broker has been read.
    pub today: Option<Today>,
    /// The open positions, oldest first.
    pub positions: Vec<AccountPosition>,
    /// When the broker was asked for these figures.
    pub read_at: Option<DateTime<Utc>>,
    /// How many whole seconds ago that was.
    pub age_seconds: Option<u64>,
    /// Why the figures are old or incomplete. It is absent if nothing is wrong.
    pub problem: Option<String>,
    /// The time from which its deals are stored.
    pub history_from: Option<DateTime<Utc>>,
    /// Its guards and their state. It is absent unless the account is watched.
    pub watch: Option<AccountWatch>,
    /// The flattenings of the account, and of its bots, that are unfinished.
    pub flattenings: Vec<Flattening>,
    /// The names of the unfinished runs that trade on it.
    pub bots: Vec<String>,
    /// The names of the profiles that copy to it.
    pub copied_by: Vec<Name>,
    /// The accounts that a profile which is not stopped copies it to.
    pub followers: Vec<String>,
}

impl TradingAccount {
    /// Says how old the figures are and why, if something is wrong with them.
    pub fn staleness(&self) -> Option<String> {
        let problem = self.problem.as_ref()?;
        Some(match self.age_seconds {
            Some(age) => {
                format!("The figures are {} old. {problem}", HumanDuration(Duration::from_secs(age)))
            }
            None => format!("There are no figures yet. {problem}"),
        })
    }

    /// Returns the lock-out that is in force, if any.
    pub fn lock_out(&self) -> Option<&LockOut> {
        self.watch.as_ref()?.lock_out.as_ref()
    }

    /// Says what flattening the account would do, for a confirmation.
    pub fn flattening_in_words(&self) -> String {
        let Self { account, bots, copied_by, followers, .. } = self;
        let mut text = format!(
            "This cancels all orders of the {} account {account}, and closes all its positions at market.",
            account.live_or_demo()
        );
        if !bots.is_empty() {
            text += &format!(" It stops {}.", bots.join(", "));
        }
        if !copied_by.is_empty() {
            let names = Vec::from_iter(copied_by.iter().map(Name::as_str));
            text += &format!(" It ends the copying to it by {}.", names.join(", "));
        }
        if !followers.is_empty() {
            text += &format!(
                " It is a source, so the copies on its followers are closed too: {}.",
                followers.join(", ")
            );
        }
        text
    }
}

/// The profit of one account's present day, which is UTC's unless its guards say otherwise.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Today {
    /// The profit of the day's closing deals, with swap, commission and conversion fee. Deposits do not count.
    pub realized: Decimal,
    /// The net profit of the open positions, since they were opened.
    pub floating: Decimal,
    /// When the day began.
    pub since: DateTime<Utc>,
}

impl Today {
    /// Returns the realized and the floating profit together.
    pub fn total(self) -> Decimal {
        self.realized.saturating_add(self.floating)
    }
}

keyword! {
    /// What shows that a position is a bot's or a copy.
    Evidence {
        /// A `Trade` line in the bot's log opens it.
        Log = "log",
        /// It has the label that the run declares.
        Label = "label",
        /// It has the label that cfleet gives a copy.
        CopyLabel = "copyLabel",
    }
}

/// The run or the copy profile that has opened a position.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attribution {
    /// The name of the run or the profile.
    pub name: String,
    /// The run's id, if it is a run.
    pub run_id: Option<InstanceId>,
    /// The profile's id, if it is a profile.
    pub profile_id: Option<ProfileId>,
    /// A `Trade` line in the run's `log`, the `label` that the run declares, or cfleet's own `copyLabel`.
    pub evidence: Evidence,
}

impl Attribution {
    /// Names the owner for a table, also if there is none.
    pub fn in_words(attribution: Option<&Self>) -> String {
        match attribution {
            Some(Self { name, run_id: Some(_), .. }) => name.clone(),
            Some(Self { name, .. }) => format!("(copy {name})"),
            None => "(unattributed)".into(),
        }
    }

    /// Whether it is this run, or an earlier one of the same name.
    pub fn is_of_run(&self, id: InstanceId, label: &str) -> bool {
        self.run_id.is_some_and(|run| run == id || self.name.to_lowercase() == label.to_lowercase())
    }
}

/// An open position of a linked account.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccountPosition {
    /// The broker's id for it.
    pub id: PositionId,
    /// The symbol, as the broker spells it.
    pub symbol: String,
    /// Whether it is long or short.
    pub side: Side,
    /// Its size, in units of the symbol.
    pub volume: Decimal,
    /// Its size in lots. It is absent if the broker no longer lists the symbol.
    pub lots: Option<Decimal>,
    /// The average price of its entries.
    pub price: Option<Decimal>,
    /// Its stop loss, if it has one.
    pub stop_loss: Option<Decimal>,
    /// Its take profit, if it has one.
    pub take_profit: Option<Decimal>,
    /// Its net profit. It is absent if the position closed while the account was being read.
    pub profit: Option<Decimal>,
    /// The label of its opening order.
    pub label: String,
    /// When it was opened.
    pub opened_at: DateTime<Utc>,
    /// Who has opened it. It is absent if nothing shows that.
    pub attribution: Option<Attribution>,
}

/// A deal that has closed all or a part of a position.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClosedTrade {
    /// The broker's id for the deal.
    pub id: DealId,
    /// The broker's id for the position.
    pub position_id: PositionId,
    /// The symbol, as the broker spells it.
    pub symbol: String,
    /// Whether the position was long or short.
    pub side: Side,
    /// The closed volume, in units of the symbol.
    pub volume: Decimal,
    /// The closed volume in lots. It is absent if the broker no longer lists the symbol.
    pub lots: Option<Decimal>,
    /// The size of the symbol's pip, if that is known.
    pub pip: Option<Decimal>,
    /// When the position was opened. It is absent if that was before the stored history.
    pub opened_at: Option<DateTime<Utc>>,
    /// The average price of the position's entries.
    pub entry_price: Option<Decimal>,
    /// When the deal filled.
    pub closed_at: DateTime<Utc>,
    /// The price at which it filled.
    pub close_price: Option<Decimal>,
    /// Its profit, with swap, commission and conversion fee.
    pub profit: Decimal,
    /// Who had opened the position. It is absent if nothing shows that.
    pub attribution: Option<Attribution>,
}

/// Which closed trades to list.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TradeFilter {
    /// Lists only the trades of this run, and of earlier runs of its name.
    pub run: Option<InstanceId>,
}

/// An account's funds at one moment.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct EquitySample {
    /// When they were read.
    pub at: DateTime<Utc>,
    /// The balance.
    pub balance: Decimal,
    /// The equity.
    pub equity: Decimal,
}

/// Which linked accounts to list, and how fresh their figures are to be.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct TradingAccountFilter {
    /// Also lists the linked accounts that are not watched.
    pub all: Option<bool>,
    /// Asks no broker, and gives the figures as they are stored.
    pub stored: Option<bool>,
}

/// A request to watch a linked account, or to replace the settings of its watch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WatchSettings {
    /// Its risk limits, and when its day starts. Reaching a limit flattens the account.
    #[serde(default)]
    pub guards: Guards,
    /// Whether a notification sums up each day.
    #[serde(default)]
    pub daily_summary: bool,
}

/// The watch on an account.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccountWatch {
    /// Its risk limits, and when its day starts.
    pub guards: Guards,
    /// Whether a notification sums up each day.
    pub daily_summary: bool,
    /// How far the equity is from each limit, with the nearest first.
    pub headroom: Vec<Headroom>,
    /// The lock-out that keeps its bots from starting. It is absent unless one is in force.
    pub lock_out: Option<LockOut>,
    /// The `copy.node_name` of the replica that watches it. It is absent while none does.
    pub host: Option<Name>,
    /// Why it is not being watched, or its guards cannot judge it. It is absent if all is well.
    pub wait_reason: Option<String>,
}

impl AccountWatch {
    /// Returns what its user has set.
    pub fn settings(&self) -> WatchSettings {
        WatchSettings { guards: self.guards.clone(), daily_summary: self.daily_summary }
    }
}

/// How one destination of a copy profile stands.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Follower {
    /// The destination's id.
    pub destination_id: DestinationId,
    /// Its account.
    pub account: BrokerAccount,
    /// Why its copies may differ from the source's positions. It is absent while it is in sync.
    pub out_of_sync: Option<String>,
    /// How many copies and pending orders it has. It is absent unless a host is connected to the account.
    pub open_copies: Option<usize>,
    /// The equity of the whole account. It is absent until the broker has been read.
    pub equity: Option<Decimal>,
    /// The profit of the whole account, in the day of the destination's guards.
    pub today: Option<Today>,
    /// How far the equity is from each limit of the destination and of the account's watch, with the nearest first.
    pub headroom: Vec<Headroom>,
    /// How old the figures are, and why. It is absent if they are fresh.
    pub staleness: Option<String>,
}
