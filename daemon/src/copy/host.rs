//! One profile's host: the engine, and the tasks that carry out its commands.
//!
//! The engine belongs to one task, which never waits for a broker or for Postgres.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use cfleet_api::ProfileId;
use cfleet_copy::{
    Answer, Batch, Command, Destination, DestinationId, Engine, Entry, Input, Key, Party, PathTag, Question,
    Reading, Rejection,
};
use cfleet_open_api::{Account, Permit};
use chrono::Utc;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::feed::feed;
use crate::decide::snapshot::between;
use crate::service::Service;
use crate::store::{self, Assignment, Fence, Report, Sight};

/// Whatever is unsettled by then is in the journal, for the next host to look up.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);
/// A report locks the row that the journal's writes check, so it waits until a trade has been copied.
const REPORT_PAUSE: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("its lease could not be renewed in time")]
    LeaseLapsed,
    #[error("Postgres refused a write, so another host has taken over")]
    FencedOff,
    #[error("one of its tasks panicked")]
    Panicked,
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl Failure {
    /// Whether a new host on this replica would probably fail in the same way.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::LeaseLapsed | Self::FencedOff => false,
            Self::Panicked => true,
            Self::Store(error) => !error.is_transient(),
        }
    }
}

pub enum Message {
    Input(Input),
    LoggedIn(Party, Account),
    LoggedOut(Party, String),
    Read(Reading, Result<Input, String>),
    Failed(Failure),
}

#[derive(Clone)]
pub struct Mailbox(mpsc::UnboundedSender<Message>);

impl Mailbox {
    pub fn post(&self, message: Message) {
        self.0.send(message).ok();
    }
}

struct Host {
    service: Arc<Service>,
    fence: Fence,
    permit: Permit,
    engine: Engine,
    accounts: BTreeMap<Party, Account>,
    /// The latest reason that each account could not be read.
    problems: BTreeMap<Party, String>,
    /// Why its funds could not be read the last time, which leaves its guards blind.
    unread_funds: BTreeMap<Party, Option<String>>,
    /// The entries whose latency is counted. Each is saved several times.
    timed: HashSet<(DestinationId, Key)>,
    mailbox: Mailbox,
    tasks: JoinSet<()>,
}

/// Hosts the profile until `drain` is cancelled, and then settles what is in flight.
pub async fn host(
    service: Arc<Service>,
    holder: Uuid,
    profile: ProfileId,
    permit: Permit,
    drain: CancellationToken,
) -> Result<(), Failure> {
    let (sender, messages) = mpsc::unbounded_channel();
    let loading = drain.run_until_cancelled(Host::load(service, holder, profile, permit, Mailbox(sender)));
    match loading.await.transpose()? {
        Some((host, revision)) => host.run(revision, messages, drain).await,
        None => Ok(()),
    }
}

impl Host {
    async fn load(
        service: Arc<Service>,
        holder: Uuid,
        profile: ProfileId,
        permit: Permit,
        mailbox: Mailbox,
    ) -> Result<(Self, i64), Failure> {
        let Assignment { generation, revision, state, source, destinations } =
            service.store.begin_hosting(holder, profile).await?.ok_or(Failure::FencedOff)?;
        let journal = service.store.open_entries(profile).await?;
        let (mut accounts, mut mirrors) = (vec![(Party::Source, source.clone())], Vec::new());
        for (id, account, rules, since, watch, watch_epoch) in destinations {
            mirrors.push(Destination {
                id,
                path: PathTag::of(source.trader_id, account.trader_id),
                rules,
                since,
                watch,
                watch_epoch,
            });
            accounts.push((Party::Destination(id), account));
        }
        let (mut tasks, mut problems) = (JoinSet::new(), BTreeMap::new());
        for (party, account) in accounts {
            let tokens = service.store.tokens_of(account.id).await?;
            problems.insert(party, "Connecting".to_owned());
            tasks.spawn(feed(service.clone(), party, account, tokens, mailbox.clone()));
        }
        let timed = journal
            .iter()
            .filter_map(|entry| entry.filled_at.and(entry.key).map(|key| (entry.destination, key)))
            .collect();
        let (fence, engine) = (Fence { profile, holder, generation }, Engine::new(state, mirrors, journal));
        Ok((
            Self {
                service,
                fence,
                permit,
                engine,
                accounts: BTreeMap::new(),
                problems,
                unread_funds: BTreeMap::new(),
                timed,
                mailbox,
                tasks,
            },
            revision,
        ))
    }

    async fn run(
        mut self,
        revision: i64,
        mut messages: mpsc::UnboundedReceiver<Message>,
        drain: CancellationToken,
    ) -> Result<(), Failure> {
        let (reports, published) = watch::channel(Report::default());
        self.tasks.spawn(publish(self.service.clone(), self.fence, published));
        let (permit, mut give_up_at) = (self.permit.clone(), None);
        loop {
            let now = Utc::now();
            let plan = self.engine.decide(now);
            plan.commands.into_iter().for_each(|command| self.carry_out(command));
            if give_up_at.is_some_and(|deadline| self.engine.is_at_rest() || deadline <= Instant::now()) {
                return Ok(());
            }
            let report = self.report(revision);
            reports.send_if_modified(|last| std::mem::replace(last, report) != *last);

            let wake_at =
                plan.next.map(|next| Instant::now() + between(now, next)).into_iter().chain(give_up_at).min();
            tokio::select! {
                biased;
                () = drain.cancelled(), if give_up_at.is_none() => {
                    permit.revoke();
                    self.engine.take(Input::Drain, Utc::now());
                    give_up_at = Some(Instant::now() + DRAIN_PATIENCE);
                }
                () = permit.lapsed(), if give_up_at.is_none() => return Err(Failure::LeaseLapsed),
                Some(message) = messages.recv() => self.receive(message)?,
                Some(ended) = self.tasks.join_next() => ended.map_err(|_| Failure::Panicked)?,
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
            while let Ok(message) = messages.try_recv() {
                self.receive(message)?;
            }
        }
    }

    fn receive(&mut self, message: Message) -> Result<(), Failure> {
        let input = match message {
            Message::Input(input) => input,
            Message::LoggedIn(party, account) => {
                self.accounts.insert(party, account);
                Input::Connected(party)
            }
            Message::LoggedOut(party, problem) => {
                self.accounts.remove(&party);
                self.problems.insert(party, problem);
                Input::Disconnected(party)
            }
            Message::Read(reading, outcome) => {
                if let Reading::Ask(Question::Funds(party)) = reading {
                    self.unread_funds.insert(party, outcome.as_ref().err().cloned());
                }
                outcome.unwrap_or_else(|problem| {
                    tracing::warn!(profile = %self.fence.profile, "cannot read an account: {problem}");
                    self.problems.insert(reading.party(), problem);
                    reading.failed()
                })
            }
            Message::Failed(failure) => return Err(failure),
        };
        self.engine.take(input, Utc::now());
        Ok(())
    }

    fn carry_out(&mut self, command: Command) {
        match command {
            Command::Save(batch) => {
                batch.entries.iter().for_each(|entry| self.time(entry));
                self.tasks.spawn(save(self.service.clone(), self.fence, batch, self.mailbox.clone()));
            }
            Command::Send(id, ticket, request) => {
                let (account, permit, mailbox) = (
                    self.accounts.get(&Party::Destination(id)).cloned(),
                    self.permit.clone(),
                    self.mailbox.clone(),
                );
                self.tasks.spawn(async move {
                    let answer = match account {
                        Some(account) => account.send(&request, permit).await,
                        None => Answer::Rejected(Rejection::Passing, "The account is not logged in".into()),
                    };
                    mailbox.post(Message::Input(Input::Answer(id, ticket, answer)));
                });
            }
            Command::Read(reading) => self.read(reading),
        }
    }

    fn time(&mut self, entry: &Entry) {
        let Some(latency) = entry.latency() else { return };
        let is_news = entry
            .key
            .map(|key| (entry.destination, key))
            .is_none_or(|id| if entry.is_retired { !self.timed.remove(&id) } else { self.timed.insert(id) });
        if is_news {
            self.service.metrics.copy_latency.observe(latency.as_seconds_f64().max(0.0));
        }
    }

    fn read(&mut self, reading: Reading) {
        let (party, mailbox) = (reading.party(), self.mailbox.clone());
        let Some(account) = self.accounts.get(&party).cloned() else { return };
        self.tasks.spawn(async move {
            let outcome = account.read(reading).await;
            mailbox.post(Message::Read(reading, outcome.map_err(|error| error.to_string())));
        });
    }

    fn report(&self, revision: i64) -> Report {
        let mut report =
            Report { revision, positions: self.engine.positions(Party::Source), ..Report::default() };
        for (party, problem) in &self.problems {
            match party {
                Party::Source => {
                    report.source_problem = (!self.engine.knows_source()).then(|| problem.clone())
                }
                Party::Destination(id) => {
                    let open_copies = self.engine.open_copies(*id);
                    let refusal = self
                        .engine
                        .refused_close(*id)
                        .map(|why| format!("A close is being tried again: {why}"));
                    let blindness = self
                        .unread_funds
                        .get(party)
                        .cloned()
                        .flatten()
                        .map(|why| format!("Its equity cannot be read: {why}"));
                    let problem = open_copies.map_or(Some(problem.clone()), |_| refusal.or(blindness));
                    report.destinations.insert(
                        *id,
                        Sight { open_copies, positions: self.engine.positions(*party), problem },
                    );
                }
            }
        }
        report
    }
}

/// Tries for as long as the host lives.
async fn save(service: Arc<Service>, fence: Fence, batch: Batch, host: Mailbox) {
    let write = Uuid::new_v4();
    host.post(loop {
        match service.store.write_journal(fence, write, &batch).await {
            Ok(true) => break Message::Input(Input::Saved),
            Ok(false) => {
                break Message::Failed(
                    service
                        .store
                        .reopen_trades(&batch.entries)
                        .await
                        .map_or_else(Failure::from, |()| Failure::FencedOff),
                );
            }
            Err(error) if error.is_transient() => sleep(RETRY_PAUSE).await,
            Err(error) => break Message::Failed(error.into()),
        }
    });
}

async fn publish(service: Arc<Service>, fence: Fence, mut reports: watch::Receiver<Report>) {
    while reports.changed().await.is_ok() {
        sleep(REPORT_PAUSE).await;
        let report = reports.borrow_and_update().clone();
        if service.store.publish_report(fence, &report).await.is_err() {
            reports.mark_changed();
        }
        sleep(REPORT_INTERVAL).await;
    }
}
