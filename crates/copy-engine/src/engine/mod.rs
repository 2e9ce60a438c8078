//! The engine of one profile: a source, its destinations, and the writes to the journal that they share.
//!
//! A tick goes from [`Engine::decide`] through each [`destination`] to each of its trades. For a trade, [`step`]
//! decides the orders that must be journalled before they are sent, with the help of [`filter`], [`size`] and
//! [`entry_price`]. [`reconcile`] sends the requests that are safe to send twice.

mod account;
mod alerts;
mod correction;
mod destination;
mod entry_price;
mod exposure;
mod filter;

mod levels;
mod messages;
mod preview;
mod reconcile;
mod retries;
mod shadow;
mod size;
mod skip;
mod step;
mod tick;
mod tracked_entry;
mod trade;
mod view;

use std::collections::BTreeMap;

use chrono::TimeDelta;

use self::account::Account;
use self::alerts::Problems;
use self::destination::DestinationState;
use self::exposure::Exposure;
pub use self::exposure::OpenPosition;
pub use self::messages::{
    Alert, AlertKind, Batch, Command, Destination, GuardStateChange, Input, Party, Plan, Query, ReadRequest,
    RequestId, Snapshot,
};
pub use self::preview::{HypotheticalTrade, Preview};
use self::tick::Tick;
use crate::{DestinationId, Entry, EquityBand, Mode, Status, Time};

const PAUSE_BEFORE_ASKING_AGAIN: TimeDelta = TimeDelta::seconds(1);

/// Decides what one profile sends, reads and saves.
///
/// The host passes all that happens to [`Self::take`], calls [`Self::decide`], and carries out the plan.
pub struct Engine {
    mode: Mode,
    source: Account,
    destinations: BTreeMap<DestinationId, DestinationState>,
    unreadable: Problems<Party>,
    is_saving: bool,
    is_draining: bool,
    is_confirmed: bool,
    last_request_id: u64,
    asked: BTreeMap<Query, Option<Time>>,
}

impl Engine {
    /// Creates an engine with no account connected. `journal` is the entries that have a key and are not retired,
    /// oldest first.
    pub fn new(mode: Mode, destinations: Vec<Destination>, journal: Vec<Entry>) -> Self {
        let mut engine = Self {
            mode,
            source: Account::default(),
            destinations: BTreeMap::new(),
            unreadable: Problems::default(),
            is_saving: false,
            is_draining: false,
            is_confirmed: true,
            last_request_id: 0,
            asked: BTreeMap::new(),
        };
        engine.reconfigure(mode, destinations, journal);
        engine
    }

    /// Takes the profile as it now is, with its journal as in [`Self::new`]. The destinations that have not changed
    /// carry on undisturbed. Returns those that have, whose queued requests should not be sent any more.
    pub fn reconfigure(
        &mut self,
        mode: Mode,
        destinations: Vec<Destination>,
        journal: Vec<Entry>,
    ) -> Vec<DestinationId> {
        let is_mode_new = std::mem::replace(&mut self.mode, mode) != mode;
        let mut before = std::mem::take(&mut self.destinations);
        let mut added = BTreeMap::new();
        let mut changed = Vec::new();
        for destination in destinations {
            let id = destination.id;
            let Some(mut state) = before.remove(&id) else {
                added.insert(id, DestinationState::new(destination));
                continue;
            };
            if state.reconfigure(destination) || is_mode_new {
                state.withdraw_unsent();
                changed.push(id);
            }
            self.destinations.insert(id, state);
        }
        for entry in journal {
            if let Some(state) = added.get_mut(&entry.destination) {
                state.restore(entry);
            } else if entry.status == Status::Dismissed {
                self.with_destination(entry.destination, |state| state.dismiss(&entry));
            }
        }
        self.destinations.append(&mut added);
        for removed in before.into_keys().map(Party::Destination) {
            self.unreadable.forget(removed);
            self.asked.retain(|query, _| query.party() != removed);
        }
        changed
    }

    /// Records an input. Nothing is decided until [`Self::decide`] is called.
    pub fn take(&mut self, input: Input, now: Time) {
        match input {
            Input::Connected(party) => {
                self.asked.retain(|query, _| query.party() != party);
                match party {
                    Party::Source => self.source.connect(now),
                    Party::Destination(id) => self.with_destination(id, |state| state.connect(now)),
                }
            }
            Input::Disconnected(party, reason) => {
                self.with_account(party, |account| account.disconnect(Some(reason)))
            }
            Input::Event(Party::Source, event) => self.source.apply_event(event, now),
            Input::Event(Party::Destination(id), event) => {
                self.destinations
                    .entry(id)
                    .and_modify(|state| state.apply_event(event, &self.source.book, now));
            }
            Input::SymbolsChanged(party) => self.with_account(party, |account| account.recheck(now)),
            Input::Snapshot(Party::Source, request_id, snapshot) => {
                self.source.refresh(request_id, snapshot, now);
            }
            Input::Snapshot(Party::Destination(id), request_id, snapshot) => {
                self.with_destination(id, |state| state.refresh(request_id, snapshot, now));
            }
            Input::Balance(party, funds) => {
                self.asked.remove(&Query::Balance(party));
                match party {
                    Party::Source => self.source.set_funds(funds, now),
                    Party::Destination(id) => self.with_destination(id, |state| state.see_funds(funds, now)),
                }
            }
            Input::Quote(id, symbol, quote) => {
                self.asked.remove(&Query::Quote(id, symbol));
                self.with_destination(id, |state| state.account.set_quote(symbol, quote, now));
            }
            Input::Spot(id, symbol, spot) => {
                self.asked.remove(&Query::Spot(id, symbol));
                self.with_destination(id, |state| state.account.set_spot(symbol, spot, now));
            }
            Input::Transfers(id, gap, transfers) => {
                self.asked.remove(&Query::Transfers(id, gap));
                self.with_destination(id, |state| state.see_transfers(gap, transfers));
            }
            Input::Deals { position, deals, is_complete } => {
                self.ask_again_later(Query::Deals(position), now);
                self.source.book.explain(position, deals, is_complete);
            }
            Input::NoAnswer(query, reason) => {
                self.ask_again_later(query, now);
                self.with_account(query.party(), |account| {
                    match query {
                        Query::Balance(_) => account.funds_problem = Some(reason.clone()),
                        Query::Transfers(..) => account.transfers_problem = Some(reason.clone()),
                        _ => {}
                    }
                    account.latest_failure = Some(reason);
                });
            }
            Input::Answer(id, request_id, answer) => {
                self.with_destination(id, |state| state.answer(request_id, &answer, now))
            }
            Input::Saved => {
                self.is_saving = false;
                self.destinations.values_mut().for_each(DestinationState::mark_saved);
            }
            Input::Unconfirmed => self.is_confirmed = false,
            Input::Confirmed => self.is_confirmed = true,
            Input::Drain => self.is_draining = true,
        }
    }

    /// Compares the books with the journal, and returns what to do. Call it after any input, and at the time that the
    /// last plan named.
    pub fn decide(&mut self, now: Time) -> Plan {
        self.asked.retain(|_, again| again.is_none_or(|again| again > now));
        let mut tick = Tick {
            now,
            mode: self.mode,
            is_draining: self.is_draining,
            is_confirmed: self.is_confirmed,
            is_source_stale: false,
            plan: Plan { commands: Vec::new(), next: None },
            last_request_id: &mut self.last_request_id,
            asked: &mut self.asked,
        };
        for state in self.destinations.values_mut() {
            state.decide(&self.source, &mut tick);
        }
        if tick.is_source_stale {
            self.source.mark_stale();
        }
        self.source.keep_fresh(Party::Source, None, &mut tick);
        if self.is_saving {
            return tick.plan;
        }

        let source = self.source.problem().map(|problem| (Party::Source, problem.to_owned()));
        let destinations = self
            .destinations
            .iter()
            .filter_map(|(id, state)| Some((Party::Destination(*id), state.why_unreadable()?)));
        let unreadable = source.into_iter().chain(destinations).collect();
        let mut alerts = self.unreadable.alerts(unreadable, &mut tick);
        alerts.extend(self.destinations.values_mut().filter_map(|state| state.alert(&mut tick)));
        let entries: Vec<_> =
            self.destinations.values_mut().flat_map(DestinationState::take_unsaved).collect();
        let watches: Vec<_> =
            self.destinations.values_mut().filter_map(DestinationState::take_unsaved_guard_state).collect();
        self.is_saving = !entries.is_empty() || !watches.is_empty() || !alerts.is_empty();
        if self.is_saving {
            tick.plan.commands.push(Command::Save(Batch { entries, watches, alerts }));
        }
        tick.plan
    }

    /// Whether no order awaits its outcome, and all is saved.
    pub fn is_at_rest(&self) -> bool {
        !self.is_saving && self.destinations.values().all(DestinationState::is_at_rest)
    }

    /// Returns why the account cannot be read, or else what is wrong with its copies.
    pub fn problem(&self, party: Party) -> Option<String> {
        match party {
            Party::Source => self.source.problem().map(str::to_owned),
            Party::Destination(id) => self.destinations.get(&id)?.problem(),
        }
    }

    /// Returns the source's positions and pending orders, or a destination's copies, once the account has been read.
    pub fn positions(&self, party: Party) -> Option<Vec<OpenPosition>> {
        match party {
            Party::Source => {
                Some(OpenPosition::all(Exposure::at_source(&self.source.book), self.source.catalog()?))
            }
            Party::Destination(id) => self.destinations.get(&id)?.positions(),
        }
    }

    /// Returns what the host is to follow for a destination's guards. It reports with [`Input::Balance`].
    pub fn equity_band(&self, id: DestinationId, now: Time) -> Option<EquityBand> {
        self.destinations.get(&id)?.equity_band(now)
    }

    fn ask_again_later(&mut self, query: Query, now: Time) {
        self.asked.insert(query, Some(now + PAUSE_BEFORE_ASKING_AGAIN));
    }

    fn with_destination(&mut self, id: DestinationId, change: impl FnOnce(&mut DestinationState)) {
        self.destinations.entry(id).and_modify(change);
    }

    fn with_account(&mut self, party: Party, change: impl FnOnce(&mut Account)) {
        match party {
            Party::Source => change(&mut self.source),
            Party::Destination(id) => self.with_destination(id, |state| change(&mut state.account)),
        }
    }
}
