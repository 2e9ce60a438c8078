//! One profile: a source, its destinations, and the writes to the journal that they share.

mod account;
mod alerts;
mod correction;
mod entry_price;
mod filter;
mod guarding;
mod levels;
mod line;
mod messages;
mod mirror;
mod preview;
mod retries;
mod shadow;
mod size;
mod step;
mod trade;
mod view;

use std::collections::BTreeMap;

use chrono::TimeDelta;

use self::account::Account;
use self::alerts::Problems;
pub use self::alerts::{Alert, AlertKind};
pub use self::guarding::WatchChange;
pub use self::messages::{
    Batch, Command, Destination, Input, Party, Plan, Query, Reading, RequestId, Snapshot,
};
use self::mirror::Mirror;
pub use self::preview::{HypotheticalTrade, Preview};
use self::view::Holding;
pub use self::view::OpenPosition;
use crate::{DestinationId, Entry, Mode, Request, Status, Time};

/// How many entries of what was safe to do wait for Postgres before the oldest are dropped.
const MOST_UNSAVED_NOTES: usize = 10_000;
const PAUSE_BEFORE_ASKING_AGAIN: TimeDelta = TimeDelta::seconds(1);

/// What one round of deciding has come to so far.
struct Round<'a> {
    now: Time,
    mode: Mode,
    is_draining: bool,
    /// Whether this host is known to be the profile's.
    is_confirmed: bool,
    doubts_source: bool,
    plan: Plan,
    tickets: &'a mut u64,
    /// When each thing may be asked for again. It is `None` until it is answered.
    asked: &'a mut BTreeMap<Query, Option<Time>>,
}

impl Round<'_> {
    /// Whether the time has come. If not, the engine wakes then.
    fn is_due(&mut self, time: Time) -> bool {
        if time > self.now {
            self.plan.next = Some(self.plan.next.map_or(time, |next| next.min(time)));
        }
        time <= self.now
    }

    fn ticket(&mut self) -> RequestId {
        *self.tickets += 1;
        RequestId(*self.tickets)
    }

    fn send(&mut self, destination: DestinationId, request: Request) -> RequestId {
        let ticket = self.ticket();
        self.plan.commands.push(Command::Send(destination, ticket, request));
        ticket
    }

    fn ask(&mut self, question: Query) {
        let again = *self.asked.entry(question).or_insert_with(|| {
            self.plan.commands.push(Command::Read(Reading::Ask(question)));
            None
        });
        if let Some(time) = again {
            self.is_due(time);
        }
    }
}

pub struct Engine {
    mode: Mode,
    source: Account,
    mirrors: BTreeMap<DestinationId, Mirror>,
    unreadable: Problems<Party>,
    is_saving: bool,
    is_draining: bool,
    is_confirmed: bool,
    tickets: u64,
    asked: BTreeMap<Query, Option<Time>>,
}

impl Engine {
    /// `journal` is the entries that have a key and are not retired, oldest first.
    pub fn new(mode: Mode, destinations: Vec<Destination>, journal: Vec<Entry>) -> Self {
        let mut engine = Self {
            mode,
            source: Account::default(),
            mirrors: BTreeMap::new(),
            unreadable: Problems::default(),
            is_saving: false,
            is_draining: false,
            is_confirmed: true,
            tickets: 0,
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
        let (mut before, mut added, mut changed) =
            (std::mem::take(&mut self.mirrors), BTreeMap::new(), Vec::new());
        for destination in destinations {
            let id = destination.id;
            let Some(mut mirror) = before.remove(&id) else {
                added.insert(id, Mirror::new(destination));
                continue;
            };
            if mirror.reconfigure(destination) || is_mode_new {
                mirror.withdraw_unsent();
                changed.push(id);
            }
            self.mirrors.insert(id, mirror);
        }
        for entry in journal {
            if let Some(mirror) = added.get_mut(&entry.destination) {
                mirror.restore(entry);
            } else if entry.status == Status::Dismissed {
                self.mirror(entry.destination, |mirror| mirror.dismiss(&entry));
            }
        }
        self.mirrors.append(&mut added);
        for removed in before.into_keys().map(Party::Destination) {
            self.unreadable.forget(removed);
            self.asked.retain(|question, _| question.party() != removed);
        }
        changed
    }

    pub fn take(&mut self, input: Input, now: Time) {
        match input {
            Input::Connected(party) => {
                self.asked.retain(|question, _| question.party() != party);
                match party {
                    Party::Source => self.source.connect(now),
                    Party::Destination(id) => self.mirror(id, |mirror| mirror.connect(now)),
                }
            }
            Input::Disconnected(party, reason) => {
                self.account(party, |account| account.disconnect(Some(reason)))
            }
            Input::Event(Party::Source, event) => self.source.hear(event, now),
            Input::Event(Party::Destination(id), event) => {
                self.mirrors.entry(id).and_modify(|mirror| mirror.hear(event, &self.source.book, now));
            }
            Input::SymbolsChanged(party) => self.account(party, |account| account.recheck(now)),
            Input::Snapshot(Party::Source, ticket, snapshot) => {
                drop(self.source.refresh(ticket, snapshot, now))
            }
            Input::Snapshot(Party::Destination(id), ticket, snapshot) => {
                self.mirror(id, |mirror| mirror.refresh(ticket, snapshot, now));
            }
            Input::Balance(party, funds) => {
                self.asked.remove(&Query::Balance(party));
                match party {
                    Party::Source => self.source.set_funds(funds, now),
                    Party::Destination(id) => self.mirror(id, |mirror| mirror.see_funds(funds, now)),
                }
            }
            Input::Quote(id, symbol, quote) => {
                self.asked.remove(&Query::Quote(id, symbol));
                self.mirror(id, |mirror| mirror.account.set_quote(symbol, quote, now));
            }
            Input::Spot(id, symbol, spot) => {
                self.asked.remove(&Query::Spot(id, symbol));
                self.mirror(id, |mirror| mirror.account.set_spot(symbol, spot, now));
            }
            Input::Transfers(id, gap, transfers) => {
                self.asked.remove(&Query::Transfers(id, gap));
                self.mirror(id, |mirror| mirror.account.set_transfers(gap, transfers));
            }
            Input::Deals { position, deals, is_whole } => {
                self.ask_again_later(Query::Deals(position), now);
                self.source.book.explain(position, deals, is_whole);
            }
            Input::NoAnswer(question, reason) => {
                self.ask_again_later(question, now);
                self.account(question.party(), |account| {
                    match question {
                        Query::Balance(_) => account.funds_problem = Some(reason.clone()),
                        Query::Transfers(..) => account.transfers_problem = Some(reason.clone()),
                        _ => {}
                    }
                    account.latest_failure = Some(reason);
                });
            }
            Input::Answer(id, ticket, answer) => {
                self.mirror(id, |mirror| mirror.answer(ticket, &answer, now))
            }
            Input::Saved => {
                self.is_saving = false;
                self.mirrors.values_mut().for_each(Mirror::saved);
            }
            Input::Unconfirmed => self.is_confirmed = false,
            Input::Confirmed => self.is_confirmed = true,
            Input::Drain => self.is_draining = true,
        }
    }

    /// To be called after any input, and at the time that the last plan named.
    pub fn decide(&mut self, now: Time) -> Plan {
        self.asked.retain(|_, again| again.is_none_or(|again| again > now));
        let mut round = Round {
            now,
            mode: self.mode,
            is_draining: self.is_draining,
            is_confirmed: self.is_confirmed,
            doubts_source: false,
            plan: Plan { commands: Vec::new(), next: None },
            tickets: &mut self.tickets,
            asked: &mut self.asked,
        };
        for mirror in self.mirrors.values_mut() {
            mirror.decide(&self.source, &mut round);
        }
        if round.doubts_source {
            self.source.doubt_book();
        }
        self.source.keep_fresh(Party::Source, None, &mut round);
        if self.is_saving {
            return round.plan;
        }

        let source = self.source.problem().map(|problem| (Party::Source, problem.to_owned()));
        let destinations = self.mirrors.iter();
        let destinations =
            destinations.filter_map(|(id, mirror)| Some((Party::Destination(*id), mirror.why_unreadable()?)));
        let mut alerts = self.unreadable.alerts(source.into_iter().chain(destinations).collect(), &mut round);
        alerts.extend(self.mirrors.values_mut().filter_map(|mirror| mirror.alert(&mut round)));
        let entries: Vec<_> = self.mirrors.values_mut().flat_map(Mirror::take_unsaved).collect();
        let watches: Vec<_> = self.mirrors.values_mut().filter_map(Mirror::take_unsaved_watch).collect();
        self.is_saving = !entries.is_empty() || !watches.is_empty() || !alerts.is_empty();
        round.plan.commands.extend(self.is_saving.then_some(Command::Save(Batch {
            entries,
            watches,
            alerts,
        })));
        round.plan
    }

    /// Whether no order awaits its outcome, and all is saved.
    pub fn is_at_rest(&self) -> bool {
        !self.is_saving && self.mirrors.values().all(Mirror::is_at_rest)
    }

    /// Why the account cannot be read, or else what is wrong with its copies.
    pub fn problem(&self, party: Party) -> Option<String> {
        match party {
            Party::Source => self.source.problem().map(str::to_owned),
            Party::Destination(id) => self.mirrors.get(&id)?.problem(),
        }
    }

    /// The source's positions and pending orders, or a destination's copies. Returns `None` until it has been read.
    pub fn positions(&self, party: Party) -> Option<Vec<OpenPosition>> {
        match party {
            Party::Source => {
                Some(OpenPosition::all(Holding::at_source(&self.source.book), self.source.catalog()?))
            }
            Party::Destination(id) => self.mirrors.get(&id)?.positions(),
        }
    }

    fn ask_again_later(&mut self, question: Query, now: Time) {
        self.asked.insert(question, Some(now + PAUSE_BEFORE_ASKING_AGAIN));
    }

    fn mirror(&mut self, id: DestinationId, change: impl FnOnce(&mut Mirror)) {
        self.mirrors.entry(id).and_modify(change);
    }

    fn account(&mut self, party: Party, change: impl FnOnce(&mut Account)) {
        match party {
            Party::Source => change(&mut self.source),
            Party::Destination(id) => self.mirror(id, |mirror| change(&mut mirror.account)),
        }
    }
}
