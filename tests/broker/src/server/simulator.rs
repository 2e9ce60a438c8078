//! All accounts and connections: logins, rate limits, the spreading of events, and faults.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use cfleet_ctrader_open_api::wire::{self, ClientPermissionScope, Frame, Payload};
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::oauth::Authority;
use super::{CLIENT_ID, CLIENT_SECRET};
use crate::brokers::OPENING_PRICES;
use crate::{Account, Millis, Refusal, waves};

const REQUESTS_PER_SECOND: usize = 50;
const HISTORY_REQUESTS_PER_SECOND: usize = 5;

/// A fault that a test injects.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fault {
    /// The next order is executed, and its connection breaks in place of the reply.
    LoseReply,
    /// The next order is lost with its connection.
    LoseOrder,
    /// The next order's connection breaks, and the order arrives at `ReleaseOrders`.
    HoldOrder,
    ReleaseOrders,
    /// The connections of this moment stay open, and never get anything again. It lasts until their clients hang up.
    Silence,
    Disconnect,
    /// From now on, every event is sent twice.
    RepeatEvents,
    /// The next refresh works, and its reply is an error.
    LoseTokens,
    /// The token service fails until `Heal`.
    TokenOutage,
    /// From now on, listing a token's accounts fails.
    ListOutage,
    /// Every account gets an event for each of its symbols, saying that it has changed.
    ChangeSymbols,
    /// From now on, every price that is sent is a tenth of the true one.
    BadTicks,
    /// Ends the faults that last or have not struck yet.
    Heal,
}

/// What the simulator has seen, for tests to check.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    pub connections: usize,
    pub over_limit: usize,
    /// How many requests there have been of each payload type.
    pub requests: BTreeMap<u32, usize>,
    pub refreshes: usize,
    /// Refresh tokens that were unknown or used.
    pub denials: usize,
    /// The faults that wait for their occasion, or that last.
    pub armed: Vec<Fault>,
    /// The time from the latest act or quote of a test to each order that has come since, whether it opens or closes.
    pub reactions: Vec<Duration>,
}

/// One connection to the Open API.
struct Client {
    frames: mpsc::UnboundedSender<Frame>,
    is_live: bool,
    is_known: bool,
    is_silenced: bool,
    /// The access token that each account is logged in with.
    logins: BTreeMap<i64, String>,
    /// The price that it was last sent, by account and symbol.
    spots: BTreeMap<(i64, i64), Option<wire::SpotEvent>>,
    /// The times of its last second's requests: first the ordinary ones, then those for history.
    recent: [VecDeque<Millis>; 2],
}

/// The whole state of the simulator.
pub struct Simulator {
    pub accounts: Vec<Account>,
    pub authority: Authority,
    pub tally: Tally,
    /// The numbers of the accounts whose prices a test has set. They no longer move with the time.
    pub quoted_accounts: BTreeSet<i64>,
    /// When the clock for [`Tally::reactions`] was last started.
    acted_at: Option<Instant>,
    /// The open connections. Dropping one closes it.
    clients: BTreeMap<usize, Client>,
    /// The orders that `HoldOrder` has delayed, each with the index of its account.
    delayed_orders: Vec<(usize, Frame)>,
}

/// What all requests about an account have in common.
#[derive(Message)]
struct Addressed {
    #[prost(int64, tag = 2)]
    account: i64,
}

impl Simulator {
    pub fn new(accounts: Vec<Account>, authority: Authority) -> Self {
        Self {
            accounts,
            authority,
            tally: Tally::default(),
            quoted_accounts: BTreeSet::new(),
            acted_at: None,
            clients: BTreeMap::new(),
            delayed_orders: Vec::new(),
        }
    }

    pub fn connect(&mut self, is_live: bool) -> (usize, mpsc::UnboundedReceiver<Frame>) {
        let (frames, receiver) = mpsc::unbounded_channel();
        self.tally.connections += 1;
        let (logins, spots, recent) = Default::default();
        let client = Client { frames, is_live, is_known: false, is_silenced: false, logins, spots, recent };
        self.clients.insert(self.tally.connections, client);
        (self.tally.connections, receiver)
    }

    pub fn disconnect(&mut self, client: usize) {
        self.clients.remove(&client);
        self.note_silence();
    }

    /// Lists [`Fault::Silence`] in the tally for as long as a silenced connection is open.
    fn note_silence(&mut self) {
        self.tally.armed.retain(|fault| *fault != Fault::Silence);
        if self.clients.values().any(|client| client.is_silenced) {
            self.tally.armed.push(Fault::Silence);
        }
    }

    pub fn receive(&mut self, client: usize, request: &Frame, now: Millis) {
        if request.payload_type == wire::HeartbeatEvent::KIND {
            return;
        }
        *self.tally.requests.entry(request.payload_type).or_default() += 1;
        let reply = self.answer(client, request, now).unwrap_or_else(|code| {
            Some(Frame::of(&wire::ErrorRes { error_code: code.into(), ..Default::default() }))
        });
        if let Some((client, reply)) = self.clients.get(&client).zip(reply) {
            client.send(Frame { client_msg_id: request.client_msg_id.clone(), ..reply });
        }
        if let Ok(index) = self.addressed_by(request) {
            self.settle_account(index, now);
        }
    }

    /// Measures [`Tally::reactions`] from now on.
    pub fn start_timing(&mut self) {
        self.tally.reactions.clear();
        self.acted_at = Some(Instant::now());
    }

    /// Executes what is due, and sends every client its accounts' events.
    pub fn settle(&mut self, now: Millis) {
        (0..self.accounts.len()).for_each(|index| self.settle_account(index, now));
    }

    /// Does that for the account with this index alone.
    pub fn settle_account(&mut self, index: usize, now: Millis) {
        let divisor = if self.tally.armed.contains(&Fault::BadTicks) { 10 } else { 1 };
        let copies = 1 + usize::from(self.tally.armed.contains(&Fault::RepeatEvents));
        let account = &mut self.accounts[index];
        while account.at(now).execute() {}
        let events = account.take_events();
        for client in self.clients.values_mut().filter(|client| client.logins.contains_key(&account.id)) {
            client.quote(account, divisor);
            events.iter().cycle().take(events.len() * copies).for_each(|event| client.send(event.clone()));
            if account.conditions.is_disabled {
                client.logins.remove(&account.id);
                client.spots.retain(|(id, _), _| *id != account.id);
                client.send(Frame::of(&wire::AccountDisconnectEvent { ctid_trader_account_id: account.id }));
            }
        }
    }

    /// Gives the accounts the made-up prices of this moment.
    pub fn move_prices(&mut self, now: Millis) {
        for (market, opening) in OPENING_PRICES {
            let price = opening * waves::factor(market, now);
            let moving =
                self.accounts.iter_mut().filter(|account| !self.quoted_accounts.contains(&account.number));
            moving.for_each(|account| account.at(now).set_price(market, price));
        }
        self.settle(now);
    }

    pub fn send_heartbeats(&self) {
        self.clients.values().for_each(|client| client.send(Frame::of(&wire::HeartbeatEvent {})));
    }

    /// Logs out every account whose token is no longer good.
    pub fn review_logins(&mut self, now: Millis) {
        for client in self.clients.values_mut() {
            let ended = client.logins.extract_if(.., |_, token| self.authority.consent(token, now).is_none());
            let ids: Vec<_> = ended.map(|(id, _)| id).collect();
            client.spots.retain(|(account, _), _| !ids.contains(account));
            if !ids.is_empty() {
                client.send(Frame::of(&wire::AccountsTokenInvalidatedEvent {
                    ctid_trader_account_ids: ids.clone(),
                }));
            }
            for ctid_trader_account_id in ids {
                client.send(Frame::of(&wire::AccountDisconnectEvent { ctid_trader_account_id }));
            }
        }
    }

    pub fn inject(&mut self, fault: Fault, now: Millis) {
        match fault {
            Fault::Silence => {
                self.clients.values_mut().for_each(|client| client.is_silenced = true);
                self.note_silence();
            }
            Fault::Disconnect => self.clients.clear(),
            Fault::Heal => self.tally.armed.clear(),
            Fault::ChangeSymbols => self.accounts.iter_mut().for_each(Account::change_symbols),
            Fault::ReleaseOrders => {
                for (account, order) in std::mem::take(&mut self.delayed_orders) {
                    self.accounts[account].at(now).trade(&order);
                }
            }
            _ => self.tally.armed.push(fault),
        }
    }

    /// Takes the first of these that is armed.
    pub fn take_armed(&mut self, faults: &[Fault]) -> Option<Fault> {
        let index = self.tally.armed.iter().position(|armed| faults.contains(armed))?;
        Some(self.tally.armed.remove(index))
    }

    /// Returns the index of the account that a request is about.
    fn addressed_by(&self, request: &Frame) -> Result<usize, Refusal> {
        let addressed = Addressed::decode(request.payload()).map_err(|_| "INVALID_REQUEST")?.account;
        self.accounts
            .iter()
            .position(|account| account.id == addressed)
            .ok_or("CH_CTID_TRADER_ACCOUNT_NOT_FOUND")
    }

    fn answer(&mut self, id: usize, request: &Frame, now: Millis) -> Result<Option<Frame>, Refusal> {
        let addressed = self.addressed_by(request);
        let Some(client) = self.clients.get_mut(&id) else { return Ok(None) };
        if !client.admits(request, now) {
            self.tally.over_limit += 1;
            return Err("REQUEST_FREQUENCY_EXCEEDED");
        }
        if let Some(login) = request.open::<wire::ApplicationAuthReq>() {
            client.is_known = (&*login.client_id, &*login.client_secret) == (CLIENT_ID, CLIENT_SECRET);
            let welcome = client.is_known.then(|| Frame::of(&wire::ApplicationAuthRes {}));
            return welcome.map(Some).ok_or("CH_CLIENT_AUTH_FAILURE");
        }
        if request.payload_type == wire::VersionReq::KIND {
            return Ok(Some(Frame::of(&wire::VersionRes { version: "simulated".into() })));
        }
        if !client.is_known {
            return Err("CH_CLIENT_NOT_AUTHENTICATED");
        }
        if let Some(wire::GetAccountListByAccessTokenReq { access_token }) = request.open() {
            return self.account_list(access_token, now).map(Some);
        }
        let index = addressed?;
        let account = &mut self.accounts[index];
        if account.conditions.is_deaf {
            return Ok(None);
        }
        if let Some(wire::AccountAuthReq { ctid_trader_account_id, access_token }) = request.open() {
            let consent = self.authority.consent(&access_token, now);
            consent.filter(|consent| consent.ctid == account.broker.ctid).ok_or("CH_ACCESS_TOKEN_INVALID")?;
            return if client.is_live != account.broker.is_live {
                Err("CANT_ROUTE_REQUEST")
            } else if account.conditions.is_disabled {
                Err("RET_ACCOUNT_DISABLED")
            } else if client.logins.insert(account.id, access_token).is_some() {
                Err("ALREADY_LOGGED_IN")
            } else {
                Ok(Some(Frame::of(&wire::AccountAuthRes { ctid_trader_account_id })))
            };
        }
        let token = client.logins.get(&account.id).ok_or("ACCOUNT_NOT_AUTHORIZED")?;
        let consent = self.authority.consent(token, now).ok_or("OA_AUTH_TOKEN_EXPIRED")?;
        if let Some(wire::SubscribeSpotsReq { ctid_trader_account_id, symbol_id }) = request.open() {
            if symbol_id.iter().any(|symbol| client.spots.contains_key(&(account.id, *symbol))) {
                return Err("ALREADY_SUBSCRIBED");
            }
            client.spots.extend(symbol_id.into_iter().map(|symbol| ((account.id, symbol), None)));
            return Ok(Some(Frame::of(&wire::SubscribeSpotsRes { ctid_trader_account_id })));
        }
        if account.conditions.fails_to_list_deals && request.open::<wire::DealListReq>().is_some() {
            return Err("TIMEOUT_ERROR");
        }
        match account.at(now).read(request) {
            None if consent.can_trade => Ok(self.trade(id, index, request)),
            None => Err("TRADING_NOT_ALLOWED"),
            reply => Ok(reply),
        }
    }

    fn trade(&mut self, client: usize, account: usize, request: &Frame) -> Option<Frame> {
        let is_order =
            [wire::NewOrderReq::KIND, wire::ClosePositionReq::KIND].contains(&request.payload_type);
        self.tally.reactions.extend(self.acted_at.filter(|_| is_order).map(|at| at.elapsed()));
        let fault = is_order
            .then(|| self.take_armed(&[Fault::LoseReply, Fault::LoseOrder, Fault::HoldOrder]))
            .flatten();
        if fault.is_some() {
            self.disconnect(client);
        }
        match fault {
            Some(Fault::LoseOrder) => {}
            Some(Fault::HoldOrder) => self.delayed_orders.push((account, request.clone())),
            _ => return self.accounts[account].trade(request),
        }
        None
    }

    fn account_list(&self, access_token: String, now: Millis) -> Result<Frame, Refusal> {
        if self.tally.armed.contains(&Fault::ListOutage) {
            return Err("CH_SERVER_NOT_REACHABLE");
        }
        let consent = self.authority.consent(&access_token, now).ok_or("CH_ACCESS_TOKEN_INVALID")?;
        let scope =
            if consent.can_trade { ClientPermissionScope::Trade } else { ClientPermissionScope::View };
        let owned = self.accounts.iter().filter(|account| account.broker.ctid == consent.ctid);
        let listed = owned.map(|account| wire::CtidTraderAccount {
            ctid_trader_account_id: account.id.unsigned_abs(),
            is_live: Some(account.broker.is_live),
            trader_login: Some(account.number),
        });
        Ok(Frame::of(&wire::GetAccountListByAccessTokenRes {
            access_token,
            permission_scope: Some(scope.into()),
            ctid_trader_account: listed.collect(),
        }))
    }
}

impl Client {
    fn send(&self, frame: Frame) {
        if !self.is_silenced {
            self.frames.send(frame).ok();
        }
    }

    /// Sends the client the prices that have changed.
    fn quote(&mut self, account: &Account, divisor: u64) {
        let divided = |spot: wire::SpotEvent| wire::SpotEvent {
            bid: spot.bid.map(|bid| bid / divisor),
            ask: spot.ask.map(|ask| ask / divisor),
            ..spot
        };
        let subscribed = self.spots.range_mut((account.id, i64::MIN)..=(account.id, i64::MAX));
        let spots = subscribed.map(|((_, symbol), last_sent)| (divided(account.spot(*symbol)), last_sent));
        let changed: Vec<_> = spots
            .filter_map(|(spot, last_sent)| {
                (last_sent.replace(spot.clone()).as_ref() != Some(&spot)).then_some(spot)
            })
            .collect();
        for spot in changed {
            if account.variant.has_one_sided_spots {
                self.send(Frame::of(&wire::SpotEvent { ask: None, ..spot }));
                self.send(Frame::of(&wire::SpotEvent { bid: None, ..spot }));
            } else {
                self.send(Frame::of(&spot));
            }
        }
    }

    /// Counts a request, and returns whether it is within the rate limit. Each limit is a sliding window of one second.
    fn admits(&mut self, request: &Frame, now: Millis) -> bool {
        let is_history = [
            wire::OrderListReq::KIND,
            wire::DealListReq::KIND,
            wire::DealListByPositionIdReq::KIND,
            wire::CashFlowHistoryListReq::KIND,
        ]
        .contains(&request.payload_type);
        let limit = if is_history { HISTORY_REQUESTS_PER_SECOND } else { REQUESTS_PER_SECOND };
        let recent = &mut self.recent[usize::from(is_history)];
        recent.retain(|at| now - at < 1000);
        let has_room = recent.len() < limit;
        recent.extend(has_room.then_some(now));
        has_room
    }
}
