//! Keeps a destination's [`GuardState`] current, and says when it needs saving.

use chrono::TimeDelta;

use super::account::Account;
use super::{Destination, GuardStateChange, Party, Query, Tick};
use crate::{Alarm, Balance, GuardState, Guards, Time};

/// The broker sends no event when equity changes, so it is polled, and more often while positions are open.
const POLL_WHILE_EXPOSED: TimeDelta = TimeDelta::seconds(2);
const POLL_WHILE_FLAT: TimeDelta = TimeDelta::seconds(5);

/// Shows one destination's equity and rejections to its guards.
pub struct GuardMonitor {
    pub watch: GuardState,
    /// The guard state as it was last submitted for saving.
    submitted: GuardState,
    revision: i64,
    alarms: Vec<Alarm>,
    /// The latest funds, until all guards have judged them.
    unjudged: Option<Balance>,
}

impl GuardMonitor {
    pub fn new(watch: GuardState) -> Self {
        Self { submitted: watch.clone(), watch, revision: 0, alarms: Vec::new(), unjudged: None }
    }

    /// Starts from the stored state, after a person has reset the guards.
    pub fn reset(&mut self, watch: GuardState) {
        *self = Self { revision: self.revision, ..Self::new(watch) };
    }

    pub fn see_funds(&mut self, funds: Balance) {
        self.unjudged = Some(funds);
    }

    /// Judges the latest funds. The daily loss and the drawdown wait until it is known how much of a change in the
    /// balance was deposited or withdrawn.
    pub fn judge(&mut self, destination: &Destination, account: &mut Account, tick: &mut Tick) {
        let guards = &destination.rules.guards;
        let Some(funds) = self.unjudged.take() else { return };
        if !guards.needs_equity() {
            return;
        }
        if let Some(gap) = self.watch.balance_gap(funds) {
            if !account.knows_transfers(gap) {
                self.unjudged = Some(funds);
                self.alarms.extend(self.watch.see_floor_and_ceiling(guards, funds, tick.now));
                tick.ask(Query::Transfers(destination.id, gap));
                return;
            }
            self.watch.allow_for_transfer(account.take_transfers(gap), guards, funds);
        }
        self.alarms.extend(self.watch.see_funds(guards, funds, tick.now));
    }

    /// Whether some guards have yet to judge the latest funds.
    pub fn is_behind(&self) -> bool {
        self.unjudged.is_some()
    }

    /// Counts towards the breaker an order that opens or adds, and has filled or been rejected.
    pub fn see_outcome(&mut self, guards: &Guards, is_rejected: bool, now: Time) {
        self.alarms.extend(self.watch.see_outcome(guards, is_rejected, now));
    }

    /// Asks for the destination's funds if its guards need them and it is time.
    pub fn poll(destination: &Destination, account: &Account, tick: &mut Tick) {
        let pause = if account.book.positions.is_empty() { POLL_WHILE_FLAT } else { POLL_WHILE_EXPOSED };
        let is_wanted = destination.rules.guards.needs_equity() && !tick.is_draining;
        if is_wanted && account.funds_read_at().is_none_or(|at| tick.is_due(at + pause)) {
            tick.ask(Query::Balance(Party::Destination(destination.id)));
        }
    }

    /// Returns the guard state if it has changed since the last call.
    pub fn take_unsaved(&mut self, destination: &Destination) -> Option<GuardStateChange> {
        if self.watch == self.submitted {
            return None;
        }
        self.submitted = self.watch.clone();
        self.revision += 1;
        Some(GuardStateChange {
            destination: destination.id,
            epoch: destination.watch_epoch,
            revision: self.revision,
            watch: self.watch.clone(),
            alarms: std::mem::take(&mut self.alarms),
        })
    }
}
