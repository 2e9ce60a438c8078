//! Keeps one account's [`GuardState`] current, and says what to read for that and when to save it.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use rust_decimal::Decimal;

use super::{Alarm, BalanceGap, EquityBand, GuardState, Holdings};
use crate::{Balance, BalanceVersion, Event, Guards, Time, Transfer};

/// How often the broker's own figure is read although no tick and no event calls for it.
const CHECK_INTERVAL: TimeDelta = TimeDelta::seconds(15);
/// How soon after a change of the balance the funds are read, unless a reading that has it arrives first.
const PAUSE_AFTER_CHANGE: TimeDelta = TimeDelta::milliseconds(500);
/// How many changes of the balance are remembered.
const MAX_BALANCE_CHANGES: usize = 4096;

/// Shows one account's funds and rejections to its guards.
#[derive(Default)]
pub struct GuardMonitor {
    state: GuardState,
    /// The state as it was last handed out for saving.
    submitted: GuardState,
    alarms: Vec<Alarm>,
    /// The latest funds, with the time when they arrived.
    latest: Option<(Balance, Time)>,
    /// Whether some guards have yet to judge the latest funds.
    is_behind: bool,
    /// When an event told of a balance that is newer than that of the latest funds.
    outdated_at: Option<Time>,
    /// How much each change of the balance has deposited or withdrawn, which is nothing for a deal.
    balance_changes: BTreeMap<BalanceVersion, Decimal>,
    /// The latest gap for which the cash flow has been read.
    searched_gap: Option<BalanceGap>,
    /// How long the limits that have a baseline wait for [`Self::see_earlier_profit`].
    wait_for_earlier_profit: TimeDelta,
    /// Since when they have been waiting for it.
    waiting_since: Option<Time>,
}

impl GuardMonitor {
    /// Starts from the stored state.
    pub fn new(state: GuardState) -> Self {
        Self { submitted: state.clone(), state, ..Self::default() }
    }

    /// Makes the guards wait this long for [`Self::see_earlier_profit`] before they judge by the day's first reading.
    pub fn waiting_for_earlier_profit(self, wait: TimeDelta) -> Self {
        Self { wait_for_earlier_profit: wait, ..self }
    }

    /// Returns the state as it now stands.
    pub fn state(&self) -> &GuardState {
        &self.state
    }

    /// Makes a reading of the funds due at once, after a new login or a change of the guards.
    pub fn forget_funds(&mut self) {
        self.latest = None;
        self.is_behind = false;
    }

    /// Takes funds that the broker has stated. Two readings can overtake each other, and the older one is dropped.
    pub fn see_funds(&mut self, funds: Balance, now: Time) {
        if self.latest.is_some_and(|(latest, _)| latest.balance_version > funds.balance_version) {
            return;
        }
        self.latest = Some((funds, now));
        self.is_behind = true;
        let newest = self.balance_changes.last_key_value().map(|(version, _)| *version);
        self.outdated_at = self
            .outdated_at
            .and(Some(now))
            .filter(|_| funds.balance_version.is_some_and(|read| Some(read) < newest));
    }

    /// Takes an event of the account, which may tell of a change of its balance.
    pub fn see_event(&mut self, event: &Event, now: Time) {
        let change = match event {
            Event::Transfer(transfer) => Some(*transfer),
            Event::Order { position: Some(position), .. } => position.deal.and_then(|deal| {
                Some(Transfer { balance_version: deal.balance_version?, amount: Decimal::ZERO })
            }),
            _ => None,
        };
        if let Some(change) = change {
            self.note_balance_change(change);
            self.outdated_at.get_or_insert(now);
        }
    }

    /// Takes the cash flow that has been read for the gap.
    pub fn see_transfers(&mut self, gap: BalanceGap, transfers: Vec<Transfer>) {
        transfers.into_iter().for_each(|transfer| self.note_balance_change(transfer));
        self.searched_gap = Some(gap);
    }

    /// Counts towards the breaker an order that opens or adds, and has filled or been rejected.
    pub(crate) fn see_outcome(&mut self, guards: &Guards, is_rejected: bool, now: Time) {
        self.alarms.extend(self.state.see_outcome(guards, is_rejected, now));
    }

    /// Takes the profit of the deals that came before the day's first reading; see [`Day`](super::Day).
    pub fn see_earlier_profit(&mut self, up_to: BalanceVersion, profit: Decimal) {
        if let Some(day) = self.state.day.as_mut().filter(|day| day.balance_read_at == Some(up_to)) {
            day.balance = day.balance.map(|balance| balance - profit);
            day.balance_read_at = None;
            self.is_behind = self.latest.is_some();
        }
    }

    /// Judges the time and the latest funds. The limits that have a baseline wait until it is known how much of a
    /// change in the balance was deposited or withdrawn, and the gap is returned whose cash flow must be read for that.
    pub fn judge(&mut self, guards: &Guards, now: Time) -> Option<BalanceGap> {
        self.alarms.extend(self.state.see_time(guards, now));
        let was_behind = std::mem::take(&mut self.is_behind);
        let (funds, _) = self.latest.filter(|_| was_behind && guards.needs_equity())?;
        if let Some(gap) = self.state.balance_gap(funds) {
            if !self.knows_transfers(gap) {
                self.is_behind = true;
                self.alarms.extend(self.state.see_floor_and_ceiling(guards, funds, now));
                return Some(gap);
            }
            let past = self.balance_changes.extract_if(..=gap.up_to, |_, _| true);
            let amount =
                gap.net_amount(past.map(|(balance_version, amount)| Transfer { balance_version, amount }));
            self.state.allow_for_transfer(amount, guards, funds);
        }
        self.state.update_baselines(guards, funds, now);
        self.waiting_since = self.waiting_since.or(Some(now)).filter(|_| self.state.lacks_opening_balance());
        self.is_behind = self
            .waiting_since
            .is_some_and(|since| (since..since + self.wait_for_earlier_profit).contains(&now));
        self.alarms.extend(if self.is_behind {
            self.state.see_floor_and_ceiling(guards, funds, now)
        } else {
            self.state.see_funds(guards, funds, now)
        });
        None
    }

    /// Whether some guards have yet to judge the latest funds.
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Returns when the funds are next to be read for any reason, if the guards need them.
    pub fn funds_due(&self, guards: &Guards) -> Option<Time> {
        self.funds_outdated_at(guards).into_iter().chain(self.routine_check_due(guards)).min()
    }

    /// Returns when the funds are to be read although nothing has happened, if the guards need them.
    pub fn routine_check_due(&self, guards: &Guards) -> Option<Time> {
        self.latest.filter(|_| guards.needs_equity()).map(|(_, read_at)| read_at + CHECK_INTERVAL)
    }

    /// Returns from when the latest funds will not do, because there are none, the balance has changed or a day ends.
    pub fn funds_outdated_at(&self, guards: &Guards) -> Option<Time> {
        if !guards.needs_equity() {
            return None;
        }
        let Some((_, read_at)) = self.latest else { return Some(Time::MIN_UTC) };
        let day_end = self.state.day.as_ref().map(|day| day.ends_at).filter(|end| *end > read_at);
        let after_change = self.outdated_at.map(|at| at + PAUSE_AFTER_CHANGE);
        day_end.into_iter().chain(after_change).min()
    }

    /// Returns what is to be followed from price ticks, if anything.
    pub fn band(
        &self,
        guards: &Guards,
        holdings: impl FnOnce() -> Holdings,
        now: Time,
    ) -> Option<EquityBand> {
        let quiet = self.state.quiet_range(guards, self.latest?.0.equity, now)?;
        let (floor, ceiling) = self.state.floor_and_ceiling(guards, now);
        Some(EquityBand { holdings: holdings(), quiet, floor, ceiling })
    }

    /// Returns the state with the new alarms, if it has changed since the last call.
    pub fn take_unsaved(&mut self) -> Option<(GuardState, Vec<Alarm>)> {
        if self.state == self.submitted {
            return None;
        }
        self.submitted = self.state.clone();
        Some((self.state.clone(), std::mem::take(&mut self.alarms)))
    }

    /// Whether each change in the gap has had an event, or lies in a stretch for which the cash flow has been read.
    fn knows_transfers(&self, gap: BalanceGap) -> bool {
        let searched = self.searched_gap.filter(|searched| searched.after == gap.after);
        let rest = BalanceGap { after: searched.map_or(gap.after, |searched| searched.up_to), ..gap };
        let received = self.balance_changes.keys().filter(|version| rest.contains(**version)).count();
        received as i64 >= rest.up_to.0.saturating_sub(rest.after.0)
    }

    fn note_balance_change(&mut self, Transfer { balance_version, amount }: Transfer) {
        self.balance_changes.insert(balance_version, amount);
        if self.balance_changes.len() > MAX_BALANCE_CHANGES {
            self.balance_changes.pop_first();
        }
    }
}
