//! What members are ranked and filtered by.

use std::fmt;
use std::str::FromStr;

use cfleet_ctrader_cli::Summary;
use cfleet_types::{Invalid, json_as_text, keyword};
use rust_decimal::{Decimal, RoundingStrategy};

const MAX_CONDITIONS: usize = 16;

keyword! {
    /// A figure of a backtest's report that members can be ranked and filtered by.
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
        }
    }

    /// Formats a value for people: a count as it is, and anything else to two decimals, with `%` where that applies.
    pub fn show(self, value: Decimal) -> String {
        let rounded = value.round_dp_with_strategy(2, RoundingStrategy::MidpointAwayFromZero);
        match self {
            Self::Trades => value.to_string(),
            Self::Roi | Self::Drawdown => format!("{rounded:.2}%"),
            Self::NetProfit | Self::ProfitFactor => format!("{rounded:.2}"),
        }
    }

    /// Whether a ranking by this metric starts with the lowest value.
    pub fn is_less_better(self) -> bool {
        self == Self::Drawdown
    }
}

keyword! {
    /// How a condition compares a metric with its bound. The parser tries the signs in this order, so `>=` must come
    /// before `>` and `=`.
    Comparison {
        /// The metric must be the bound or more.
        AtLeast = ">=",
        /// The metric must be the bound or less.
        AtMost = "<=",
        /// The metric must be more than the bound.
        Above = ">",
        /// The metric must be less than the bound.
        Below = "<",
        /// The metric must be exactly the bound.
        Equal = "=",
    }
}

/// One requirement of a filter, such as `trades>=30`. A member that lacks the metric does not meet it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Condition {
    /// The metric on the left of the sign.
    pub figure: Metric,
    /// The sign between the metric and the bound.
    pub comparison: Comparison,
    /// The number on the right of the sign, in the metric's unit.
    pub bound: Decimal,
}

/// Conditions that must all be met, as in `trades>=30,drawdown<20`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Filter(pub Vec<Condition>);

impl FromStr for Condition {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let malformed = || Invalid::value(text, "a condition such as trades>=30 or profit-factor>1.5");
        let split = Comparison::ALL.iter().find_map(|sign| Some((*sign, text.split_once(sign.as_str())?)));
        let (comparison, (figure, bound)) = split.ok_or_else(malformed)?;
        let bound = bound.trim().trim_end_matches('%').parse().map_err(|_| malformed())?;
        Ok(Self { figure: figure.parse()?, comparison, bound })
    }
}

impl FromStr for Filter {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let conditions = text.split(',').filter(|condition| !condition.trim().is_empty());
        if conditions.clone().count() > MAX_CONDITIONS {
            return Err(Invalid(format!("a filter has at most {MAX_CONDITIONS} conditions")));
        }
        conditions.map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions = self
            .0
            .iter()
            .map(|Condition { figure, comparison, bound }| format!("{figure}{comparison}{bound}"));
        f.write_str(&conditions.collect::<Vec<_>>().join(","))
    }
}

json_as_text!(Filter, |schema| {
    schema.description(Some("Conditions that must all be met, such as trades>=30,drawdown<20."))
});

#[test]
fn a_filter_is_read_as_people_type_it() {
    assert_eq!(
        " Trades >= 30, drawdown<20%,roi=-1.5".parse::<Filter>().unwrap().to_string(),
        "trades>=30,drawdown<20,roi=-1.5"
    );
    for bad in ["trades", "sharpe>1", "profit-factor>1,5", "trades=>3", "roi>1; drop table"] {
        assert!(bad.parse::<Filter>().is_err(), "{bad}");
    }
}
