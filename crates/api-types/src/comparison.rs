//! Backtests side by side.

use cfleet_ctrader_cli::{Returns, Summary, compounded};
use cfleet_types::{InstanceId, Invalid};
use chrono::NaiveDate;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// Which backtests to compare.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ComparisonQuery {
    /// The ids of up to 6 backtests, separated by commas.
    pub instances: String,
}

impl ComparisonQuery {
    /// Returns the query for these backtests.
    pub fn of(ids: impl IntoIterator<Item = InstanceId>) -> Self {
        Self { instances: Vec::from_iter(ids.into_iter().map(|id| id.to_string())).join(",") }
    }

    /// Parses the ids.
    pub fn ids(&self) -> Result<Vec<InstanceId>, Invalid> {
        self.instances.split(',').map(str::trim).filter(|id| !id.is_empty()).map(str::parse).collect()
    }
}

/// Several backtests, and what differs between them.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct BacktestComparison {
    /// The backtests, in the order in which they were named.
    pub backtests: Vec<ComparedBacktest>,
    /// The options and parameters that are not the same for all of them. Secret parameters are not compared.
    pub differences: Vec<DifferingValue>,
}

impl BacktestComparison {
    /// The most backtests that can be compared at once.
    pub const MAX_LEN: usize = 6;
}

/// The result of one backtest in a comparison.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComparedBacktest {
    /// The id of its instance.
    pub id: InstanceId,
    /// Its name or the start of its id, with its number if it is a member of a sweep.
    pub label: String,
    /// Its figures.
    pub summary: Summary,
    /// Why it did not reach the end of its dates. It is absent if it did.
    pub ended_early: Option<String>,
    /// Its return so far, over time. It is empty if its report had no equity curve.
    pub curve: Vec<ReturnPoint>,
}

/// An option or a parameter in which backtests differ.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DifferingValue {
    /// The name of the option, such as `symbol`, or of the parameter.
    pub name: String,
    /// Its value in each backtest, which is absent where the default applies.
    pub values: Vec<Option<String>>,
}

/// One point of a curve of returns.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ReturnPoint {
    /// The day, in UTC.
    #[schema(value_type = String, format = Date)]
    pub day: NaiveDate,
    /// The return from the start to the end of that day, in percent.
    pub percent: Decimal,
}

impl ReturnPoint {
    /// Makes a curve of at most 400 points, which includes the last day.
    pub fn curve(returns: &Returns) -> Vec<Self> {
        let days = Vec::from_iter(returns.by_day());
        let mut total = 0.0;
        let point = |days: &[(NaiveDate, f64)]| {
            total = compounded(days.iter().map(|(_, change)| *change).chain([total]));
            Some(Self { day: days.last()?.0, percent: Decimal::try_from(100.0 * total).ok()?.round_dp(2) })
        };
        days.chunks(days.len().div_ceil(400).max(1)).filter_map(point).collect()
    }
}
