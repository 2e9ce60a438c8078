//! Requests to the broker and its events, for as long as one connection lasts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cfleet_copy_engine::{Event, TraderId};
use cfleet_runtime::lock;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use crate::cache::{Market, Symbols};
use crate::rate_limiter::Priority;
use crate::turns::Turns;
use crate::wire::{self, Frame, Payload};
use crate::{AccountDeal, Error, Permit, Result, translate};

/// An order that opens is decided anew if the rate limit has delayed it for this long.
const LONGEST_WAIT_TO_OPEN: Duration = Duration::from_secs(10);

/// A routine reading of an account takes three requests, so this keeps them all below a fifth of the broker's limit.
const ROUTINE_TURN: Duration = Duration::from_millis(350);
/// This gives the requests of one account that starts up the time to reach the queue, before the next is let in.
const START_UP_TURN: Duration = Duration::from_millis(5);

/// Something that the broker reports about an account without being asked.
#[derive(Debug, Clone)]
pub enum Notice {
    /// A position, an order or the balance has changed.
    Event(Event),
    /// An order has filled. This follows the [`Notice::Event`] of the same fill.
    Deal(Box<AccountDeal>),
    /// Some symbols have changed, and the next [`Account::catalog`](crate::Account::catalog) reads them again.
    SymbolsChanged,
}

pub type Reply = oneshot::Sender<Result<Frame>>;

/// A request on its way to the socket.
pub struct Job {
    pub frame: Frame,
    permit: Option<Permit>,
    stale_at: Option<Instant>,
    pub reply: Reply,
}

impl Job {
    /// Whether it must not be sent any more: it is too old, nobody awaits it, or its permit has ended.
    pub fn is_void(&self) -> bool {
        let is_stale = self.stale_at.is_some_and(|at| at <= Instant::now());
        is_stale || self.reply.is_closed() || self.permit.as_ref().is_some_and(|permit| !permit.is_valid())
    }

    pub fn give_up(self) {
        self.reply
            .send(Err(Error::NotSent("It waited too long, or the host has stopped sending".into())))
            .ok();
    }
}

/// The time from connecting until the connection breaks. Its requests and subscriptions end with it.
pub struct Session {
    jobs: mpsc::UnboundedSender<(Priority, Job)>,
    subscribers: Mutex<HashMap<TraderId, Vec<mpsc::UnboundedSender<Notice>>>>,
    pub symbols: Mutex<HashMap<TraderId, Symbols>>,
    pub markets: Mutex<HashMap<TraderId, Market>>,
    /// How many requests are waiting for the rate limit, other than those for history, which have a limit of their own.
    pub queue_length: watch::Sender<usize>,
    pub routine_readings: Turns,
    pub start_ups: Turns,
}

impl Session {
    /// Returns a session, and the channel on which its requests arrive for sending.
    pub fn new() -> (Arc<Self>, mpsc::UnboundedReceiver<(Priority, Job)>) {
        let (jobs, receiver) = mpsc::unbounded_channel();
        let queue_length = watch::Sender::new(0);
        let session = Self {
            jobs,
            subscribers: Mutex::default(),
            symbols: Mutex::default(),
            markets: Mutex::default(),
            routine_readings: Turns::new(ROUTINE_TURN, queue_length.subscribe()),
            start_ups: Turns::new(START_UP_TURN, queue_length.subscribe()),
            queue_length,
        };
        (Arc::new(session), receiver)
    }

    pub fn is_open(&self) -> bool {
        !self.jobs.is_closed()
    }

    pub fn log_out_all(&self) {
        lock(&self.subscribers).clear();
    }

    /// Sends a frame once, and waits for its answer.
    pub async fn send(&self, priority: Priority, frame: Frame, permit: Option<Permit>) -> Result<Frame> {
        let (reply, replied) = oneshot::channel();
        let stale_at =
            (priority == Priority::Open && permit.is_some()).then(|| Instant::now() + LONGEST_WAIT_TO_OPEN);
        self.jobs.send((priority, Job { frame, permit, stale_at, reply })).map_err(|_| disconnected())?;
        replied.await.unwrap_or_else(|_| Err(Error::Unanswered("the connection broke".into())))
    }

    /// Sends a request that needs no permit, and decodes its answer.
    pub async fn ask<R: Payload>(&self, priority: Priority, request: &impl Payload) -> Result<R> {
        let reply = self.send(priority, Frame::of(request), None).await?;
        reply.open().ok_or_else(|| Error::Unanswered(format!("it sent payload type {}", reply.payload_type)))
    }

    /// Returns a channel for the account's notices, which closes when the account has to log in again.
    pub fn subscribe(&self, account: TraderId) -> mpsc::UnboundedReceiver<Notice> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut subscribers = lock(&self.subscribers);
        if self.is_open() {
            let others = subscribers.entry(account).or_default();
            others.retain(|other| !other.is_closed());
            others.push(sender);
        }
        receiver
    }

    pub fn log_out(&self, account: TraderId) {
        lock(&self.subscribers).remove(&account);
        lock(&self.markets).remove(&account);
    }

    fn notify(&self, account: TraderId, notice: &Notice) {
        for subscriber in lock(&self.subscribers).get(&account).into_iter().flatten() {
            subscriber.send(notice.clone()).ok();
        }
    }

    /// Handles a frame that is an event. Returns an error if the broker is ending the connection.
    pub fn apply_event(&self, frame: &Frame) -> Result<()> {
        if let Some((account, event)) = translate::event(frame) {
            self.notify(account, &Notice::Event(event));
            if let Some(deal) = translate::reported_deal(frame) {
                self.notify(account, &Notice::Deal(Box::new(deal)));
            }
        } else if let Some(spot) = frame.open::<wire::SpotEvent>() {
            lock(&self.markets)
                .entry(TraderId(spot.ctid_trader_account_id))
                .and_modify(|market| market.apply_event(&spot));
        } else if let Some(changed) = frame.open::<wire::SymbolChangedEvent>() {
            lock(&self.symbols)
                .entry(TraderId(changed.ctid_trader_account_id))
                .or_default()
                .apply_event(&changed);
            self.notify(TraderId(changed.ctid_trader_account_id), &Notice::SymbolsChanged);
        } else if let Some(dropped) = frame.open::<wire::AccountDisconnectEvent>() {
            self.log_out(TraderId(dropped.ctid_trader_account_id));
        } else if let Some(invalidated) = frame.open::<wire::AccountsTokenInvalidatedEvent>() {
            for account in invalidated.ctid_trader_account_ids {
                self.log_out(TraderId(account));
            }
        } else if let Some(notice) = frame.open::<wire::ClientDisconnectEvent>() {
            return Err(Error::NotSent(format!(
                "the broker ended it: {}",
                cfleet_types::one_line(notice.reason())
            )));
        }
        Ok(())
    }
}

pub fn disconnected() -> Error {
    Error::NotSent("the connection to the broker is down".into())
}
