//! The host of one account that is watched, or is being flattened.
//!
//! Its three jobs run side by side, so that none waits for another: it keeps the books, it guards, and it flattens.
//! The last two go on while Postgres is away, for as long as the lease is certain to last.

mod bookkeeping;
mod flattening;
mod guarding;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cfleet_api_types::{BrokerAccount, BrokerAccountId};
use cfleet_copy_engine::Event;
use cfleet_ctrader_open_api::{Account, AccountDeal, Notice, Permit};
use cfleet_runtime::lock;
use tokio::sync::{Notify, broadcast, mpsc, watch};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use self::guarding::GuardInput;
use super::feed::{News, feed};
use super::host::Controls;
use super::mailbox::Failure;
use crate::brokers::AccountStatement;
use crate::context::Context;
use crate::store::{WatchAssignment, WatchToken};

/// How often the settings are read, and the guards' condition is stored, without any other occasion.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How long a host that is asked to drain goes on if it has a lock-out that is not stored yet.
const WAIT_FOR_LOCK_OUT: Duration = Duration::from_secs(5);

/// What the jobs of one host share.
struct Host {
    context: Arc<Context>,
    token: WatchToken,
    permit: Permit,
    account: BrokerAccount,
    settings: watch::Sender<WatchAssignment>,
    /// The logged-in account, or why there is none.
    session: watch::Sender<Result<Account, String>>,
    guard_inputs: mpsc::UnboundedSender<GuardInput>,
    /// Why the guards cannot judge the account.
    guard_problem: Mutex<Option<String>>,
    /// Whether a guard has locked the account out, and the flattening for that has yet to be read from Postgres.
    has_unstored_lock_out: watch::Sender<bool>,
    /// The deals that have come as events, and are not stored yet.
    reported_deals: Mutex<Vec<AccountDeal>>,
    /// Hands the bookkeeping each statement that the guards have read, if it is waiting for one.
    statements: broadcast::Sender<AccountStatement>,
    /// Wakes the bookkeeping.
    changed: Notify,
    /// Why the broker has not filled the latest close that it had accepted.
    failed_close: Mutex<Option<String>>,
}

/// Hosts the account until it is asked to drain. `owner` is the supervisor that owns the lease.
///
/// Only a lock-out is left to store then, since each of its requests is safe for the next host to send again.
pub async fn host(
    context: Arc<Context>,
    owner: Uuid,
    id: BrokerAccountId,
    controls: Controls,
) -> Result<(), Failure> {
    let Controls { permit, reload, drain } = controls;
    let has_unstored_lock_out = watch::Sender::new(false);
    let mut unstored = has_unstored_lock_out.subscribe();
    let drained = async {
        drain.cancelled().await;
        timeout(WAIT_FOR_LOCK_OUT, unstored.wait_for(|is_unstored| !is_unstored)).await.map(drop).ok();
    };
    let work = async {
        let store = &context.store;
        let token = store.begin_watching(owner, id).await?.ok_or(Failure::Superseded)?;
        let settings = store.watch_assignment(token).await?.ok_or(Failure::Superseded)?;
        let (guard_inputs, inputs) = mpsc::unbounded_channel();
        let host = Host {
            context: context.clone(),
            token,
            permit: permit.clone(),
            account: settings.account.clone(),
            settings: watch::Sender::new(settings),
            session: watch::Sender::new(Err("Connecting".into())),
            guard_inputs,
            guard_problem: Mutex::new(Some("Connecting".into())),
            has_unstored_lock_out,
            reported_deals: Mutex::default(),
            statements: broadcast::Sender::new(1),
            changed: Notify::new(),
            failed_close: Mutex::default(),
        };
        let tokens = store.tokens_of(id).await;
        let until_urgent = || host.until_flattening();
        let feed = feed(context.clone(), host.account.clone(), tokens, until_urgent, |news| host.hear(news));
        tokio::select! {
            () = feed => Ok(()),
            failure = host.follow_settings(&reload) => Err(failure),
            failure = host.guard(inputs) => Err(failure),
            never = host.flatten() => match never {},
            never = host.keep_books() => match never {},
        }
    };
    tokio::select! {
        biased;
        () = drained => Ok(()),
        () = permit.lapsed() => Err(Failure::LeaseLapsed),
        outcome = work => outcome,
    }
}

impl Host {
    fn hear(&self, news: News) {
        match news {
            News::LoggedIn(session) => drop(self.session.send_replace(Ok(session))),
            News::LoggedOut(problem) => drop(self.session.send_replace(Err(problem))),
            News::Notice(Notice::Deal(deal)) if self.settings.borrow().is_watched => {
                lock(&self.reported_deals).push(*deal)
            }
            News::Notice(Notice::Event(Event::Trailed { .. }) | Notice::Deal(_) | Notice::SymbolsChanged) => {
                return;
            }
            News::Notice(Notice::Event(event)) => {
                if let Event::Order { order, .. } = &event
                    && order.is_closing
                {
                    *lock(&self.failed_close) = order.failure();
                }
                self.guard_inputs.send(GuardInput::Event(event)).ok();
            }
        }
        self.changed.notify_one();
    }

    async fn until_flattening(&self) {
        self.settings.subscribe().wait_for(|settings| !settings.flattenings.is_empty()).await.ok();
    }

    /// Reads the settings whenever they have changed, and stores whether the guards can judge the account.
    async fn follow_settings(&self, reload: &Notify) -> Failure {
        loop {
            let has_problem = lock(&self.guard_problem).is_some();
            timeout(if has_problem { REPORT_INTERVAL / 5 } else { REPORT_INTERVAL }, reload.notified())
                .await
                .ok();
            let problem = lock(&self.guard_problem).clone();
            let pass = async {
                self.read_settings().await?;
                Ok(self.context.store.record_guarding(self.token, problem.as_deref()).await?)
            };
            match pass.await {
                Ok(()) => {}
                Err(Failure::Store(error)) if error.is_transient() => {
                    sleep(RETRY_PAUSE).await;
                    reload.notify_one();
                }
                Err(failure) => return failure,
            }
        }
    }

    /// Reads the settings again. Of two readings that overtake each other, the one of the later revision is kept.
    async fn read_settings(&self) -> Result<(), Failure> {
        let new = self.context.store.watch_assignment(self.token).await?.ok_or(Failure::Superseded)?;
        self.settings
            .send_if_modified(|old| new.revision >= old.revision && std::mem::replace(old, new) != *old);
        Ok(())
    }
}
