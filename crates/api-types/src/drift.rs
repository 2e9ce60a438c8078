//! A run's live trades beside those of its backtest.

use cfleet_copy_engine::Side;
use cfleet_ctrader_cli::{CommissionType, DataMode};
use cfleet_types::{HumanDuration, InstanceId, keyword};
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{RevisionNumber, State};

/// A request to backtest each of a run's revisions over the time in which it was live.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewDrift {
    /// The market data of the backtests. The default is `ticks`.
    pub data_mode: Option<DataMode>,
    /// Their commission.
    pub commission: Option<Decimal>,
    /// What the commission is charged on.
    pub commission_type: Option<CommissionType>,
}

/// How trades are matched.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DriftQuery {
    /// How far apart the entries of two matching trades may be. The default is 2m.
    pub within: Option<HumanDuration>,
}

/// A run beside its latest backtests. Until all of those have completed, it has no trades.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drift {
    /// One backtest for each revision that has traded, oldest first.
    pub backtests: Vec<DriftBacktest>,
    /// The currency of all amounts.
    pub currency: String,
    /// The trades of both, in the order of their entries.
    pub trades: Vec<ComparedTrade>,
    /// The sum of the live trades' profits after each of them has closed.
    pub live_curve: Vec<ProfitPoint>,
    /// The same for the backtests.
    pub backtest_curve: Vec<ProfitPoint>,
    /// A sentence for each thing that limits the comparison.
    pub warnings: Vec<String>,
}

impl Drift {
    /// Counts the trades with this outcome.
    pub fn count(&self, outcome: Comparison) -> usize {
        self.trades.iter().filter(|trade| trade.outcome == outcome).count()
    }

    /// Returns the mean slippage of the entries and of the exits, in pips, where there are any.
    pub fn mean_slippage(&self) -> [Option<Decimal>; 2] {
        let mean = |of: fn(&ComparedTrade) -> Option<Decimal>| {
            let all = Vec::from_iter(self.trades.iter().filter_map(of));
            let sum = all.iter().fold(Decimal::ZERO, |sum, pips| sum.saturating_add(*pips));
            Some(sum.checked_div(all.len().into())?.round_dp(2).normalize())
        };
        [mean(|trade| trade.entry_slippage_pips), mean(|trade| trade.exit_slippage_pips)]
    }
}

/// The backtest of one revision.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DriftBacktest {
    /// The backtest's id.
    pub id: InstanceId,
    /// The revision that it tests.
    pub revision: RevisionNumber,
    /// The start of the time that it covers.
    pub starts_at: DateTime<Utc>,
    /// The end of that time.
    pub ends_at: DateTime<Utc>,
    /// Its state.
    pub state: State,
    /// Why it has failed, if it has.
    pub failure_reason: Option<String>,
}

/// One point of a curve of profit.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ProfitPoint {
    /// Its time.
    pub at: DateTime<Utc>,
    /// The profit from the start of the curve until then.
    pub profit: Decimal,
}

keyword! {
    /// Where a trade was made.
    Comparison {
        /// Both the run and the backtest made it.
        Matched = "matched",
        /// Only the backtest made it.
        Missed = "missed",
        /// Only the backtest made it, at a time when the run was not running.
        MissedWhileDown = "missedWhileDown",
        /// Only the run made it.
        Extra = "extra",
    }
}

impl Comparison {
    /// Describes it for a table.
    pub fn in_words(self) -> &'static str {
        if self == Self::MissedWhileDown { "missed while down" } else { self.as_str() }
    }
}

/// A trade of the run, of its backtest, or of both.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComparedTrade {
    /// It is `matched` if both made it, and `extra` if only the run did. Otherwise it is `missed`, or
    /// `missedWhileDown` if the run was not running then.
    pub outcome: Comparison,
    /// The trade as the run made it.
    pub live: Option<DriftTrade>,
    /// The trade as the backtest made it.
    pub backtest: Option<DriftTrade>,
    /// How much worse the live entry was, in pips. Below zero, it was better.
    pub entry_slippage_pips: Option<Decimal>,
    /// How much worse the live exit was, in pips.
    pub exit_slippage_pips: Option<Decimal>,
}

impl ComparedTrade {
    /// Returns the live trade, or else that of the backtest.
    pub fn either(&self) -> Option<&DriftTrade> {
        self.live.as_ref().or(self.backtest.as_ref())
    }
}

/// One side of a [`ComparedTrade`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DriftTrade {
    /// Its symbol.
    pub symbol: String,
    /// Whether it was long or short.
    pub side: Side,
    /// Its size in lots, if that is known.
    pub lots: Option<Decimal>,
    /// When it was opened.
    pub opened_at: DateTime<Utc>,
    /// The price of its entry.
    pub entry_price: Option<Decimal>,
    /// When it was closed. It is absent if it was still open when the backtests end.
    pub closed_at: Option<DateTime<Utc>>,
    /// The price of its exit.
    pub close_price: Option<Decimal>,
    /// Its profit after costs, once it is closed.
    pub profit: Option<Decimal>,
}
