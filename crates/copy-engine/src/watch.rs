//! What a destination's guards remember, and how equity and rejections change that.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Balance, BalanceVersion, Guard, Guards, Limit, Time, Transfer};

/// No day is longer than this, whatever its time zone does.
const LONGEST_DAY: TimeDelta = TimeDelta::hours(48);

/// It is stored as JSON, so that no restart or takeover resets it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Watch {
    /// The highest and the lowest equity so far.
    pub peak: Option<Decimal>,
    pub trough: Option<Decimal>,
    pub day: Option<Day>,
    pub lock_outs: Vec<LockOut>,
    /// Of orders that open or add, since the last that filled.
    pub rejections: u16,
    /// The peak, the trough and the day allow for all deposits and withdrawals up to this version of the balance.
    pub balance_version: Option<BalanceVersion>,
}

/// The changes of a balance that a [`Watch`] has yet to allow for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BalanceGap {
    pub after: BalanceVersion,
    pub up_to: BalanceVersion,
    /// None of them is older than this.
    pub since: Time,
}

impl BalanceGap {
    pub fn contains(self, version: BalanceVersion) -> bool {
        self.after < version && version <= self.up_to
    }

    /// The deposits less the withdrawals, of those transfers that lie in the gap.
    pub fn net_amount(self, transfers: impl IntoIterator<Item = Transfer>) -> Decimal {
        let inside = transfers.into_iter().filter(|transfer| self.contains(transfer.balance_version));
        inside.fold(Decimal::ZERO, |sum, transfer| sum.saturating_add(transfer.amount))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Day {
    /// The first that was read in it.
    pub equity: Decimal,
    /// It is kept, so that changing the time zone does not start a new day.
    pub ends_at: DateTime<Utc>,
    /// Each guard warns once a day.
    pub warned: BTreeSet<Guard>,
}

/// While there is one, no copy opens or grows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LockOut {
    pub guard: Guard,
    pub reason: String,
    pub since: DateTime<Utc>,
    /// Without it, it lasts until a person resets the guards.
    pub until: Option<DateTime<Utc>>,
    pub closes_copies: bool,
}

/// For the user to be told.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Alarm {
    /// Otherwise it is a warning.
    pub is_lock_out: bool,
    pub message: String,
}

impl LockOut {
    pub fn holds(&self, now: Time) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl std::fmt::Display for LockOut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let end = self.until.map_or("its guards are reset".into(), |end| end.format("%F %T UTC").to_string());
        write!(f, "Locked out until {end}: {}", self.reason)
    }
}

impl Watch {
    /// Of several, the one that does most.
    pub fn lock_out(&self, now: Time) -> Option<&LockOut> {
        let holding = self.lock_outs.iter().filter(|lock_out| lock_out.holds(now));
        holding.max_by_key(|lock_out| (lock_out.closes_copies, lock_out.guard != Guard::Breaker))
    }

    /// Returns `None` if the balance has not changed since the watch last saw it.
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
            let scaled =
                in_proportion().filter(|_| is_share).map(|scaled| scaled.round_dp(after.equity.scale()));
            scaled.unwrap_or(baseline.saturating_add(amount))
        };
        self.peak = self.peak.map(|peak| moved(peak, guards.drawdown));
        self.trough = self.trough.map(|trough| moved(trough, None));
        self.day.iter_mut().for_each(|day| day.equity = moved(day.equity, guards.daily_loss));
    }

    /// Judges the funds by the limits that need no baseline, and changes none.
    pub(crate) fn see_floor_and_ceiling(&mut self, guards: &Guards, funds: Balance, now: Time) -> Vec<Alarm> {
        let mut reached =
            self.lock_outs_under(&Guards { daily_loss: None, drawdown: None, ..guards.clone() }, funds, now);
        reached.retain(|lock_out| !self.is_locked_by(lock_out.guard, now));
        reached.into_iter().map(|lock_out| self.lock(lock_out)).collect()
    }

    /// The lock-outs that these guards would bring about at once.
    pub fn lock_outs_under(&self, guards: &Guards, funds: Balance, now: Time) -> Vec<LockOut> {
        let mut trial = Self { lock_outs: Vec::new(), ..self.clone() };
        trial.see_funds(guards, funds, now);

        trial.lock_outs
    }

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
        // Each guard's room reaches from a mark to a level.
        let rooms = [
            (Guard::EquityFloor, "floor", peak, guards.equity_floor),
            (Guard::EquityCeiling, "ceiling", trough, guards.equity_ceiling),
            (
                Guard::DailyLoss,
                "daily loss limit",
                day.equity,
                guards.daily_loss.map(|loss| day.equity - loss.of(day.equity)),
            ),
            (Guard::Drawdown, "drawdown limit", peak, guards.drawdown.map(|loss| peak - loss.of(peak))),
        ];
        let (mut alarms, now_at) = (Vec::new(), equity.normalize());
        for (guard, name, mark, level) in rooms {
            // An account from which everything has been withdrawn has lost nothing.
            let is_emptied =
                mark.is_zero() && equity.is_zero() && matches!(guard, Guard::DailyLoss | Guard::Drawdown);
            let Some(level) = level.filter(|_| !self.is_locked_by(guard, now) && !is_emptied) else {
                continue;
            };
            let has_reached =
                |level| if guard == Guard::EquityCeiling { equity >= level } else { equity <= level };
            let limit = format!("the {name} of {}", level.round_dp(2).normalize());
            if has_reached(level) {
                alarms.push(self.lock(LockOut {
                    guard,
                    reason: format!("equity was {now_at}, which reached {limit}"),
                    since: now,
                    until: (guard == Guard::DailyLoss).then_some(day.ends_at),
                    closes_copies: !guards.keep_copies_on.contains(&guard),
                }));
            } else if has_reached(mark + (level - mark) * guards.warn_at / Decimal::ONE_HUNDRED)
                && day.warned.insert(guard)
            {
                alarms.push(Alarm {
                    is_lock_out: false,
                    message: format!("Equity is {now_at}, which is near {limit}"),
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

    pub(crate) fn see_outcome(&mut self, guards: &Guards, is_rejected: bool, now: Time) -> Option<Alarm> {
        let most = guards.max_rejections.filter(|_| !self.is_locked_by(Guard::Breaker, now))?;
        self.rejections = if is_rejected { self.rejections + 1 } else { 0 };
        (self.rejections >= most).then(|| {
            let pause = TimeDelta::from_std(guards.breaker_pause.0).unwrap_or_default();
            let reason = format!("the broker rejected {} in a row", std::mem::take(&mut self.rejections));
            self.lock(LockOut {
                guard: Guard::Breaker,
                reason,
                since: now,
                until: Some(now + pause),
                closes_copies: false,
            })
        })
    }

    fn is_locked_by(&self, guard: Guard, now: Time) -> bool {
        self.lock_outs.iter().any(|lock_out| lock_out.guard == guard && lock_out.holds(now))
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

    /// Each reading is an hour after the last, from 20:00 UTC on a winter day. Gives what each is
    /// answered with: a warning, a lock-out or nothing.
    fn answers(guards: Value, equities: &[i64]) -> (String, Watch) {
        let (guards, mut watch) = (from_value(guards).unwrap(), Watch::default());
        let mut now: Time = "2025-01-15T19:00:00Z".parse().unwrap();
        let answers = equities.iter().map(|equity| {
            now += TimeDelta::hours(1);
            let funds = Balance { equity: (*equity).into(), ..Balance::default() };
            let is_warned = watch.see_funds(&guards, funds, now).iter().any(|alarm| !alarm.is_lock_out);
            watch = from_value(json!(watch)).unwrap();
            if watch.lock_out(now).is_some() {
                'L'
            } else if is_warned {
                'w'
            } else {
                '.'
            }
        });
        (answers.collect(), watch)
    }

    #[test]
    fn a_floor_and_a_ceiling_warn_at_four_fifths_of_the_way_and_then_hold() {
        // From 10,000 to 9,000 the warning is at 9,200, and to 11,000 it is at 10,800.
        let (floor, watch) = answers(json!({"equityFloor": 9000}), &[10_000, 9201, 9200, 9001, 9000, 12_000]);
        assert_eq!((&*floor, watch.lock_outs[0].closes_copies), ("..w.LL", true));
        let guards = json!({"equityCeiling": 11_000, "keepCopiesOn": ["equityCeiling"]});
        let (ceiling, watch) = answers(guards, &[10_000, 10_799, 10_800, 11_000, 5000]);
        assert_eq!((&*ceiling, watch.lock_outs[0].closes_copies), ("..wLL", false));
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
