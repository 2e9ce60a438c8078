//! What the tests of a walk forward show, together and for each market.

use std::collections::HashMap;

use cfleet_api_types::{FoldResult, MarketResult, Member, ReturnPoint, WalkForwardResult};
use cfleet_ctrader_cli::Returns;
use cfleet_sweep::Dates;
use cfleet_types::InstanceId;
use rust_decimal::Decimal;

/// Sums up the folds, given the returns of their tests.
pub fn walk_forward_result(
    folds: Vec<FoldResult>,
    returns: &HashMap<InstanceId, Returns>,
) -> WalkForwardResult {
    let curve = |folds: &[FoldResult]| {
        stitched_returns(folds, returns).as_ref().map(ReturnPoint::curve).unwrap_or_default()
    };
    let of_market = |first: &FoldResult| {
        let own = Vec::from_iter(folds.iter().filter(|fold| is_same_market(fold, first)).cloned());
        MarketResult {
            symbol: first.symbol.clone(),
            period: first.period.clone(),
            efficiency_percent: efficiency_percent(&own),
            curve: curve(&own),
        }
    };
    let markets = first_window(&folds).map(of_market).collect();
    WalkForwardResult { efficiency_percent: efficiency_percent(&folds), curve: curve(&folds), markets, folds }
}

fn is_same_market(one: &FoldResult, other: &FoldResult) -> bool {
    one.symbol == other.symbol && one.period == other.period
}

/// Yields one fold for each market.
fn first_window(folds: &[FoldResult]) -> impl Iterator<Item = &FoldResult> {
    folds.iter().take_while(|fold| fold.test_dates == folds[0].test_dates)
}

/// Joins the tests' returns end to end, with the capital shared equally among the markets. A fold without a result is
/// flat. It returns `None` if no test has one.
pub fn stitched_returns(folds: &[FoldResult], returns: &HashMap<InstanceId, Returns>) -> Option<Returns> {
    let (first_day, days) =
        Dates { from: folds.first()?.test_dates.from, to: folds.last()?.test_dates.to }.days();
    let share = 1.0 / first_window(folds).count() as f64;
    let mut stitched = None;
    for test in folds.iter().filter_map(|fold| returns.get(&fold.test.as_ref()?.instance_id)) {
        let Returns { daily, trades, .. } =
            stitched.get_or_insert_with(|| Returns { first_day, daily: vec![0.0; days], trades: Vec::new() });
        daily.iter_mut().zip(test.aligned(first_day, days)).for_each(|(sum, change)| *sum += share * change);
        trades.extend(test.trades.iter().map(|profit| share * profit));
    }
    stitched
}

/// Returns the tests' net profit a day as a percentage of the trainings', over the folds that have both results. It
/// returns `None` unless those trainings made a profit.
fn efficiency_percent(folds: &[FoldResult]) -> Option<Decimal> {
    let profit_and_days = |member: &Option<Member>| {
        let Member { summary, from, to, .. } = member.as_ref()?;
        Some((summary.as_ref()?.net_profit, (to.whole_day()? - from.whole_day()?).num_days() + 1))
    };
    let (trainings, tests): (Vec<_>, Vec<_>) = folds
        .iter()
        .filter_map(|fold| profit_and_days(&fold.training).zip(profit_and_days(&fold.test)))
        .unzip();
    let per_day = |results: Vec<(Decimal, i64)>| {
        let profit = results.iter().try_fold(Decimal::ZERO, |sum, (profit, _)| sum.checked_add(*profit))?;
        profit.checked_div(results.iter().map(|(_, days)| days).sum::<i64>().into())
    };
    let trained = per_day(trainings).filter(|profit| *profit > Decimal::ZERO)?;
    Some(per_day(tests)?.checked_div(trained)?.checked_mul(Decimal::ONE_HUNDRED)?.round_dp(1))
}
