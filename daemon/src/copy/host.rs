//! One profile's host: the engine, and the tasks that carry out its commands.
//!
//! The engine belongs to one task, which never waits for a broker or for Postgres.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::ProfileId;
use cfleet_copy_engine::{
    Answer, Command, DestinationId, Engine, Entry, Input, Key, Mode, Party, Reading, Rejection, Request,
    RequestId,
};
use cfleet_ctrader_open_api::{Account, Permit};
use chrono::Utc;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use uuid::Uuid;

use super::feed::feed;
use super::records::{self, Settings, Write};
use crate::context::Context;
use crate::decide::snapshot::between;
use crate::store::{self, ConnectionState, DestinationStatus, LeaseToken, Report};

/// Whatever is unsettled by then is in the journal, for the next host to look up.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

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
    Settings(Box<Settings>),
    /// The write was refused because the profile has been changed.
    Outdated(Write),
    Failed(Failure),
}

#[derive(Clone)]
pub struct Mailbox(mpsc::UnboundedSender<Message>);

impl Mailbox {
    pub fn post(&self, message: Message) {
        self.0.send(message).ok();
    }
}

/// How a supervisor steers one host.
#[derive(Clone)]
pub struct Controls {
    pub permit: Permit,
    /// Has the host read the profile again.
    pub reload: Arc<Notify>,
    /// Has the host settle what is in flight, and end.
    pub drain: CancellationToken,
}

struct Host {
    context: Arc<Context>,
    fence: LeaseToken,
    controls: Controls,
    engine: Engine,
    revision: i64,
    members: BTreeMap<Party, Member>,
    /// The state of the connection to Postgres in which the host last confirmed its generation.
    confirmed_in: Option<ConnectionState>,
    /// A write that waits for the profile to be read again.
    outdated: Option<Write>,
    /// The entries whose latency is counted. Each is saved several times.
    timed: HashSet<(DestinationId, Key)>,
    mailbox: Mailbox,
    tasks: JoinSet<()>,
}

/// One of the profile's accounts.
#[derive(Default)]
struct Member {
    /// This is present while it is logged in.
    session: Option<Account>,
    /// Ends its tasks.
    removal: CancellationToken,
    /// Withdraws its requests that wait for the rate limit.
    withdrawal: CancellationToken,
}

impl Member {
    fn withdraw_requests(&mut self) {
        std::mem::take(&mut self.withdrawal).cancel();
    }
}

/// Hosts the profile until it is told to drain, and then settles what is in flight.
pub async fn host(
    context: Arc<Context>,
    holder: Uuid,
    profile: ProfileId,
    controls: Controls,
) -> Result<(), Failure> {
    let load = async {
        let fence = context.store.begin_hosting(holder, profile).await?.ok_or(Failure::FencedOff)?;
        Ok::<_, Failure>((fence, records::read_settings(&context.store, fence).await?))
    };
    let Some((fence, settings)) = controls.drain.run_until_cancelled(load).await.transpose()? else {
        return Ok(());
    };
    let (sender, messages) = mpsc::unbounded_channel();
    let mut host = Host {
        context,
        fence,
        controls,
        engine: Engine::new(Mode::Stopped, Vec::new(), Vec::new()),
        revision: settings.revision,
        members: BTreeMap::new(),
        confirmed_in: None,
        outdated: None,
        timed: HashSet::new(),
        mailbox: Mailbox(sender),
        tasks: JoinSet::new(),
    };
    host.apply(settings);
    host.run(messages).await
}

impl Host {
    async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) -> Result<(), Failure> {
        let (Controls { permit, reload, drain }, mut link) =
            (self.controls.clone(), self.context.store.link());
        let (reports, published) = watch::channel(Report::default());
        self.spawn(records::publish(self.context.clone(), self.fence, published));
        self.spawn(records::follow_settings(
            self.context.clone(),
            self.fence,
            reload.clone(),
            self.mailbox.clone(),
        ));
        let mut give_up_at = None;
        link.mark_changed();
        loop {
            let connection = *link.borrow();
            self.require_confirmation_in(connection);
            let now = Utc::now();
            let plan = self.engine.decide(now);
            plan.commands.into_iter().for_each(|command| self.carry_out(command));
            if give_up_at.is_some_and(|deadline| self.engine.is_at_rest() || deadline <= Instant::now()) {
                return Ok(());
            }
            let report = self.report();
            reports.send_if_modified(|last| std::mem::replace(last, report) != *last);
            let wake_at =
                plan.next.map(|next| Instant::now() + between(now, next)).into_iter().chain(give_up_at).min();
            tokio::select! {
                biased;
                () = drain.cancelled(), if give_up_at.is_none() => {
                    permit.revoke();
                    self.engine.take(Input::Drain, Utc::now());
                    give_up_at = Some(Instant::now() + DRAIN_TIMEOUT);
                }
                () = permit.lapsed(), if give_up_at.is_none() => return Err(Failure::LeaseLapsed),
                Ok(()) = link.changed() => {
                    if self.confirmed_in != Some(*link.borrow()) {
                        reload.notify_one();
                    }
                }
                Some(message) = messages.recv() => self.receive(message)?,
                Some(ended) = self.tasks.join_next() => ended.map_err(|_| Failure::Panicked)?,
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
            while let Ok(message) = messages.try_recv() {
                self.receive(message)?;
            }
        }
    }

    /// Once the replica's connection to Postgres has ended, another replica may take the profile over at any moment.
    fn require_confirmation_in(&mut self, connection: ConnectionState) {
        if self.confirmed_in.take_if(|confirmed| *confirmed != connection).is_some() {
            self.members.values_mut().for_each(Member::withdraw_requests);
        }
        self.engine.take(self.confirmed_in.map_or(Input::Unconfirmed, |_| Input::Confirmed), Utc::now());
    }

    fn receive(&mut self, message: Message) -> Result<(), Failure> {
        let now = Utc::now();
        match message {
            Message::Input(input) => self.engine.take(input, now),
            Message::LoggedIn(party, session) => {
                self.members.entry(party).and_modify(|member| member.session = Some(session));
                self.engine.take(Input::Connected(party), now);
            }
            Message::LoggedOut(party, problem) => {
                self.members.entry(party).and_modify(|member| member.session = None);
                self.engine.take(Input::Disconnected(party, problem), now);
            }
            Message::Settings(settings) => self.apply(*settings),
            Message::Outdated(write) if write.revision == self.revision => {
                self.outdated = Some(write);
                self.controls.reload.notify_one();
            }
            Message::Outdated(write) => self.save(write),
            Message::Failed(failure) => return Err(failure),
        }
        Ok(())
    }

    /// Takes the profile as it now is. The accounts that it had before stay logged in.
    fn apply(&mut self, Settings { revision, mode, destinations, journal, accounts, confirms }: Settings) {
        let is_new = |entry: &&Entry| !self.members.contains_key(&Party::Destination(entry.destination));
        let filled = journal.iter().filter(is_new).filter(|entry| entry.filled_at.is_some());
        self.timed.extend(filled.filter_map(|entry| Some((entry.destination, entry.key?))));
        for changed in self.engine.reconfigure(mode, destinations, journal) {
            self.members.entry(Party::Destination(changed)).and_modify(Member::withdraw_requests);
        }
        self.members
            .extract_if(.., |party, _| !accounts.contains_key(party))
            .for_each(|(_, gone)| gone.removal.cancel());
        for (party, (account, tokens)) in accounts {
            if !self.members.contains_key(&party) {
                let feed = feed(self.context.clone(), party, account, tokens, self.mailbox.clone());
                let removal = self.members.entry(party).or_default().removal.clone();
                self.spawn_until(removal, feed);
            }
        }
        (self.revision, self.confirmed_in) = (revision, confirms);
        if let Some(write) = self.outdated.take() {
            self.save(write);
        }
    }

    fn carry_out(&mut self, command: Command) {
        match command {
            Command::Save(batch) => {
                batch.entries.iter().for_each(|entry| self.time(entry));
                self.save(Write { id: Uuid::new_v4(), revision: self.revision, batch });
            }
            Command::Send(id, ticket, request) => self.send(id, ticket, request),
            Command::Read(reading) => self.read(reading),
        }
    }

    /// The journal of a destination that has been removed may be another profile's by now, so it is left out.
    fn save(&mut self, mut write: Write) {
        write.batch.entries.retain(|entry| self.members.contains_key(&Party::Destination(entry.destination)));
        write.revision = self.revision;
        self.spawn(records::save(self.context.clone(), self.fence, write, self.mailbox.clone()));
    }

    fn send(&mut self, id: DestinationId, ticket: RequestId, request: Request) {
        let Some(member) = self.members.get(&Party::Destination(id)) else { return };
        let (session, mailbox) = (member.session.clone(), self.mailbox.clone());
        let permit = self.controls.permit.unless(member.withdrawal.clone());
        self.spawn_until(member.removal.clone(), async move {
            let answer = match session {
                Some(session) => session.send(&request, permit).await,
                None => Answer::Rejected(Rejection::Passing, "The account is not logged in".into()),
            };
            mailbox.post(Message::Input(Input::Answer(id, ticket, answer)));
        });
    }

    fn read(&mut self, reading: Reading) {
        let Some(Member { session: Some(session), removal, .. }) = self.members.get(&reading.party()) else {
            return;
        };
        let session = session.clone();
        let mailbox = self.mailbox.clone();
        self.spawn_until(removal.clone(), async move {
            mailbox.post(Message::Input(session.read(reading).await.unwrap_or_else(|error| {
                tracing::warn!("cannot read an account: {error}");
                reading.failed(error.to_string())
            })));
        });
    }

    fn spawn_until(&mut self, removal: CancellationToken, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(async move { removal.run_until_cancelled(task).await.unwrap_or_default() });
    }

    /// Runs a task for as long as the host, in the span that names the profile.
    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task.in_current_span());
    }

    fn time(&mut self, entry: &Entry) {
        let Some(latency) = entry.latency() else { return };
        let is_news = entry
            .key
            .map(|key| (entry.destination, key))
            .is_none_or(|id| if entry.is_retired { !self.timed.remove(&id) } else { self.timed.insert(id) });
        if is_news {
            self.context.metrics.copy_latency.observe(latency.as_seconds_f64().max(0.0));
        }
    }

    fn report(&self) -> Report {
        let sight = |party: &Party| {
            let Party::Destination(id) = party else { return None };
            let (positions, problem) = (self.engine.positions(*party), self.engine.problem(*party));
            Some((
                *id,
                DestinationStatus { open_copies: positions.as_ref().map(Vec::len), positions, problem },
            ))
        };
        Report {
            revision: self.revision,
            source_problem: self.engine.problem(Party::Source),
            positions: self.engine.positions(Party::Source),
            destinations: self.members.keys().filter_map(sight).collect(),
        }
    }
}
