//! How quickly a sweep has found its best member, and which parameters matter.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::plan::Position;
use crate::{Dimension, MemberNumber, Plan};

/// The values of a number are put into at most this many groups, so that each has several members.
const MAX_GROUPS: u64 = 8;
const MIN_MEMBERS: usize = 12;

/// What a sweep's ranking says about its search and its parameters.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Analysis {
    /// Each member that was better than all before it, in the order of their numbers. A walk forward has none, since
    /// its members have different dates.
    pub records: Vec<Record>,
    /// The parameters that vary, and the market if that does, the most important first. It is empty unless at
    /// least 12 members are ranked.
    pub importance: Vec<Importance>,
}

/// A member that was the best so far.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Record {
    /// Its number, which is also how many backtests had been spent.
    pub member: MemberNumber,
    /// Its value of the metric.
    pub value: Decimal,
}

/// How much one parameter decides.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Importance {
    /// The parameter's name, or `Symbol and period`.
    pub name: String,
    /// The share of the differences in rank that it explains by itself, from 0 to 1.
    pub share: f64,
}

impl Analysis {
    /// Analyses a ranking, which has the best member first.
    pub fn of(plan: &Plan, ranked: &[(MemberNumber, Decimal)]) -> Self {
        let mut records = Vec::<Record>::new();
        for &(member, value) in ranked.iter().filter(|_| plan.windows.len() == 1) {
            if records.last().is_none_or(|later| member < later.member) {
                records.push(Record { member, value });
            }
        }
        records.reverse();

        // Members with equal values share a place, or their numbers would seem to explain something.
        let mut placed = Vec::new();
        for tied in ranked.chunk_by(|(_, one), (_, other)| one == other) {
            let place = placed.len() as f64 + tied.len() as f64 / 2.0;
            placed.extend(tied.iter().filter_map(|(member, _)| Some((plan.position(*member)?, place))));
        }
        let importance = |name: &str, group: &dyn Fn(&Position) -> u64| Importance {
            name: name.to_owned(),
            share: explained_share(placed.iter().map(|(position, place)| (group(position), *place))),
        };
        let of_axes = plan.axes.iter().zip(plan.space().0).enumerate().map(|(index, (axis, dimension))| {
            let Dimension { count, is_ordered } = dimension;
            let width = if is_ordered { count.div_ceil(MAX_GROUPS) } else { 1 };
            importance(axis.name.as_str(), &|position| position.coordinates[index] / width)
        });
        let of_market =
            (plan.markets() > 1).then(|| importance("Symbol and period", &|position| position.market));
        let mut importance = Vec::from_iter(of_axes.chain(of_market).filter(|_| placed.len() >= MIN_MEMBERS));
        importance.sort_by(|one, other| other.share.total_cmp(&one.share));
        Self { records, importance }
    }
}

/// Returns the share of the values' variance that their groups explain, less what any grouping would explain by chance.
fn explained_share(values: impl Iterator<Item = (u64, f64)>) -> f64 {
    let mut groups = BTreeMap::<u64, Vec<f64>>::new();
    values.for_each(|(group, value)| groups.entry(group).or_default().push(value));
    let squares = |values: &[f64]| {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        values.iter().map(|value| (value - mean).powi(2)).sum::<f64>()
    };
    let all = Vec::from_iter(groups.values().flatten().copied());
    let within = groups.values().map(|group| squares(group)).sum::<f64>() / (all.len() - groups.len()) as f64;
    let share = 1.0 - within / (squares(&all) / (all.len() as f64 - 1.0));
    if share.is_finite() { share.max(0.0) } else { 0.0 }
}

#[test]
fn records_rise_and_the_parameter_that_decides_comes_first() {
    let plan = crate::plan::tests::plan(&["X"], &["1..5", "1..3"], None);
    let mut ranked =
        Vec::from_iter((1..=15).map(|number| (MemberNumber(number), Decimal::from((number - 1) % 3))));
    ranked.sort_by_key(|(_, value)| -*value);
    let Analysis { records, importance } = Analysis::of(&plan, &ranked);
    assert_eq!(Vec::from_iter(records.iter().map(|record| record.member.0)), [1, 2, 3]);
    assert_eq!(
        Vec::from_iter(importance.iter().map(|one| (&*one.name, one.share))),
        [("P1", 1.0), ("P0", 0.0)]
    );
}
