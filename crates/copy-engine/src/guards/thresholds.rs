//! The equity at which each guard acts, and how far away that is.

use std::ops::RangeInclusive;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::GuardState;
use crate::{DailyLossFrom, Guard, Guards, Limit, Time};

/// A new peak of equity is read once it lies this fraction of the drawdown limit above the last one.
const PEAK_STEPS: Decimal = Decimal::ONE_HUNDRED;

/// The equity at which one guard locks out.
pub(super) struct Threshold {
    pub guard: Guard,
    /// The equity from which the way to the level is measured.
    pub baseline: Decimal,
    pub level: Decimal,
}

impl Threshold {
    /// Returns how far equity may still move before it is at `level`, which is zero or less once it is there.
    pub fn distance(&self, equity: Decimal, level: Decimal) -> Decimal {
        if self.guard == Guard::EquityCeiling { level - equity } else { equity - level }
    }

    pub fn warning_level(&self, guards: &Guards) -> Decimal {
        self.baseline + (self.level - self.baseline) * guards.warn_at / Decimal::ONE_HUNDRED
    }
}

/// How far an account is from the limit of one guard.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Headroom {
    /// The guard.
    pub guard: Guard,
    /// The equity at which it locks out.
    pub level: Decimal,
    /// How far equity may still move until then. It is zero or less once the limit is reached.
    pub amount: Decimal,
    /// How much of the way to the limit equity has gone, from 0 to 100.
    pub used_percent: u8,
}

impl GuardState {
    /// Returns a threshold for each guard that is set, and whose baseline is known.
    pub(super) fn thresholds(&self, guards: &Guards) -> Vec<Threshold> {
        let fixed = |guard, baseline: Option<Decimal>, level: Option<Decimal>| {
            Some(Threshold { guard, baseline: baseline?, level: level? })
        };
        let below = |guard, baseline: Option<Decimal>, limit: Option<Limit>| {
            let baseline = baseline?;
            Some(Threshold { guard, baseline, level: baseline - guards.amount_of(limit?, baseline) })
        };
        let opening_balance = self.day.as_ref().and_then(|day| day.balance);
        let day_baseline = self.day.as_ref().and_then(|day| match guards.daily_loss_from {
            DailyLossFrom::Equity => Some(day.equity),
            DailyLossFrom::Balance => opening_balance,
            DailyLossFrom::Higher => opening_balance.max(Some(day.equity)),
        });
        let best_balance = self.peak_balance.max(opening_balance).max(guards.initial_capital);
        let all = [
            fixed(Guard::EquityFloor, self.peak, guards.equity_floor),
            fixed(Guard::EquityCeiling, self.trough, guards.equity_ceiling),
            below(Guard::DailyLoss, day_baseline, guards.daily_loss),
            below(Guard::Drawdown, self.peak, guards.drawdown),
            below(Guard::TrailingFloor, best_balance, guards.trailing_floor),
        ];
        all.into_iter().flatten().collect()
    }

    /// Returns the equity at which the day's profit raises its warning.
    pub(super) fn daily_profit_level(&self, guards: &Guards) -> Option<Decimal> {
        let first = self.day.as_ref()?.equity;
        Some(first + guards.amount_of(guards.daily_profit?, first))
    }

    /// Returns how far this equity is from each limit, with the nearest first.
    pub fn headroom(&self, guards: &Guards, equity: Decimal) -> Vec<Headroom> {
        let describe = |threshold: Threshold| {
            let Threshold { guard, baseline, level } = threshold;
            let amount = threshold.distance(equity, level);
            let whole_way = Some(threshold.distance(baseline, level)).filter(|way| *way > Decimal::ZERO);
            let left = whole_way.and_then(|way| amount.checked_div(way)).unwrap_or_default();
            let used = (Decimal::ONE - left.clamp(Decimal::ZERO, Decimal::ONE)) * Decimal::ONE_HUNDRED;
            let used_percent = used.floor().try_into().unwrap_or(100);
            Headroom { guard, level: level.round_dp(2), amount: amount.round_dp(2), used_percent }
        };
        let mut all = Vec::from_iter(self.thresholds(guards).into_iter().map(describe));
        all.sort_by_key(|headroom| headroom.amount);
        all
    }

    /// Returns the nearest levels below and above the equity at which a guard would lock out anew.
    pub(super) fn floor_and_ceiling(&self, guards: &Guards, now: Time) -> (Option<Decimal>, Option<Decimal>) {
        let armed = self.thresholds(guards).into_iter().filter(|one| !self.is_locked_by(one.guard, now));
        let (ceilings, floors): (Vec<_>, Vec<_>) = armed.partition(|one| one.guard == Guard::EquityCeiling);
        (floors.iter().map(|one| one.level).max(), ceilings.iter().map(|one| one.level).min())
    }

    /// Returns a range around `equity` in which the guards have nothing to do, unless they never have. It reaches only
    /// half way to the nearest level that matters, which allows for the error of an estimate.
    pub(super) fn quiet_range(
        &self,
        guards: &Guards,
        equity: Decimal,
        now: Time,
    ) -> Option<RangeInclusive<Decimal>> {
        let is_unwarned = |guard| self.day.as_ref().is_none_or(|day| !day.warned.contains(&guard));
        let mut levels =
            Vec::from_iter(self.daily_profit_level(guards).filter(|_| is_unwarned(Guard::DailyProfit)));
        for threshold in self.thresholds(guards).iter().filter(|one| !self.is_locked_by(one.guard, now)) {
            levels.push(threshold.level);
            levels.extend(is_unwarned(threshold.guard).then(|| threshold.warning_level(guards)));
            if threshold.guard == Guard::Drawdown {
                levels.push(
                    threshold.baseline + (threshold.baseline - threshold.level) / PEAK_STEPS * Decimal::TWO,
                );
            }
        }
        let reach = levels.into_iter().map(|level| (level - equity).abs()).min()? / Decimal::TWO;
        Some(equity - reach..=equity + reach)
    }
}
