//! What an account's guards remember, and how equity, time and rejections change that.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::thresholds::Threshold;
use crate::{Balance, BalanceVersion, Guard, Guards, Limit, Time, Transfer};

/// No day is longer than this, whatever its time zone does.
const LONGEST_DAY: TimeDelta = TimeDelta::hours(48);

/// What an account's guards remember. It is stored, so that no restart or takeover resets it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
#[schema(as = Watch)]
pub struct GuardState {
    /// The highest equity so far.
    pub peak: Option<Decimal>,
    /// The lowest equity so far.
    pub trough: Option<Decimal>,
    /// The highest balance that an earlier day has begun with. It is kept only for `trailingFloor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_balance: Option<Decimal>,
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
    /// The balance that the day began with, adjusted in the same way. It is kept only if a guard needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub balance: Option<Decimal>,
    /// This is present while `balance` is merely the first that was read in the day, and gives its version. A watched
    /// account then takes off the profit of the day's earlier deals.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub balance_read_at: Option<BalanceVersion>,
    /// When the day ends. It is stored, so that changing the time zone does not start a new day.
    pub ends_at: DateTime<Utc>,
    /// The guards that have warned already. Each warns once a day.
    pub warned: BTreeSet<Guard>,
}

/// The consequence of reaching a guard's limit. While it is in force, no copy opens or grows, and no bot of a watched
/// account starts.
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
    /// Whether the destination's copies are closed too. A watched account's positions always are.
    pub closes_copies: bool,
}

/// A guard's notification for the user.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Alarm {
    /// The lock-out that has begun. Without one, this is a warning.
    pub lock_out: Option<LockOut>,
    /// The text for the user.
    pub message: String,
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
    /// Returns the lock-out that is in force. Of several, it is the strictest, and of those the longest.
    pub fn lock_out(&self, now: Time) -> Option<&LockOut> {
        let in_force = self.lock_outs.iter().filter(|lock_out| lock_out.is_in_force(now));
        in_force.max_by_key(|LockOut { closes_copies, guard, until, .. }| {
            (*closes_copies, *guard != Guard::Breaker, until.unwrap_or(Time::MAX_UTC))
        })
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
            let is_share = amount < Decimal::ZERO
                && matches!(limit, Some(Limit::Percent(_)))
                && guards.initial_capital.is_none();
            match in_proportion() {
                Some(scaled) if is_share => scaled.round_dp(after.equity.scale()),
                _ => baseline.saturating_add(amount),
            }
        };
        self.peak = self.peak.map(|peak| moved(peak, guards.drawdown));
        self.trough = self.trough.map(|trough| moved(trough, None));
        if let Some(day) = &mut self.day {
            day.equity = moved(day.equity, guards.daily_loss);
            day.balance = day.balance.map(|balance| moved(balance, guards.daily_loss));
        }
        self.peak_balance = self.peak_balance.map(|peak| moved(peak, guards.trailing_floor));
    }

    /// Takes the funds into the baselines. If the day's first balance is merely one that was read, `opening` replaces
    /// it.
    pub fn see_opening_balance(&mut self, opening: Decimal, guards: &Guards, funds: Balance, now: Time) {
        self.update_baselines(guards, funds, now);
        if let Some(day) = self.day.as_mut().filter(|day| day.balance_read_at.is_some()) {
            day.balance = Some(opening);
            day.balance_read_at = None;
        }
    }

    /// Whether the day's first balance is merely the first that was read.
    pub fn lacks_opening_balance(&self) -> bool {
        self.day.as_ref().is_some_and(|day| day.balance_read_at.is_some())
    }

    /// Judges the funds by the limits that need no baseline, and changes none.
    pub(crate) fn see_floor_and_ceiling(&mut self, guards: &Guards, funds: Balance, now: Time) -> Vec<Alarm> {
        let fixed = Guards { daily_loss: None, drawdown: None, trailing_floor: None, ..guards.clone() };
        let mut reached = self.lock_outs_under(&fixed, funds, now);
        reached.retain(|lock_out| !self.is_locked_by(lock_out.guard, now));
        reached.into_iter().map(|lock_out| self.lock(lock_out)).collect()
    }

    /// Returns the lock-outs that these guards would bring about at once.
    pub fn lock_outs_under(&self, guards: &Guards, funds: Balance, now: Time) -> Vec<LockOut> {
        let mut trial = Self { lock_outs: Vec::new(), ..self.clone() };
        trial.see_funds(guards, funds, now);

        trial.lock_outs
    }

    /// Locks out if the time has come at which the account is to be flat.
    pub(crate) fn see_time(&mut self, guards: &Guards, now: Time) -> Option<Alarm> {
        let guard = Guard::FlatDuring;
        let window = guards
            .flat_window(now)
            .filter(|window| window.contains(&now) && !self.is_locked_by(guard, now))?;
        Some(self.lock(LockOut {
            guard,
            reason: format!("it is to be flat during {}", guards.flat_during.as_ref()?),
            since: now,
            until: Some(window.end),
            closes_copies: !guards.keep_copies_on.contains(&guard),
        }))
    }

    /// Updates the baselines, judges the funds by every guard, and returns the new warnings and lock-outs.
    pub(crate) fn see_funds(&mut self, guards: &Guards, funds: Balance, now: Time) -> Vec<Alarm> {
        let day_end = self.update_baselines(guards, funds, now);
        let equity = funds.equity;
        let shown_equity = equity.normalize();
        let mut alarms = Vec::new();
        for threshold in self.thresholds(guards) {
            let Threshold { guard, baseline, level } = threshold;
            // An account from which everything has been withdrawn has lost nothing.
            let is_emptied = baseline.is_zero() && equity.is_zero() && guard.has_baseline();
            if is_emptied || self.is_locked_by(guard, now) {
                continue;
            }
            let has_reached = |level| threshold.distance(equity, level) <= Decimal::ZERO;
            let limit = format!("the {} of {}", guard.in_words(), level.round_dp(2).normalize());
            if has_reached(level) {
                alarms.push(self.lock(LockOut {
                    guard,
                    reason: format!("equity was {shown_equity}, which reached {limit}"),
                    since: now,
                    until: (guard == Guard::DailyLoss).then_some(day_end),
                    closes_copies: !guards.keep_copies_on.contains(&guard),
                }));
            } else if has_reached(threshold.warning_level(guards)) {
                alarms.extend(self.warn(guard, format!("Equity is {shown_equity}, which is near {limit}")));
            }
        }
        if let (Some(day), Some(limit)) = (&self.day, guards.daily_profit)
            && self.daily_profit_level(guards).is_some_and(|level| equity >= level)
        {
            let profit = (equity - day.equity).normalize();
            let message =
                format!("The day's profit is {profit}, which has reached the consistency limit of {limit}");
            alarms.extend(self.warn(Guard::DailyProfit, message));
        }
        alarms
    }

    /// Takes the funds into the peaks, and begins a new day if the last has ended. Returns when the day ends.
    pub(super) fn update_baselines(&mut self, guards: &Guards, funds: Balance, now: Time) -> Time {
        let Balance { balance, equity, balance_version } = funds;
        self.balance_version = balance_version;
        self.peak = self.peak.max(Some(equity));
        self.trough = Some(self.trough.map_or(equity, |trough| trough.min(equity)));
        let ended_day = self.day.take_if(|day| day.ends_at <= now);
        self.peak_balance = self
            .peak_balance
            .max(ended_day.and_then(|day| day.balance))
            .filter(|_| guards.trailing_floor.is_some());
        let day = self.day.get_or_insert_with(|| Day {
            equity,
            balance: None,
            balance_read_at: None,
            ends_at: guards.day_around(now).end,
            warned: BTreeSet::new(),
        });
        if day.balance.is_none() && guards.needs_opening_balance() {
            day.balance = Some(balance);
            day.balance_read_at = balance_version;
        }
        day.ends_at
    }

    /// Returns a warning, unless the guard has given one today.
    fn warn(&mut self, guard: Guard, message: String) -> Option<Alarm> {
        self.day.as_mut()?.warned.insert(guard).then_some(Alarm { lock_out: None, message })
    }

    /// Puts the nearest guard of release 0.1.0 in the place of each newer one, and leaves out what only those need.
    pub fn in_first_release(mut self) -> Self {
        self.peak_balance = None;
        self.day = self.day.map(|day| Day {
            balance: None,
            balance_read_at: None,
            warned: day.warned.into_iter().map(Guard::in_first_release).collect(),
            ..day
        });
        self.lock_outs.iter_mut().for_each(|lock_out| lock_out.guard = lock_out.guard.in_first_release());
        self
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

    pub(super) fn is_locked_by(&self, guard: Guard, now: Time) -> bool {
        self.lock_outs.iter().any(|lock_out| lock_out.guard == guard && lock_out.is_in_force(now))
    }

    fn lock(&mut self, lock_out: LockOut) -> Alarm {
        self.lock_outs.retain(|old| old.guard != lock_out.guard);
        self.lock_outs.push(lock_out.clone());
        Alarm { message: lock_out.to_string(), lock_out: Some(lock_out) }
    }
}
