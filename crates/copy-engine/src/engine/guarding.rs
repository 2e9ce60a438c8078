//! Keeps a destination's [`Watch`] current, and says when it needs saving.

use chrono::TimeDelta;
use serde::Serialize;

use super::account::Account;
use super::{Destination, Party, Query, Round};
use crate::{Alarm, Balance, DestinationId, Guards, Time, Watch};

/// The broker tells of no change in equity, so it is asked.
const POLL_WHILE_EXPOSED: TimeDelta = TimeDelta::seconds(2);
const POLL_WHILE_FLAT: TimeDelta = TimeDelta::seconds(5);

/// A destination's watch as it now stands, and what its user has yet to be told.
#[derive(Debug, Serialize)]
pub struct WatchChange {
    pub destination: DestinationId,
    pub epoch: i32,
    /// Rises with each change that this host saves.
    pub revision: i64,
    pub watch: Watch,
    pub alarms: Vec<Alarm>,
}

pub struct Guarding {
    pub watch: Watch,
    /// The watch as it was last handed over for saving.
    handed: Watch,
    revision: i64,
    alarms: Vec<Alarm>,
    /// The latest funds, until all guards have judged them.
    unjudged: Option<Balance>,
}

impl Guarding {
    pub fn new(watch: Watch) -> Self {
        Self { handed: watch.clone(), watch, revision: 0, alarms: Vec::new(), unjudged: None }
    }

    /// A person has reset the guards.
    pub fn reset(&mut self, watch: Watch) {
        *self = Self { revision: self.revision, ..Self::new(watch) };
    }

    pub fn see_funds(&mut self, funds: Balance) {
        self.unjudged = Some(funds);
    }

    /// Judges the latest funds. The daily loss and the drawdown wait until it is known how much of a change in the
    /// balance was deposited or withdrawn.
    pub fn judge(&mut self, destination: &Destination, account: &mut Account, round: &mut Round) {
        let guards = &destination.rules.guards;
        let Some(funds) = self.unjudged.take().filter(|_| guards.watch_equity()) else { return };
        if let Some(gap) = self.watch.balance_gap(funds) {
            if !account.knows_transfers(gap) {
                self.unjudged = Some(funds);
                self.alarms.extend(self.watch.see_floor_and_ceiling(guards, funds, round.now));
                return round.ask(Query::Transfers(destination.id, gap));
            }
            self.watch.allow_for_transfer(account.take_transfers(gap), guards, funds);
        }
        self.alarms.extend(self.watch.see_funds(guards, funds, round.now));
    }

    pub fn is_behind(&self) -> bool {
        self.unjudged.is_some()
    }

    pub fn see_outcome(&mut self, guards: &Guards, is_rejected: bool, now: Time) {
        self.alarms.extend(self.watch.see_outcome(guards, is_rejected, now));
    }

    pub fn poll(destination: &Destination, account: &Account, round: &mut Round) {
        let pause = if account.book.positions.is_empty() { POLL_WHILE_FLAT } else { POLL_WHILE_EXPOSED };
        let is_wanted = destination.rules.guards.watch_equity() && !round.is_draining;
        if is_wanted && account.funds_read_at().is_none_or(|at| round.is_due(at + pause)) {
            round.ask(Query::Balance(Party::Destination(destination.id)));
        }
    }

    pub fn take_unsaved(&mut self, destination: &Destination) -> Option<WatchChange> {
        (self.watch != self.handed).then(|| {
            (self.handed, self.revision) = (self.watch.clone(), self.revision + 1);
            WatchChange {
                destination: destination.id,
                epoch: destination.watch_epoch,
                revision: self.revision,
                watch: self.watch.clone(),
                alarms: std::mem::take(&mut self.alarms),
            }
        })
    }
}
