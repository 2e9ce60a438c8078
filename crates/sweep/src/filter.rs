//! The conditions that a member must meet to be ranked.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use cfleet_ctrader_cli::{ParameterName, Summary};
use cfleet_types::{Invalid, did_you_mean, json_as_text, keyword};
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use crate::{MemberNumber, Metric, Plan, Point, Values};

const MAX_CONDITIONS: usize = 16;
/// This goes before the name of a parameter that would otherwise mean a metric, the symbol or the period.
const PARAMETER_PREFIX: &str = "param.";

keyword! {
    /// How a condition compares a value with its bound. The parser tries the signs in this order, so `>=` must come
    /// before `>` and `=`.
    Comparison {
        /// The value must be the bound or more.
        AtLeast = ">=",
        /// The value must be the bound or less.
        AtMost = "<=",
        /// The value must differ from the bound.
        Unequal = "!=",
        /// The value must be more than the bound.
        Above = ">",
        /// The value must be less than the bound.
        Below = "<",
        /// The value must be exactly the bound.
        Equal = "=",
    }
}

impl Comparison {
    fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::AtLeast => order.is_ge(),
            Self::AtMost => order.is_le(),
            Self::Unequal => order.is_ne(),
            Self::Above => order.is_gt(),
            Self::Below => order.is_lt(),
            Self::Equal => order.is_eq(),
        }
    }
}

/// A requirement on a member's result, such as `trades>=30`. A member that lacks the metric does not meet it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct MetricCondition {
    /// The metric on the left of the sign.
    pub metric: Metric,
    /// The sign between the metric and the bound.
    pub comparison: Comparison,
    /// The number on the right of the sign, in the metric's unit.
    pub bound: Decimal,
}

/// A requirement on a member's symbol, period or parameter, such as `symbol=EURUSD` or `Fast<20`.
#[derive(Debug, Clone, PartialEq)]
pub struct PointCondition {
    subject: Subject,
    comparison: Comparison,
    bound: String,
}

#[derive(Debug, Clone, PartialEq)]
enum Subject {
    Symbol,
    Period,
    Parameter(ParameterName),
}

/// One requirement of a filter.
#[derive(Debug, Clone, PartialEq)]
pub enum Condition {
    /// It concerns what came of a member.
    Metric(MetricCondition),
    /// It concerns what the member tried.
    Point(PointCondition),
}

/// Conditions that must all be met, as in `trades>=30,drawdown<20`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Filter(pub Vec<Condition>);

/// Compares two values as numbers if both are, and otherwise as texts in which letter case does not count.
fn compare(value: &str, bound: &str) -> Ordering {
    match (value.parse::<Decimal>(), bound.parse::<Decimal>()) {
        (Ok(value), Ok(bound)) => value.cmp(&bound),
        _ => value.to_lowercase().cmp(&bound.to_lowercase()),
    }
}

impl PointCondition {
    fn is_met_by(&self, point: &Point) -> bool {
        let value = match &self.subject {
            Subject::Symbol => Some(point.symbol.as_str()),
            Subject::Period => Some(point.period.as_str()),
            Subject::Parameter(wanted) => {
                point.values.iter().find(|(name, _)| name.is_same_as(wanted)).map(|(_, value)| value.as_str())
            }
        };
        value.is_some_and(|value| self.comparison.accepts(compare(value, &self.bound)))
    }

    /// Refuses a condition that must be a mistake, and would otherwise only seem to match nothing.
    fn check(&self, plan: &Plan) -> Result<(), String> {
        let Self { subject, comparison, bound } = self;
        let values = match subject {
            Subject::Symbol => plan.symbols.iter().map(ToString::to_string).collect(),
            Subject::Period => plan.periods.iter().map(ToString::to_string).collect(),
            Subject::Parameter(name) => {
                let axis = plan.axes.iter().find(|axis| axis.name.is_same_as(name)).ok_or_else(|| {
                    let metrics = Metric::ALL.iter().map(|metric| metric.as_str());
                    let known =
                        plan.axes.iter().map(|axis| axis.name.as_str()).chain(metrics).chain(["symbol"]);
                    format!(
                        "{name} is no metric, and the sweep does not vary it{}",
                        did_you_mean(name.as_str(), known)
                    )
                })?;
                Values::representative(&axis.values)
            }
        };
        let is_number = |text: &String| text.parse::<Decimal>().is_ok();
        let is_equality = matches!(comparison, Comparison::Equal | Comparison::Unequal);
        if values.iter().all(is_number) {
            is_number(bound)
                .then_some(())
                .ok_or_else(|| format!("{subject} is a number, and {bound:?} is not"))
        } else if is_equality && values.iter().any(|value| compare(value, bound).is_eq()) {
            Ok(())
        } else {
            Err(format!("{subject} takes = or != and one of {}", values.join(", ")))
        }
    }
}

impl Filter {
    /// Yields the conditions on results.
    pub fn on_metrics(&self) -> impl Iterator<Item = MetricCondition> {
        self.0.iter().filter_map(|condition| match condition {
            Condition::Metric(condition) => Some(*condition),
            Condition::Point(_) => None,
        })
    }

    fn on_points(&self) -> impl Iterator<Item = &PointCondition> {
        self.0.iter().filter_map(|condition| match condition {
            Condition::Point(condition) => Some(condition),
            Condition::Metric(_) => None,
        })
    }

    /// Whether a condition is about the symbol or the period.
    pub fn is_about_markets(&self) -> bool {
        self.on_points().any(|condition| matches!(condition.subject, Subject::Symbol | Subject::Period))
    }

    /// Refuses a condition on a symbol, a period or a parameter that does not fit the plan.
    pub fn check(&self, plan: &Plan) -> Result<(), Invalid> {
        self.on_points()
            .try_for_each(|condition| condition.check(plan))
            .map_err(|why| Invalid(format!("filter: {why}")))
    }

    /// Returns the candidates whose symbol, period and parameters pass, or `None` if no condition is about those.
    pub fn admitted(&self, plan: &Plan) -> Option<Vec<MemberNumber>> {
        self.on_points().next()?;
        let passes = |point: Point| self.on_points().all(|condition| condition.is_met_by(&point));
        Some(
            (1..=plan.candidates())
                .map(MemberNumber)
                .filter(|number| plan.point(*number).is_some_and(passes))
                .collect(),
        )
    }

    /// Returns how far a member is from passing, where each condition that it fails counts from 0.5 to 1.5. It is 0 for
    /// one that passes.
    pub fn shortfall(&self, point: &Point, summary: &Summary) -> f64 {
        let of = |condition: &Condition| match condition {
            Condition::Point(condition) if condition.is_met_by(point) => 0.0,
            Condition::Metric(MetricCondition { metric, comparison, bound })
                if let Some(value) = metric.of(summary) =>
            {
                if comparison.accepts(value.cmp(bound)) {
                    return 0.0;
                }
                let [value, bound] = [value, *bound].map(|number| number.to_f64().unwrap_or(0.0));
                0.5 + (value - bound).abs() / (1.0 + value.abs() + bound.abs())
            }
            _ => 1.5,
        };
        self.0.iter().map(of).sum()
    }

    /// Returns those of the conditions that release 0.1.0 can read.
    pub fn in_first_release(&self) -> Self {
        let is_known =
            |old: &MetricCondition| old.metric.is_in_first_release() && old.comparison != Comparison::Unequal;
        Self(self.on_metrics().filter(is_known).map(Condition::Metric).collect())
    }
}

impl FromStr for Subject {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.to_lowercase().as_str() {
            "symbol" => Ok(Self::Symbol),
            "period" => Ok(Self::Period),
            _ => text.strip_prefix(PARAMETER_PREFIX).unwrap_or(text).parse().map(Self::Parameter),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Symbol => f.write_str("symbol"),
            Self::Period => f.write_str("period"),
            Self::Parameter(name) => {
                let is_clear =
                    name.as_str().parse::<Metric>().is_err() && name.as_str().parse().as_ref() == Ok(self);
                write!(f, "{}{name}", if is_clear { "" } else { PARAMETER_PREFIX })
            }
        }
    }
}

impl FromStr for Condition {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let malformed =
            || Invalid::value(text, "a condition such as trades>=30, profit-factor>1.5 or symbol=EURUSD");
        let split = Comparison::ALL.iter().find_map(|sign| Some((*sign, text.split_once(sign.as_str())?)));
        let (comparison, (name, bound)) = split.ok_or_else(malformed)?;
        let bound = bound.trim();
        match (name.parse(), name.trim().parse()) {
            (Ok(metric), _) => {
                let bound = bound.trim_end_matches('%').parse().map_err(|_| malformed())?;
                Ok(Self::Metric(MetricCondition { metric, comparison, bound }))
            }
            (_, Ok(subject)) => Ok(Self::Point(PointCondition { subject, comparison, bound: bound.into() })),
            (Err(no_metric), _) => Err(no_metric),
        }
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
        let conditions = self.0.iter().map(|condition| match condition {
            Condition::Metric(MetricCondition { metric, comparison, bound }) => {
                format!("{metric}{comparison}{bound}")
            }
            Condition::Point(PointCondition { subject, comparison, bound }) => {
                format!("{subject}{comparison}{bound}")
            }
        });
        f.write_str(&conditions.collect::<Vec<_>>().join(","))
    }
}

json_as_text!(Filter, |schema| {
    schema.description(Some(
        "Conditions that must all be met, such as trades>=30,drawdown<20,symbol=EURUSD,Fast<20.",
    ))
});

#[test]
fn a_filter_is_read_as_people_type_it() {
    assert_eq!(
        " Trades >= 30, drawdown<20%,roi=-1.5, Symbol != X,param.Trades<3"
            .parse::<Filter>()
            .unwrap()
            .to_string(),
        "trades>=30,drawdown<20,roi=-1.5,symbol!=X,param.Trades<3"
    );
    for bad in ["trades", "net profit>1", "profit-factor>1,5", "trades=>3", "roi>1; drop table"] {
        assert!(bad.parse::<Filter>().is_err(), "{bad}");
    }
}

#[test]
fn conditions_on_points_pick_members_and_a_mistake_is_named() {
    let plan = crate::plan::tests::plan(&["X", "Y"], &["5..10:5", "a,b"], None);
    let filter = |text: &str| text.parse::<Filter>().unwrap();
    assert_eq!(filter("symbol=y,p0>=9.5,P1!=A").admitted(&plan), Some(vec![MemberNumber(8)]));
    assert_eq!(filter("roi>1").admitted(&plan), None);
    for (bad, hint) in
        [("sharp>1", "`sharpe`"), ("symbol=Z", "X, Y"), ("P1>a", "takes ="), ("P0=a", "is a number")]
    {
        assert!(filter(bad).check(&plan).unwrap_err().0.contains(hint), "{bad}");
    }
}
