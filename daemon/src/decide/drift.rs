//! Compares a run's live trades with those of its backtests.

use std::collections::BTreeMap;

use cfleet_api_types::{ComparedTrade, Comparison, DriftTrade, ProfitPoint, RevisionNumber};
use cfleet_copy_engine::Time;
use cfleet_types::Window;
use chrono::{DurationRound, TimeDelta};
use rust_decimal::Decimal;

/// Returns the time to backtest for each revision: from its first start until its last end, in whole minutes, and not
/// before `known_from`. `periods` are those of the run's containers, oldest first.
pub fn backtest_periods(
    periods: &[(RevisionNumber, Window)],
    known_from: Time,
) -> Vec<(RevisionNumber, Window)> {
    let minute = |time: Time| time.duration_trunc(TimeDelta::minutes(1)).unwrap_or(time);
    let of_revision = |containers: &[(RevisionNumber, Window)]| {
        let ((revision, first), (_, last)) = containers.first().zip(containers.last())?;
        let period = minute(first.start.max(known_from))..minute(last.end);
        (!period.is_empty()).then_some((*revision, period))
    };
    periods.chunk_by(|one, next| one.0 == next.0).filter_map(of_revision).collect()
}

/// How trades are told to be the same.
pub struct Matching<'a> {
    /// How far apart two entries may be.
    pub tolerance: TimeDelta,
    /// The times at which the run was running.
    pub uptime: &'a [Window],
    /// The size of a pip, by the symbol's name in capitals.
    pub pips: &'a BTreeMap<String, Decimal>,
}

impl Matching<'_> {
    /// Pairs trades of the same symbol and side, those with the nearest entries first, and lists all by their entries.
    pub fn compare(&self, mut live: Vec<DriftTrade>, tested: Vec<DriftTrade>) -> Vec<ComparedTrade> {
        live.sort_by_key(|trade| trade.opened_at);
        let mut candidates = Vec::new();
        for (tested_index, wanted) in tested.iter().enumerate() {
            let first = live.partition_point(|trade| trade.opened_at < wanted.opened_at - self.tolerance);
            let near = live
                .iter()
                .enumerate()
                .skip(first)
                .take_while(|(_, trade)| trade.opened_at <= wanted.opened_at + self.tolerance);
            for (live_index, trade) in near {
                if trade.side == wanted.side && trade.symbol.eq_ignore_ascii_case(&wanted.symbol) {
                    // The parts of a position that was closed in steps share their entry.
                    let exits_apart =
                        trade.closed_at.zip(wanted.closed_at).map_or(TimeDelta::MAX, |(a, b)| (a - b).abs());
                    candidates.push((
                        (trade.opened_at - wanted.opened_at).abs(),
                        exits_apart,
                        live_index,
                        tested_index,
                    ));
                }
            }
        }
        candidates.sort_unstable();
        let mut live = Vec::from_iter(live.into_iter().map(Some));
        let mut tested = Vec::from_iter(tested.into_iter().map(Some));
        let mut compared = Vec::new();
        for (_, _, live_index, tested_index) in candidates {
            if live[live_index].is_some() && tested[tested_index].is_some() {
                compared.push(self.judge(live[live_index].take(), tested[tested_index].take()));
            }
        }
        compared.extend(live.into_iter().flatten().map(|trade| self.judge(Some(trade), None)));
        compared.extend(tested.into_iter().flatten().map(|trade| self.judge(None, Some(trade))));
        compared.sort_by_key(|trade| trade.either().map(|trade| trade.opened_at));
        compared
    }

    fn judge(&self, live: Option<DriftTrade>, backtest: Option<DriftTrade>) -> ComparedTrade {
        let outcome = match (&live, &backtest) {
            (Some(_), Some(_)) => Comparison::Matched,
            (None, Some(trade)) if self.uptime.iter().any(|up| up.contains(&trade.opened_at)) => {
                Comparison::Missed
            }
            (None, _) => Comparison::MissedWhileDown,
            (Some(_), None) => Comparison::Extra,
        };
        // This is how many pips the live price lies beyond the backtest's, in the direction of the trade.
        let beyond = |price: fn(&DriftTrade) -> Option<Decimal>| {
            let (live, backtest) = live.as_ref().zip(backtest.as_ref())?;
            let difference = live.side.signed(price(live)?.checked_sub(price(backtest)?)?);
            Some(
                difference.checked_div(*self.pips.get(&live.symbol.to_uppercase())?)?.round_dp(2).normalize(),
            )
        };
        let entry_slippage_pips = beyond(|trade| trade.entry_price);
        let exit_slippage_pips = beyond(|trade| trade.close_price).map(|pips| (-pips).normalize());
        ComparedTrade { outcome, live, backtest, entry_slippage_pips, exit_slippage_pips }
    }
}

/// Returns the sum of the trades' profits over time, from zero at the start of `period` until its end.
pub fn profit_curve(profits: impl IntoIterator<Item = (Time, Decimal)>, period: &Window) -> Vec<ProfitPoint> {
    let mut profits = Vec::from_iter(profits);
    profits.sort_unstable();
    let mut sum = Decimal::ZERO;
    let all = [(period.start, sum)].into_iter().chain(profits).chain([(period.end, Decimal::ZERO)]);
    let add = |(at, profit): (Time, Decimal)| {
        sum = sum.saturating_add(profit);
        ProfitPoint { at, profit: sum }
    };
    all.map(add).collect()
}

#[cfg(test)]
mod tests {
    use cfleet_copy_engine::Side;

    use super::*;

    fn at(seconds: i64) -> Time {
        Time::UNIX_EPOCH + TimeDelta::seconds(seconds)
    }

    fn trade(side: Side, opened: i64, entry: &str, exit: &str) -> DriftTrade {
        DriftTrade {
            symbol: "EURUSD".into(),
            side,
            lots: None,
            opened_at: at(opened),
            entry_price: entry.parse().ok(),
            closed_at: Some(at(opened + 500)),
            close_price: exit.parse().ok(),
            profit: None,
        }
    }

    #[test]
    fn trades_are_matched_by_side_and_nearest_entry_and_slippage_is_positive_where_live_did_worse() {
        let pips = BTreeMap::from([("EURUSD".into(), Decimal::new(1, 4))]);
        let matching = Matching { tolerance: TimeDelta::minutes(2), uptime: &[at(0)..at(5000)], pips: &pips };
        let live = vec![
            trade(Side::Buy, 10, "1.1", "1.1"),
            trade(Side::Buy, 101, "1.1002", "1.1049"),
            trade(Side::Sell, 1001, "1.0999", "1.0947"),
            trade(Side::Buy, 2000, "1.1", "1.1"),
        ];
        let tested = vec![
            trade(Side::Buy, 100, "1.1", "1.105"),
            trade(Side::Sell, 1000, "1.1", "1.095"),
            trade(Side::Sell, 2001, "1.1", "1.1"),
            trade(Side::Sell, 6000, "1.1", "1.1"),
        ];
        let describe = |one: ComparedTrade| match one.entry_slippage_pips.zip(one.exit_slippage_pips) {
            Some((entry, exit)) => format!("{} {entry} {exit}", one.outcome),
            None => one.outcome.to_string(),
        };
        assert_eq!(
            Vec::from_iter(matching.compare(live, tested).into_iter().map(describe)),
            ["extra", "matched 2 1", "matched 1 -3", "extra", "missed", "missedWhileDown"]
        );
    }

    #[test]
    fn each_revision_is_tested_once_over_its_whole_minutes() {
        let [first, second, third] = [1, 2, 3].map(RevisionNumber);
        let periods = [
            (first, at(5)..at(100)),
            (first, at(200)..at(610)),
            (second, at(612)..at(640)),
            (third, at(641)..at(999)),
        ];
        assert_eq!(backtest_periods(&periods, at(70)), [(first, at(60)..at(600)), (third, at(600)..at(960))]);
    }
}
