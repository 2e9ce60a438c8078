//! Shows a watched account's funds to its guards, and stores what they find.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cfleet_copy_engine::{
    Alarm, Balance, BalanceGap, BalanceVersion, EquityBand, Event, GuardMonitor, GuardState, Guards,
    Position, PositionId, Time, Transfer, Volume,
};
use cfleet_ctrader_open_api::{Account, Result as BrokerResult};
use cfleet_runtime::{lock, send_if_changed};
use cfleet_types::between;
use chrono::{TimeDelta, Utc};
use rust_decimal::Decimal;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Host, RETRY_PAUSE};
use crate::brokers::AccountStatement;
use crate::copy::mailbox::Failure;
use crate::store::WatchAssignment;

/// The guards look at the clock at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: TimeDelta = TimeDelta::seconds(1);
/// The guards count as blind once a reading has been under way for this long.
const SLOW_ANSWER: TimeDelta = TimeDelta::seconds(3);
/// They also do once the account has waited this long for its turn at a routine check.
const LONGEST_WAIT_FOR_TURN: TimeDelta = TimeDelta::minutes(5);
/// If the day's deals cannot be read in this time, a limit that may be off is better than none.
const WAIT_FOR_EARLIER_PROFIT: TimeDelta = TimeDelta::seconds(30);

/// What the host's other jobs tell the guards.
pub(super) enum GuardInput {
    Event(Event),
    /// This is the profit of the present day's deals, up to this version of the balance.
    EarlierProfit(BalanceVersion, Decimal),
}

/// The answer to one of the guards' own requests.
enum Answer {
    /// The account's turn for a routine check has come.
    Turn,
    Check(BrokerResult<AccountStatement>),
    Transfers(BalanceGap, BrokerResult<Vec<Transfer>>),
}

/// Where the account is in the connection's line for routine checks.
#[derive(PartialEq)]
enum Turn {
    NotAsked,
    Awaited,
    Come,
}

/// A state that is to be stored, with the epoch that it belongs to.
struct Change {
    epoch: i32,
    state: GuardState,
    alarms: Vec<Alarm>,
}

/// The guards of one account, and what they know of it.
struct Guarding {
    monitor: GuardMonitor,
    epoch: i32,
    guards: Guards,
    is_held: bool,
    session: Result<Account, String>,
    positions: BTreeMap<PositionId, Position>,
    /// Whether an event has changed the positions since they were last asked for.
    has_newer_events: bool,
    /// The requests that are under way. There is at most one for each kind of answer.
    readings: JoinSet<Answer>,
    turn: Turn,
    checking_since: Option<Time>,
    reading_transfers_since: Option<Time>,
    /// Why the latest reading of the funds failed, and of the cash flow.
    funds_problem: Option<String>,
    transfers_problem: Option<String>,
    /// Nothing is asked before this, after a failure.
    pause_until: Time,
}

impl Host {
    /// Guards the account until the guards' state can no longer be stored.
    pub(super) async fn guard(&self, inputs: mpsc::UnboundedReceiver<GuardInput>) -> Failure {
        let (changes, unsaved) = mpsc::unbounded_channel();
        let lock_outs_unsaved = AtomicUsize::new(0);
        let submit = |change: Change| {
            if change.has_lock_out() {
                lock_outs_unsaved.fetch_add(1, Relaxed);
                self.has_unstored_lock_out.send_replace(true);
            }
            changes.send(change).ok();
        };
        tokio::select! {
            failure = self.judge(inputs, submit) => failure,
            failure = self.save(unsaved, &lock_outs_unsaved) => failure,
        }
    }

    async fn judge(
        &self,
        mut inputs: mpsc::UnboundedReceiver<GuardInput>,
        submit: impl Fn(Change),
    ) -> Failure {
        let mut settings = self.settings.subscribe();
        let mut session = self.session.subscribe();
        let mut guarding = Guarding::new(&settings.borrow_and_update());
        let band = watch::Sender::new(None);
        let (reporter, mut followed) = mpsc::unbounded_channel();
        let mut follower = JoinSet::new();
        session.mark_changed();
        loop {
            let now = Utc::now();
            let wake_at = guarding.decide(now);
            if let Some((state, alarms)) = guarding.monitor.take_unsaved() {
                submit(Change { epoch: guarding.epoch, state, alarms });
            }
            send_if_changed(&band, guarding.band(now));
            *lock(&self.guard_problem) = guarding.problem(now);
            tokio::select! {
                biased;
                _ = settings.changed() => guarding.reconfigure(&settings.borrow_and_update()),
                _ = session.changed() => {
                    guarding.see_session(session.borrow_and_update().clone());
                    follower.shutdown().await;
                    if let Ok(account) = guarding.session.clone() {
                        let (band, reporter) = (band.subscribe(), reporter.clone());
                        let report = move |funds| drop(reporter.send(funds));
                        follower.spawn(async move { account.follow_equity(band, report).await });
                    }
                }
                Some(input) = inputs.recv() => guarding.take(input, Utc::now()),
                Some(funds) = followed.recv() => guarding.see_funds(funds, Utc::now()),
                Some(answer) = guarding.readings.join_next() => match answer {
                    Ok(answer) => {
                        if let Answer::Check(Ok(statement)) = &answer {
                            self.statements.send(statement.clone()).ok();
                        }
                        guarding.see_answer(answer, Utc::now());
                    }
                    Err(_) => return Failure::Panicked,
                },
                Some(_) = follower.join_next() => return Failure::Panicked,
                () = sleep(wake_at.map_or(LONGEST_SLEEP, |at| between(now, at).min(LONGEST_SLEEP))) => {}
            }
        }
    }

    /// Stores the changes in their order. Once a lock-out's flattening has been read back, that takes over the closing.
    async fn save(
        &self,
        mut unsaved: mpsc::UnboundedReceiver<Change>,
        lock_outs_unsaved: &AtomicUsize,
    ) -> Failure {
        while let Some(change) = unsaved.recv().await {
            loop {
                let save = async {
                    self.context
                        .store
                        .write_guard_state(self.token, change.epoch, &change.state, &change.alarms)
                        .await?;
                    self.read_settings().await
                };
                match save.await {
                    Ok(()) => break,
                    Err(Failure::Store(error)) if error.is_transient() => sleep(RETRY_PAUSE).await,
                    Err(failure) => return failure,
                }
            }
            if change.has_lock_out() && lock_outs_unsaved.fetch_sub(1, Relaxed) == 1 {
                self.has_unstored_lock_out.send_replace(false);
            }
            if change.state.lacks_opening_balance() {
                self.changed.notify_one();
            }
        }
        std::future::pending().await
    }
}

impl Change {
    fn has_lock_out(&self) -> bool {
        self.alarms.iter().any(|alarm| alarm.lock_out.is_some())
    }
}

fn monitor_for(settings: &WatchAssignment) -> GuardMonitor {
    GuardMonitor::new(settings.guard_state.clone()).waiting_for_earlier_profit(WAIT_FOR_EARLIER_PROFIT)
}

impl Guarding {
    fn new(settings: &WatchAssignment) -> Self {
        Self {
            monitor: monitor_for(settings),
            epoch: settings.guard_epoch,
            guards: settings.guards.clone(),
            is_held: settings.is_held,
            session: Err("Connecting".into()),
            positions: BTreeMap::new(),
            has_newer_events: false,
            readings: JoinSet::new(),
            turn: Turn::NotAsked,
            checking_since: None,
            reading_transfers_since: None,
            funds_problem: None,
            transfers_problem: None,
            pause_until: Time::MIN_UTC,
        }
    }

    fn reconfigure(&mut self, settings: &WatchAssignment) {
        if settings.guard_epoch != self.epoch {
            self.monitor = monitor_for(settings);
        } else if settings.guards != self.guards || settings.is_held != self.is_held {
            self.monitor.forget_funds();
        }
        self.epoch = settings.guard_epoch;
        self.guards = settings.guards.clone();
        self.is_held = settings.is_held;
    }

    fn see_session(&mut self, session: Result<Account, String>) {
        self.session = session;
        self.monitor.forget_funds();
        self.positions.clear();
        self.readings = JoinSet::new();
        self.turn = Turn::NotAsked;
        self.checking_since = None;
        self.reading_transfers_since = None;
    }

    fn take(&mut self, input: GuardInput, now: Time) {
        match input {
            GuardInput::EarlierProfit(up_to, profit) => self.monitor.see_earlier_profit(up_to, profit),
            GuardInput::Event(event) => {
                self.monitor.see_event(&event, now);
                if let Event::Order { position: Some(position), .. } = event {
                    self.has_newer_events = true;
                    self.positions.insert(position.id, *position);
                    self.positions.retain(|_, position| position.volume > Volume::ZERO);
                }
            }
        }
    }

    fn see_funds(&mut self, funds: BrokerResult<Balance>, now: Time) {
        self.funds_problem = funds.as_ref().err().map(|error| format!("Its equity cannot be read: {error}"));
        match funds {
            Ok(funds) => self.monitor.see_funds(funds, now),
            Err(_) => self.pause_until = now + PAUSE_AFTER_FAILURE,
        }
    }

    fn see_answer(&mut self, answer: Answer, now: Time) {
        match answer {
            Answer::Turn => self.turn = Turn::Come,
            Answer::Check(checked) => {
                self.checking_since = None;
                let funds = checked.map(|AccountStatement { snapshot, valuation, .. }| {
                    // The answer may be older than an event. A position too many only costs a needless reading.
                    let from_events =
                        std::mem::take(&mut self.positions).into_iter().filter(|_| self.has_newer_events);
                    self.positions = snapshot
                        .positions
                        .into_iter()
                        .map(|position| (position.id, position))
                        .chain(from_events)
                        .collect();
                    valuation.funds
                });
                self.see_funds(funds, now);
            }
            Answer::Transfers(gap, transfers) => {
                self.reading_transfers_since = None;
                self.transfers_problem =
                    transfers.as_ref().err().map(|error| format!("Its cash flow cannot be read: {error}"));
                match transfers {
                    Ok(transfers) => self.monitor.see_transfers(gap, transfers),
                    Err(_) => self.pause_until = now + PAUSE_AFTER_FAILURE,
                }
            }
        }
    }

    /// Lets the guards judge, starts the readings that are due, and returns when the next one will be.
    fn decide(&mut self, now: Time) -> Option<Time> {
        if self.is_held {
            return None;
        }
        let gap = self.monitor.judge(&self.guards, now);
        let session = self.session.clone().ok().filter(|_| self.pause_until <= now)?;
        if let Some(gap) = gap.filter(|_| self.reading_transfers_since.is_none()) {
            self.reading_transfers_since = Some(now);
            let session = session.clone();
            self.readings.spawn(async move { Answer::Transfers(gap, session.transfers(gap.since).await) });
        }
        let due = self.monitor.funds_due(&self.guards).filter(|_| self.checking_since.is_none())?;
        let outdated_at = self.monitor.funds_outdated_at(&self.guards);
        if self.turn == Turn::Come || self.funds_problem.is_some() || outdated_at.is_some_and(|at| at <= now)
        {
            self.start_check(session, now);
            return None;
        }
        if due <= now && self.turn == Turn::NotAsked {
            self.turn = Turn::Awaited;
            self.readings.spawn(async move {
                session.routine_turn().await;
                Answer::Turn
            });
        }
        if self.turn == Turn::Awaited { outdated_at } else { Some(due) }
    }

    fn start_check(&mut self, session: Account, now: Time) {
        if self.turn == Turn::Come {
            self.turn = Turn::NotAsked;
        }
        self.checking_since = Some(now);
        self.has_newer_events = false;
        self.readings.spawn(async move { Answer::Check(AccountStatement::read_once(&session).await) });
    }

    fn band(&self, now: Time) -> Option<EquityBand> {
        self.monitor.band(&self.guards, || self.positions.values().collect(), now).filter(|_| !self.is_held)
    }

    /// Returns why the guards cannot judge the account, or could not act on it.
    fn problem(&self, now: Time) -> Option<String> {
        if let Err(problem) = &self.session {
            Some(format!("The account is not logged in: {problem}"))
        } else if self.is_held && self.guards.has_limits() {
            Some("The cluster is held; an admin resumes it with `cfleet cluster resume`".into())
        } else if !self.guards.needs_equity() {
            None
        } else {
            let awaited_transfers = self.reading_transfers_since.filter(|_| self.monitor.is_behind());
            let is_slow = self
                .checking_since
                .into_iter()
                .chain(awaited_transfers)
                .any(|since| now - since > SLOW_ANSWER);
            let slow = is_slow.then(|| "The broker does not answer".into());
            let is_overdue = self
                .monitor
                .routine_check_due(&self.guards)
                .is_some_and(|due| now - due > LONGEST_WAIT_FOR_TURN);
            let overdue = is_overdue.then(|| "The connection is too busy to check it; add a replica".into());
            let transfers = self.transfers_problem.clone().filter(|_| self.monitor.is_behind());
            let deals = self
                .monitor
                .state()
                .lacks_opening_balance()
                .then(|| "The day's deals have yet to show which balance it began with".into());
            self.funds_problem.clone().or(slow).or(overdue).or(transfers).or(deals)
        }
    }
}
