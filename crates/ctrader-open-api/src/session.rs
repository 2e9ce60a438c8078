//! Requests to the broker and its events, for as long as one connection lasts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cfleet_copy_engine::TraderId;
use cfleet_runtime::lock;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::market::Market;
use crate::pace::Urgency;
use crate::symbols::Symbols;
use crate::wire::{self, Frame, Payload};
use crate::{Error, Notice, Permit, Result, translate};

/// An order that opens is decided anew if the rate limit has held it up for this long.
const LONGEST_WAIT_TO_OPEN: Duration = Duration::from_secs(10);

pub type Reply = oneshot::Sender<Result<Frame>>;

pub struct Job {
    pub frame: Frame,
    permit: Option<Permit>,
    stale_at: Option<Instant>,
    pub reply: Reply,
}

impl Job {
    pub fn is_void(&self) -> bool {
        let is_stale = self.stale_at.is_some_and(|at| at <= Instant::now());
        is_stale || self.reply.is_closed() || self.permit.as_ref().is_some_and(|permit| !permit.holds())
    }

    pub fn give_up(self) {
        self.reply
            .send(Err(Error::NotSent("It waited too long, or the host has stopped sending".into())))
            .ok();
    }
}

/// One connected stretch. Its requests and subscriptions end with it.
pub struct Session {
    jobs: mpsc::UnboundedSender<(Urgency, Job)>,
    subscribers: Mutex<HashMap<TraderId, Vec<mpsc::UnboundedSender<Notice>>>>,
    pub symbols: Mutex<HashMap<TraderId, Symbols>>,
    pub markets: Mutex<HashMap<TraderId, Market>>,
}

impl Session {
    /// With the requests that are made of it.
    pub fn new() -> (Arc<Self>, mpsc::UnboundedReceiver<(Urgency, Job)>) {
        let (jobs, receiver) = mpsc::unbounded_channel();
        let (subscribers, symbols, markets) = Default::default();
        (Arc::new(Self { jobs, subscribers, symbols, markets }), receiver)
    }

    pub fn is_open(&self) -> bool {
        !self.jobs.is_closed()
    }

    pub fn log_out_all(&self) {
        lock(&self.subscribers).clear();
    }

    pub async fn send(&self, urgency: Urgency, frame: Frame, permit: Option<Permit>) -> Result<Frame> {
        let (reply, replied) = oneshot::channel();
        let stale_at =
            (urgency == Urgency::Open && permit.is_some()).then(|| Instant::now() + LONGEST_WAIT_TO_OPEN);
        self.jobs.send((urgency, Job { frame, permit, stale_at, reply })).map_err(|_| disconnected())?;
        replied.await.unwrap_or_else(|_| Err(Error::Unanswered("the connection broke".into())))
    }

    pub async fn ask<R: Payload>(&self, urgency: Urgency, request: &impl Payload) -> Result<R> {
        let reply = self.send(urgency, Frame::of(request), None).await?;
        reply.open().ok_or_else(|| Error::Unanswered(format!("it sent payload type {}", reply.payload_type)))
    }

    /// The channel closes when the account has to log in again.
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

    fn tell(&self, account: TraderId, notice: &Notice) {
        for subscriber in lock(&self.subscribers).get(&account).into_iter().flatten() {
            subscriber.send(notice.clone()).ok();
        }
    }

    pub fn hear(&self, frame: &Frame) -> Result<()> {
        if let Some((account, event)) = translate::event(frame) {
            self.tell(account, &Notice::Event(event));
        } else if let Some(spot) = frame.open::<wire::SpotEvent>() {
            lock(&self.markets)
                .entry(TraderId(spot.ctid_trader_account_id))
                .and_modify(|market| market.hear(&spot));
        } else if let Some(changed) = frame.open::<wire::SymbolChangedEvent>() {
            lock(&self.symbols).entry(TraderId(changed.ctid_trader_account_id)).or_default().hear(&changed);
            self.tell(TraderId(changed.ctid_trader_account_id), &Notice::SymbolsChanged);
        } else if let Some(dropped) = frame.open::<wire::AccountDisconnectEvent>() {
            self.log_out(TraderId(dropped.ctid_trader_account_id));
        } else if let Some(invalidated) = frame.open::<wire::AccountsTokenInvalidatedEvent>() {
            invalidated
                .ctid_trader_account_ids
                .into_iter()
                .for_each(|account| self.log_out(TraderId(account)));
        } else if let Some(farewell) = frame.open::<wire::ClientDisconnectEvent>() {
            return Err(Error::NotSent(format!(
                "the broker ended it: {}",
                cfleet_types::one_line(farewell.reason())
            )));
        }
        Ok(())
    }
}

pub fn disconnected() -> Error {
    Error::NotSent("the connection to the broker is down".into())
}
