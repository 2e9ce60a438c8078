//! Hosts, brokers and the journal on a virtual clock, with every message delayed at random.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cfleet_broker_simulator::brokers::asset_id;
use cfleet_broker_simulator::{Account, Millis};
use cfleet_copy_engine::{
    Answer, Balance, BalanceVersion, Batch, Catalog, Command, Destination, DestinationId, Engine, Input,
    Mode, Party, PathTag, PositionId, Query, ReadRequest, Rejection, Request, RequestId, Snapshot, Time,
    TraderId,
};
use cfleet_ctrader_open_api::wire::Frame;
use cfleet_ctrader_open_api::{Acceptances, Error, orders, translate};
use fastrand::Rng;
use serde_json::{Value, from_value};

use crate::journal::Journal;

/// Every simulation starts at this time, which is 15:06:40 UTC.
pub const START: Millis = 1_750_000_000_000;

/// Something that is planned for a moment of the virtual clock.
pub enum Event {
    /// A command reaches an account's broker, over the session of that number.
    Arrival { host: usize, account: usize, session: u32, command: Command },
    /// An account's broker does the next thing that is due.
    Execution { account: usize },
    /// A host's batch reaches the journal.
    Commit { host: usize, batch: Batch },
    /// An input reaches a host. Without an input, the host wakes because its plan said so.
    Delivery { host: usize, input: Option<Input> },
    /// A host logs an account in.
    Connection { host: usize, account: usize },
    /// A new host starts, with the next generation.
    Takeover,
}

pub struct Host {
    /// The host's engine, which is `None` once the host has stopped.
    pub engine: Option<Engine>,
    pub is_draining: bool,
    /// The copies whose stops it has changed, while the journal does not show that yet.
    pub unsaved_stops: Vec<(usize, PositionId)>,
    generation: u32,
    wake_at: Option<Millis>,
    sessions: Vec<Session>,
}

/// One host's connection to one account.
#[derive(Default, Clone)]
struct Session {
    number: u32,
    is_up: bool,
    /// A connection keeps the order of what it carries, each way.
    sent_until: Millis,
    received_until: Millis,
    unanswered: Vec<RequestId>,
}

/// The start of the `clientMsgId` of each request of a session.
fn message_prefix(host: usize, session: u32) -> String {
    format!("{host}/{session}/")
}

/// One profile's hosts, its accounts and its journal, with all that is planned to happen to them.
pub struct World {
    pub random: Rng,
    pub now: Millis,
    /// The source, and then the destinations.
    pub accounts: Vec<Account>,
    pub destinations: Vec<Destination>,
    pub mode: Mode,
    pub journal: Journal,
    pub hosts: Vec<Host>,
    pub agenda: BTreeMap<(Millis, u64), Event>,
    pub database_back_at: Millis,
    pub repeats_events: bool,
    /// What every account is said to have, whatever it has.
    pub fixed_funds: Option<Balance>,
    catalogs: Vec<Arc<Catalog>>,
    acceptances: Acceptances,
    /// The times at which each broker is due to do something by itself.
    wake_ups: BTreeSet<(usize, Millis)>,
    planned: u64,
}

pub fn time(millis: Millis) -> Time {
    Time::from_timestamp_millis(millis).unwrap()
}

fn funds_of(account: &Account) -> Balance {
    let [balance, equity] =
        [account.balance, account.equity()].map(|cents| translate::money(cents, None).unwrap());
    Balance { balance, equity, balance_version: Some(BalanceVersion(account.balance_version)) }
}

impl World {
    /// Does what a host does on price ticks: it reads the funds of each destination that has left its quiet range.
    pub fn follow_equity(&mut self) {
        for host in 0..self.hosts.len() {
            for index in 0..self.destinations.len() {
                let id = self.destinations[index].id;
                let funds = funds_of(&self.accounts[index + 1]);
                let band = self.hosts[host]
                    .engine
                    .as_ref()
                    .and_then(|engine| engine.equity_band(id, time(self.now)));
                if band.is_some_and(|band| !band.quiet.contains(&funds.equity)) {
                    let input = Some(Input::Balance(Party::Destination(id), funds));
                    self.plan(self.now, Event::Delivery { host, input });
                }
            }
        }
    }

    /// Creates a world with a host that is about to start. `rules` are those of each account after the first.
    pub fn new(random: Rng, accounts: Vec<Account>, rules: &[Value]) -> Self {
        let destinations = (1..).zip(rules).map(|(index, rules)| Destination {
            id: DestinationId(uuid::Uuid::from_u128(index as u128)),
            path: PathTag::of(TraderId(accounts[0].id), TraderId(accounts[index].id)),
            rules: from_value(rules.clone()).unwrap(),
            mode: Mode::Running,
            since: time(START),
            watch: Default::default(),
            watch_epoch: 0,
        });
        let destinations = destinations.collect();
        let catalog = |account: &Account| {
            let listings = account.broker.listings.iter();
            Arc::new(
                listings
                    .filter_map(|listing| translate::symbol_info(&listing.summary(), &listing.details()))
                    .collect(),
            )
        };
        let catalogs = accounts.iter().map(catalog).collect();
        let (journal, hosts, agenda) = Default::default();
        let mode = Mode::Running;
        let mut world = Self {
            random,
            now: START,
            accounts,
            destinations,
            mode,
            journal,
            hosts,
            agenda,
            catalogs,
            database_back_at: 0,
            repeats_events: false,
            fixed_funds: None,
            planned: 0,
            acceptances: Acceptances::default(),
            wake_ups: BTreeSet::new(),
        };
        world.plan(START, Event::Takeover);
        world.pass(0);
        world
    }

    pub fn plan(&mut self, at: Millis, event: Event) {
        self.planned += 1;
        self.agenda.insert((at, self.planned), event);
    }

    pub fn pass(&mut self, millis: Millis) {
        let end = self.now + millis;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end) {
            self.now = self.now.max(next.key().0);
            let event = next.remove();
            self.handle(event);
        }
        self.now = end;
        (0..self.accounts.len()).for_each(|account| self.touch(account));
    }

    /// Gives the latest host the settings as they now are, as after an edit.
    pub fn reconfigure(&mut self) {
        let host = self.hosts.len() - 1;
        let journal = self.journal.open();
        if let Some(engine) = &mut self.hosts[host].engine {
            engine.reconfigure(self.mode, self.destinations.clone(), journal);
        }
        self.deliver(self.now, host, Input::Confirmed);
    }

    /// The host drains and another takes over, as after SIGTERM.
    pub fn hand_over(&mut self) {
        let host = self.hosts.len() - 1;
        self.hosts[host].is_draining = true;
        self.deliver(self.now, host, Input::Drain);
    }

    /// Breaks a connection for that long. What is on its way to the broker may still arrive. What is on its way back is
    /// lost.
    pub fn disconnect(&mut self, host: usize, account: usize, millis: Millis) {
        let session = &mut self.hosts[host].sessions[account];
        if !std::mem::take(&mut session.is_up) {
            return;
        }
        session.number += 1;
        let at = session.received_until;
        let unanswered = std::mem::take(&mut session.unanswered);
        let party = self.party(account);
        self.deliver(at, host, Input::Disconnected(party, "It is logged out".into()));
        for request_id in unanswered {
            let Party::Destination(id) = party else { continue };
            let soon = self.soon();
            self.deliver(
                soon,
                host,
                Input::Answer(id, request_id, Answer::Unknown("the connection broke".into())),
            );
        }
        self.plan(at.max(self.now) + millis, Event::Connection { host, account });
    }

    pub fn is_current(&self, host: usize, account: usize, session: u32) -> bool {
        self.hosts[host].sessions[account].number == session
    }

    pub fn deliver(&mut self, at: Millis, host: usize, input: Input) {
        self.plan(at.max(self.now), Event::Delivery { host, input: Some(input) });
    }

    /// Sends the account's events to every host that is logged in, and has its broker work on.
    /// Returns the first of them that answers the message `asked`.
    fn broadcast(&mut self, account: usize, asked: Option<&Frame>) -> Option<Frame> {
        let events = self.accounts[account].at(self.now).take_events();
        let party = self.party(account);
        if !events.is_empty() {
            let soon = self.soon();
            self.plan(soon, Event::Execution { account });
        } else if let Some(due) = self.accounts[account].next_due()
            && self.wake_ups.insert((account, due))
        {
            self.plan(due, Event::Execution { account });
        }
        // An error goes only to the session that sent the order.
        let meaning = |frame: &Frame| match self.acceptances.rejection_in(frame) {
            Some(rejection) => Some((translate::event(&rejection)?.1, frame.client_msg_id.clone())),
            None => Some((translate::event(frame)?.1, None)),
        };
        let meanings: Vec<_> = events.iter().filter_map(meaning).collect();
        for (event, recipient) in
            meanings.iter().cycle().take(meanings.len() * (1 + usize::from(self.repeats_events)))
        {
            for host in 0..self.hosts.len() {
                let session = &self.hosts[host].sessions[account];
                let is_meant =
                    recipient.as_ref().is_none_or(|id| id.starts_with(&message_prefix(host, session.number)));
                if self.hosts[host].engine.is_some() && session.is_up && is_meant {
                    let at = self.next_delivery_at(host, account);
                    self.deliver(at, host, Input::Event(party, event.clone()));
                }
            }
        }
        events.into_iter().find(|event| asked.is_some_and(|asked| asked.client_msg_id == event.client_msg_id))
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Arrival { host, account, session, command } => {
                self.arrive(host, account, session, command)
            }
            Event::Execution { account } => {
                self.accounts[account].at(self.now).execute();
                self.broadcast(account, None);
            }
            Event::Commit { .. } | Event::Takeover if self.now < self.database_back_at => {
                self.plan(self.database_back_at, event);
            }
            Event::Commit { host, batch } => {
                if self.journal.write(self.hosts[host].generation, &batch) {
                    let soon = self.soon();
                    self.deliver(soon, host, Input::Saved);
                } else {
                    assert_ne!(self.hosts[host].generation, self.journal.generation, "refused: {batch:#?}");
                    self.hosts[host].engine = None;
                }
            }
            Event::Delivery { host, input } => self.run(host, input),
            Event::Connection { account, .. } if self.accounts[account].conditions.is_disabled => {
                self.plan(self.now + 1000, event);
            }
            Event::Connection { host, account } => {
                self.hosts[host].sessions[account].is_up = true;
                let at = self.next_delivery_at(host, account);
                self.deliver(at, host, Input::Connected(self.party(account)));
            }
            Event::Takeover => {
                self.journal.generation += 1;
                for destination in &mut self.destinations {
                    destination.watch =
                        self.journal.watches.get(&destination.id).cloned().unwrap_or_default();
                }
                self.hosts.push(Host {
                    engine: Some(Engine::new(self.mode, self.destinations.clone(), self.journal.open())),
                    is_draining: false,
                    unsaved_stops: Vec::new(),
                    generation: self.journal.generation,
                    wake_at: None,
                    sessions: vec![Session::default(); self.accounts.len()],
                });
                for account in 0..self.accounts.len() {
                    let soon = self.soon();
                    self.plan(soon, Event::Connection { host: self.hosts.len() - 1, account });
                }
            }
        }
    }

    fn run(&mut self, host: usize, input: Option<Input>) {
        let now = self.now;
        let state = &mut self.hosts[host];
        let is_stale = input.is_none() && state.wake_at.take_if(|at| *at == now).is_none();
        let Some(engine) = state.engine.as_mut().filter(|_| !is_stale) else { return };
        input.into_iter().for_each(|input| engine.take(input, time(now)));
        let plan = engine.decide(time(now));
        if engine.is_at_rest() && state.generation == self.journal.generation {
            state.unsaved_stops.clear();
        }
        if state.is_draining && engine.is_at_rest() {
            state.engine = None;
            self.plan(now, Event::Takeover);
        } else if let Some(next) = plan.next.map(|next| next.timestamp_millis())
            && state.wake_at.is_none_or(|at| next < at)
        {
            state.wake_at = Some(next);
            self.plan(next, Event::Delivery { host, input: None });
        }
        plan.commands.into_iter().for_each(|command| self.dispatch(host, command));
    }

    fn dispatch(&mut self, host: usize, command: Command) {
        let soon = self.soon();
        let party = match command {
            Command::Save(batch) => return self.plan(soon, Event::Commit { host, batch }),
            Command::Send(id, ..) => Party::Destination(id),
            Command::Read(read_request) => read_request.party(),
        };
        let account = (0..self.accounts.len()).find(|account| self.party(*account) == party).unwrap();
        if let Command::Send(_, _, Request::Protect { position, .. }) = command {
            self.hosts[host].unsaved_stops.push((account, position));
        }
        let session = &mut self.hosts[host].sessions[account];
        match command {
            Command::Send(id, request_id, _) if !session.is_up => {
                self.deliver(
                    soon,
                    host,
                    Input::Answer(id, request_id, Answer::Rejected(Rejection::Transient, "down".into())),
                );
            }
            _ if !session.is_up => {}
            _ => {
                if let Command::Send(_, request_id, _) = command {
                    session.unanswered.push(request_id);
                }
                session.sent_until = session.sent_until.max(soon);
                let at = session.sent_until;
                let session = session.number;
                self.plan(at, Event::Arrival { host, account, session, command });
            }
        }
    }

    fn arrive(&mut self, host: usize, index: usize, session: u32, command: Command) {
        self.broadcast(index, None);
        let account = &mut self.accounts[index];
        let reply = match command {
            Command::Send(id, request_id, request) => {
                let client_msg_id = Some(format!("{}{request_id:?}", message_prefix(host, session)));
                let request = Frame { client_msg_id, ..orders::request(TraderId(account.id), &request) };
                let reply = account.trade(&request).or(self.broadcast(index, Some(&request))).unwrap();
                self.hosts[host].sessions[index].unanswered.retain(|other| *other != request_id);
                Input::Answer(
                    id,
                    request_id,
                    Error::check(reply).map_or_else(Answer::from, |_| Answer::Accepted),
                )
            }
            Command::Read(ReadRequest::Snapshot { party, request_id, history_since }) => {
                let since = history_since.map_or(Millis::MAX, |since| since.timestamp_millis());
                let book = account.reconcile();
                let snapshot = Snapshot {
                    catalog: self.catalogs[index].clone(),
                    positions: book.position.iter().filter_map(translate::position).collect(),
                    orders: book.order.iter().filter_map(translate::order).collect(),
                    history: account.history(since, Millis::MAX).filter_map(translate::order).collect(),
                };
                Input::Snapshot(party, request_id, Ok(snapshot))
            }
            Command::Read(ReadRequest::Ask(Query::Balance(party))) => {
                Input::Balance(party, self.fixed_funds.unwrap_or(funds_of(account)))
            }
            Command::Read(ReadRequest::Ask(Query::Spot(id, symbol))) => {
                Input::Spot(id, symbol, translate::spot(&account.spot(symbol.0)).unwrap())
            }
            Command::Read(ReadRequest::Ask(Query::Transfers(id, gap))) => {
                let transfers = account.transfers(gap.since.timestamp_millis(), Millis::MAX);
                Input::Transfers(id, gap, transfers.filter_map(translate::transfer).collect())
            }
            Command::Read(ReadRequest::Ask(Query::Quote(id, symbol))) => {
                let symbol_info = self.catalogs[index].get(symbol).unwrap();
                let chain = account.chain(symbol_info.quote_asset.unwrap().0, asset_id(account.currency));
                let chain = Vec::from_iter(chain.iter().map(|step| (step.summary(), account.spot(step.id))));
                Input::Quote(
                    id,
                    symbol,
                    translate::quote(symbol_info, &account.spot(symbol.0), &chain).unwrap(),
                )
            }
            Command::Read(ReadRequest::Ask(Query::Deals(position))) => {
                let deals = account.deals_of(position.0).filter_map(translate::deal).collect();
                Input::Deals { position, deals, is_complete: true }
            }
            Command::Save(_) => unreachable!("it is not for a broker"),
        };
        // A host's tasks may reorder a reply and the events around it.
        if self.is_current(host, index, session) {
            let soon = self.soon();
            self.deliver(soon, host, reply);
        }
    }

    fn next_delivery_at(&mut self, host: usize, account: usize) -> Millis {
        let soon = self.soon();
        let received_until = &mut self.hosts[host].sessions[account].received_until;
        *received_until = soon.max(*received_until);
        *received_until
    }

    /// Returns when a message that is sent now arrives, which is mostly quickly, and now and then slowly.
    fn soon(&mut self) -> Millis {
        let longest = if self.random.u8(..16) == 0 { 400 } else { 20 };
        self.now + self.random.i64(0..longest)
    }

    fn party(&self, account: usize) -> Party {
        account.checked_sub(1).map_or(Party::Source, |index| Party::Destination(self.destinations[index].id))
    }

    /// Sends out the account's events, and has its broker execute what is due.
    pub fn touch(&mut self, account: usize) {
        self.broadcast(account, None);
        let soon = self.soon();
        self.plan(soon, Event::Execution { account });
    }
}
