//! What a destination's guards remember, and how equity and rejections change that.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Balance, BalanceVersion, Guard, Guards, Limit, Time, Transfer};

/// No day is longer than this, whatever its time zone does.
const LONGEST_DAY: TimeDelta = TimeDelta::hours(48);

/// What a destination's guards remember. It is stored, so that no restart or takeover resets it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
#[schema(as = Watch)]
pub struct GuardState {
    /// The highest equity so far.
    pub peak: Option<Decimal>,
    /// The lowest equity so far.
    pub trough: Option<Decimal>,
    /// The day that the daily limits are measured in. It is absent until equity has been read.
    pub day: Option<Day>,
    /// The latest lock-out of each guard that has been reached.
    pub lock_outs: Vec<LockOut>,
    /// How many orders that open or add have been rejected since the last that filled.
    pub rejections: u16,
    /// The peak, the trough and the day allow for all deposits and withdrawals up to this version of the balance.
    pub balance_version: Option<BalanceVersion>,
}

/// The changes of a balance that a [`GuardState`] has yet to allow for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BalanceGap {
    /// The version that was last allowed for, which is not in the gap.
    pub after: BalanceVersion,
    /// The latest version, which is in the gap.
    pub up_to: BalanceVersion,
    /// No change in the gap is older than this.
    pub since: Time,
}

impl BalanceGap {
    /// Whether the change that made this version lies in the gap.
    pub fn contains(self, version: BalanceVersion) -> bool {
        self.after < version && version <= self.up_to
    }

    /// Returns the deposits less the withdrawals, of those transfers that lie in the gap.
    pub fn net_amount(self, transfers: impl IntoIterator<Item = Transfer>) -> Decimal {
        let inside = transfers.into_iter().filter(|transfer| self.contains(transfer.balance_version));
        inside.fold(Decimal::ZERO, |sum, transfer| sum.saturating_add(transfer.amount))
    }
}

/// One day, as the daily limits count it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Day {
    /// The first equity that was read in the day, adjusted for deposits and withdrawals since.
    pub equity: Decimal,
    /// When the day ends. It is stored, so that changing the time zone does not start a new day.
    pub ends_at: DateTime<Utc>,
    /// The guards that have warned already. Each warns once a day.
    pub warned: BTreeSet<Guard>,
}

/// The consequence of reaching a guard's limit. While it is in force, no copy opens or grows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LockOut {
    /// The guard whose limit was reached.
    pub guard: Guard,
    /// What happened, in words.
    pub reason: String,
    /// When it began.
    pub since: DateTime<Utc>,
    /// When it ends. Without a time, it lasts until a person resets the guards.
    pub until: Option<DateTime<Utc>>,
    /// Whether the destination's copies are closed too.
    pub closes_copies: bool,
}

/// A guard's notification for the user.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Alarm {
    /// Whether a limit has been reached. Otherwise this is a warning.
    pub is_lock_out: bool,
    /// The text for the user.
    pub message: String,
}

/// The equity at which one guard locks the destination out.
struct Threshold {
    guard: Guard,
    /// What messages call the level.
    name: &'static str,
    /// The equity from which the way to the level is measured for the warning.
    baseline: Decimal,
    /// This is `None` if the guard is not set.
    level: Option<Decimal>,
}

impl LockOut {
    /// Whether it is still in force.
    pub fn is_in_force(&self, now: Time) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl std::fmt::Display for LockOut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let end = self.until.map_or("its guards are reset".into(), |end| end.format("%F %T UTC").to_string());
        write!(f, "Locked out until {end}: {}", self.reason)
    }
}

impl GuardState {
    /// Returns the lock-out that is in force. Of several, it is the strictest.
    pub fn lock_out(&self, now: Time) -> Option<&LockOut> {
        let in_force = self.lock_outs.iter().filter(|lock_out| lock_out.is_in_force(now));
        in_force.max_by_key(|lock_out| (lock_out.closes_copies, lock_out.guard != Guard::Breaker))
    }

    /// Returns the changes of the balance since the guards last saw it, if there are any.
    pub fn balance_gap(&self, funds: Balance) -> Option<BalanceGap> {
        let (after, up_to) =
            self.balance_version.zip(funds.balance_version).filter(|(seen, now)| seen < now)?;
        Some(BalanceGap { after, up_to, since: self.day.as_ref()?.ends_at - LONGEST_DAY })
    }

    /// Allows for a deposit, or with a negative amount for a withdrawal, so that it counts as no profit and no loss.
    ///
    /// Under a limit that is a percentage, a withdrawal shrinks the baseline in proportion. Otherwise an earlier loss
    /// would become a larger share of what is left, and could reach the limit by that alone.
    pub fn allow_for_transfer(&mut self, amount: Decimal, guards: &Guards, after: Balance) {
        let moved = |baseline: Decimal, limit: Option<Limit>| {
            let before = Some(after.equity.saturating_sub(amount)).filter(|equity| *equity > Decimal::ZERO);
            let in_proportion = || baseline.checked_mul(after.equity)?.checked_div(before?);
            let is_share = amount < Decimal::ZERO && matches!(limit, Some(Limit::Percent(_)));
            match in_proportion() {
                Some(scaled) if is_share => scaled.round_dp(after.equity.scale()),
                _ => baseline.saturating_add(amount),
            }
        };
        self.peak = self.peak.map(|peak| moved(peak, guards.drawdown));
        self.trough = self.trough.map(|trough| moved(trough, None));
        if let Some(day) = &mut self.day {
            day.equity = moved(day.equity, guards.daily_loss);
        }
    }

    /// Judges the funds by the limits that need no baseline, and changes none.
    pub(crate) fn see_floor_and_ceiling(&mut self, guards: &Guards, funds: Balance, now: Time) -> Vec<Alarm> {
        let mut reached =
            self.lock_outs_under(&Guards { daily_loss: None, drawdown: None, ..guards.clone() }, funds, now);
        reached.retain(|lock_out| !self.is_locked_by(lock_out.guard, now));
        reached.into_iter().map(|lock_out| self.lock(lock_out)).collect()
    }

    /// Returns the lock-outs that these guards would bring about at once.
    pub fn lock_outs_under(&self, guards: &Guards, funds: Balance, now: Time) -> Vec<LockOut> {
        let mut trial = Self { lock_outs: Vec::new(), ..self.clone() };
        trial.see_funds(guards, funds, now);

        trial.lock_outs
    }

    /// Updates the baselines, judges the funds by every guard, and returns the new warnings and lock-outs.
    pub(crate) fn see_funds(&mut self, guards: &Guards, funds: Balance, now: Time) -> Vec<Alarm> {
        let equity = funds.equity;
        self.balance_version = funds.balance_version;
        let peak = *self.peak.insert(self.peak.map_or(equity, |peak| peak.max(equity)));
        let trough = *self.trough.insert(self.trough.map_or(equity, |trough| trough.min(equity)));
        let mut day = self.day.take().filter(|day| now < day.ends_at).unwrap_or_else(|| Day {
            equity,
            ends_at: guards.time_zone.next(guards.day_start, now),
            warned: BTreeSet::new(),
        });
        let thresholds = [
            Threshold {
                guard: Guard::EquityFloor,
                name: "floor",
                baseline: peak,
                level: guards.equity_floor,
            },
            Threshold {
                guard: Guard::EquityCeiling,
                name: "ceiling",
                baseline: trough,
                level: guards.equity_ceiling,
            },
            Threshold {
                guard: Guard::DailyLoss,
                name: "daily loss limit",
                baseline: day.equity,
                level: guards.daily_loss.map(|loss| day.equity - loss.of(day.equity)),
            },
            Threshold {
                guard: Guard::Drawdown,
                name: "drawdown limit",
                baseline: peak,
                level: guards.drawdown.map(|loss| peak - loss.of(peak)),
            },
        ];
        let mut alarms = Vec::new();
        let shown_equity = equity.normalize();
        for Threshold { guard, name, baseline, level } in thresholds {
            // An account from which everything has been withdrawn has lost nothing.
            let is_emptied =
                baseline.is_zero() && equity.is_zero() && matches!(guard, Guard::DailyLoss | Guard::Drawdown);
            let Some(level) = level else { continue };
            if is_emptied || self.is_locked_by(guard, now) {
                continue;
            }
            let has_reached =
                |level| if guard == Guard::EquityCeiling { equity >= level } else { equity <= level };
            let limit = format!("the {name} of {}", level.round_dp(2).normalize());
            if has_reached(level) {
                alarms.push(self.lock(LockOut {
                    guard,
                    reason: format!("equity was {shown_equity}, which reached {limit}"),
                    since: now,
                    until: (guard == Guard::DailyLoss).then_some(day.ends_at),
                    closes_copies: !guards.keep_copies_on.contains(&guard),
                }));
            } else if has_reached(baseline + (level - baseline) * guards.warn_at / Decimal::ONE_HUNDRED)
                && day.warned.insert(guard)
            {
                alarms.push(Alarm {
                    is_lock_out: false,
                    message: format!("Equity is {shown_equity}, which is near {limit}"),
                });
            }
        }
        let profit = (equity - day.equity).normalize();
        if let Some(limit) = guards.daily_profit.filter(|limit| profit >= limit.of(day.equity))
            && day.warned.insert(Guard::DailyProfit)
        {
            let message =
                format!("The day's profit is {profit}, which has reached the consistency limit of {limit}");
            alarms.push(Alarm { is_lock_out: false, message });
        }
        self.day = Some(day);
        alarms
    }

    /// Counts an order that has filled or been rejected, and trips the breaker after too many rejections in a row.
    pub(crate) fn see_outcome(&mut self, guards: &Guards, is_rejected: bool, now: Time) -> Option<Alarm> {
        let limit = guards.max_rejections?;
        if self.is_locked_by(Guard::Breaker, now) {
            return None;
        }
        self.rejections = if is_rejected { self.rejections + 1 } else { 0 };
        if self.rejections < limit {
            return None;
        }
        let pause = TimeDelta::from_std(guards.breaker_pause.0).unwrap_or_default();
        let reason = format!("the broker rejected {} in a row", self.rejections);
        self.rejections = 0;
        Some(self.lock(LockOut {
            guard: Guard::Breaker,
            reason,
            since: now,
            until: Some(now + pause),
            closes_copies: false,
        }))
    }

    fn is_locked_by(&self, guard: Guard, now: Time) -> bool {
        self.lock_outs.iter().any(|lock_out| lock_out.guard == guard && lock_out.is_in_force(now))
    }

    fn lock(&mut self, lock_out: LockOut) -> Alarm {
        let message = format!(
            "{lock_out}{}",
            if lock_out.closes_copies { ". Its copies are being closed" } else { "" }
        );
        self.lock_outs.retain(|old| old.guard != lock_out.guard);
        self.lock_outs.push(lock_out);
        Alarm { is_lock_out: true, message }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Shows the guards one equity an hour, from 20:00 UTC on a winter day. Returns a letter for each: `w` for a
    /// warning, `L` for a lock-out and `.` for nothing.
    fn answers(guards: Value, equities: &[i64]) -> (String, GuardState) {
        let guards = from_value(guards).unwrap();
        let mut state = GuardState::default();
        let mut now: Time = "2025-01-15T19:00:00Z".parse().unwrap();
        let answers = equities.iter().map(|equity| {
            now += TimeDelta::hours(1);
            let funds = Balance { equity: (*equity).into(), ..Balance::default() };
            let is_warned = state.see_funds(&guards, funds, now).iter().any(|alarm| !alarm.is_lock_out);
            state = from_value(json!(state)).unwrap();
            if state.lock_out(now).is_some() {
                'L'
            } else if is_warned {
                'w'
            } else {
                '.'
            }
        });
        (answers.collect(), state)
    }

    #[test]
    fn a_floor_and_a_ceiling_warn_at_four_fifths_of_the_way_and_then_lock_out() {
        // From 10,000 to 9,000 the warning is at 9,200, and to 11,000 it is at 10,800.
        let (floor, state) = answers(json!({"equityFloor": 9000}), &[10_000, 9201, 9200, 9001, 9000, 12_000]);
        assert_eq!((&*floor, state.lock_outs[0].closes_copies), ("..w.LL", true));
        let guards = json!({"equityCeiling": 11_000, "keepCopiesOn": ["equityCeiling"]});
        let (ceiling, state) = answers(guards, &[10_000, 10_799, 10_800, 11_000, 5000]);
        assert_eq!((&*ceiling, state.lock_outs[0].closes_copies), ("..wLL", false));
    }

    #[test]
    fn a_daily_loss_ends_at_the_firms_midnight() {
        // Prague's day starts at 23:00 UTC, the fourth reading. 5% of 100,000 is 5,000, and of 95,500 it is 4,775.
        let guards = json!({"dailyLoss": "5%", "timeZone": "Europe/Prague"});
        assert_eq!(answers(guards, &[100_000, 96_000, 95_000, 95_500, 90_726, 90_725, 99_000]).0, ".wL.wLL");
        // In UTC it starts an hour later.
        assert_eq!(
            answers(json!({"dailyLoss": "5000"}), &[100_000, 96_001, 95_000, 95_500, 90_726]).0,
            "..LL."
        );
    }

    #[test]
    fn a_drawdown_trails_the_peak_across_days() {
        // 10% under the peak of 12,000 is 10,800, and the warning is at 11,040.
        let equities = [10_000, 12_000, 11_041, 11_500, 11_040, 10_801, 10_800, 13_000];
        assert_eq!(answers(json!({"drawdown": "10%"}), &equities).0, "....w.LL");
    }

    #[test]
    fn a_days_profit_warns_once_and_locks_nothing() {
        // 2% of 50,000 is 1,000. The next day starts at 52,000, so it is 1,040.
        let equities = [50_000, 50_999, 51_000, 52_000, 52_000, 53_039, 53_040];
        assert_eq!(answers(json!({"dailyProfit": "2%"}), &equities).0, "..w...w");
    }
}
