//! What members are ranked by.

use cfleet_ctrader_cli::Summary;
use cfleet_types::keyword;
use rust_decimal::prelude::ToPrimitive;
use rust_decimal::{Decimal, RoundingStrategy};

keyword! {
    /// A figure of a backtest that members can be ranked and filtered by.
    Metric as "Figure" {
        /// The profit after costs, in the deposit currency.
        NetProfit = "net-profit",
        /// The net profit as a percentage of the starting capital.
        Roi = "roi",
        /// The deepest fall of equity, in percent.
        Drawdown = "drawdown",
        /// The gains of the winning trades divided by the losses of the losing ones.
        ProfitFactor = "profit-factor",
        /// The number of trades.
        Trades = "trades",
        /// The annual Sharpe ratio of the daily returns.
        Sharpe = "sharpe",
        /// The annual Sortino ratio of the daily returns.
        Sortino = "sortino",
        /// The return on the starting capital divided by the drawdown.
        ReturnOverDrawdown = "return-over-drawdown",
        /// The fitness that cTrader gives the backtest.
        Fitness = "fitness",
    }
}

impl Metric {
    /// Returns this metric of a backtest, or `None` if its report does not give it.
    pub fn of(self, summary: &Summary) -> Option<Decimal> {
        match self {
            Self::NetProfit => Some(summary.net_profit),
            Self::Roi => summary.roi_percent,
            Self::Drawdown => summary.max_equity_drawdown_percent,
            Self::ProfitFactor => summary.profit_factor,
            Self::Trades => summary.trades.map(Decimal::from),
            Self::Sharpe => summary.sharpe,
            Self::Sortino => summary.sortino,
            Self::ReturnOverDrawdown => {
                let ratio = summary.roi_percent?.checked_div(summary.max_equity_drawdown_percent?)?;
                Some(ratio.round_dp_with_strategy(8, RoundingStrategy::MidpointAwayFromZero).normalize())
            }
            Self::Fitness => summary.fitness,
        }
    }

    /// Formats a value for people: a count as it is, and anything else to two decimals, with `%` where that applies.
    pub fn show(self, value: Decimal) -> String {
        let rounded = value.round_dp_with_strategy(2, RoundingStrategy::MidpointAwayFromZero);
        match self {
            Self::Trades => value.to_string(),
            Self::Roi | Self::Drawdown => format!("{rounded:.2}%"),
            _ => format!("{rounded:.2}"),
        }
    }

    /// Whether a ranking by this metric starts with the lowest value.
    pub fn is_less_better(self) -> bool {
        self == Self::Drawdown
    }

    /// Returns a value with its sign turned so that more is better.
    pub fn merit(self, value: Decimal) -> f64 {
        (if self.is_less_better() { -value } else { value }).to_f64().unwrap_or(0.0)
    }

    /// Whether release 0.1.0 can read this value.
    pub fn is_in_first_release(self) -> bool {
        self <= Self::Trades
    }

    /// Returns the metrics that a table has room for: the usual ones, and this one.
    pub fn with_usual(self) -> impl Iterator<Item = Self> + Clone {
        Self::ALL.iter().copied().filter(move |metric| *metric <= Self::Sharpe || *metric == self)
    }
}
