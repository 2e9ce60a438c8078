//! One profile's host: the engine, and the tasks that carry out its commands.
//!
//! The engine belongs to one task, which never waits for a broker or for Postgres.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::ProfileId;
use cfleet_copy_engine::{
    Answer, Command, DestinationId, Engine, Entry, EquityBand, Input, Key, Mode, Party, Query, ReadRequest,
    Rejection, Request, RequestId,
};
use cfleet_ctrader_open_api::{Account, Notice, Permit};
use cfleet_runtime::send_if_changed;
use cfleet_types::between;
use chrono::Utc;
use futures_util::FutureExt;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;
use uuid::Uuid;

use super::feed::{News, feed};
use super::mailbox::{Failure, Mailbox, Message, Settings, Write};
use super::records;
use crate::context::Context;
use crate::store::{ConnectionState, DestinationStatus, LeaseToken, Report};

/// How long a host that is stopping waits for answers. What is unsettled by then is in the journal, for the next host
/// to look up.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Making a report takes time, and storing it locks the row that the journal's writes check. So it waits this long
/// after a change, until the trade has been copied.
const REPORT_PAUSE: Duration = Duration::from_millis(100);

/// How a supervisor controls one host.
#[derive(Clone)]
pub struct Controls {
    /// Lets the host send orders for as long as its lease is certain to last.
    pub permit: Permit,
    /// Makes the host read the profile again.
    pub reload: Arc<Notify>,
    /// Makes the host settle what is in flight, and end.
    pub drain: CancellationToken,
}

/// The state of the task that owns a profile's engine.
struct Host {
    context: Arc<Context>,
    /// Every write carries this, so that Postgres refuses it once another host has begun.
    lease_token: LeaseToken,
    controls: Controls,
    engine: Engine,
    /// The revision of the profile that the host last read.
    revision: i64,
    members: BTreeMap<Party, Member>,
    /// The state of the connection to Postgres in which the host last confirmed its generation.
    confirmed_in: Option<ConnectionState>,
    /// A write that waits for the profile to be read again.
    outdated: Option<Write>,
    /// The entries whose latency has been counted. Each is saved several times, and must count once.
    timed: HashSet<(DestinationId, Key)>,
    mailbox: Mailbox,
    tasks: JoinSet<()>,
}

/// One of the profile's accounts.
#[derive(Default)]
struct Member {
    /// The logged-in account. It is absent while the account is logged out.
    session: Option<Account>,
    /// Cancelling this ends the account's tasks.
    removal: CancellationToken,
    /// Cancelling this withdraws the account's requests that wait for the rate limit.
    withdrawal: CancellationToken,
    /// What the destination's guards want followed from price ticks.
    band: watch::Sender<Option<EquityBand>>,
    /// Dropping this ends the task that follows the band in the present session.
    following: Option<DropGuard>,
}

impl Member {
    fn withdraw_requests(&mut self) {
        std::mem::take(&mut self.withdrawal).cancel();
    }
}

/// Hosts the profile until it is asked to drain, and then settles what is in flight. `owner` is the supervisor that
/// owns the lease.
pub async fn host(
    context: Arc<Context>,
    owner: Uuid,
    profile: ProfileId,
    controls: Controls,
) -> Result<(), Failure> {
    let load = async {
        let lease_token = context.store.begin_hosting(owner, profile).await?.ok_or(Failure::Superseded)?;
        Ok::<_, Failure>((lease_token, records::read_settings(&context.store, lease_token).await?))
    };
    let Some((lease_token, settings)) = controls.drain.run_until_cancelled(load).await.transpose()? else {
        return Ok(());
    };
    let (mailbox, messages) = Mailbox::new();
    let mut host = Host {
        context,
        lease_token,
        controls,
        engine: Engine::new(Mode::Stopped, Vec::new(), Vec::new()),
        revision: settings.revision,
        members: BTreeMap::new(),
        confirmed_in: None,
        outdated: None,
        timed: HashSet::new(),
        mailbox,
        tasks: JoinSet::new(),
    };
    host.apply(settings);
    host.run(messages).await
}

impl Host {
    async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) -> Result<(), Failure> {
        let Controls { permit, reload, drain } = self.controls.clone();
        let mut connection_state = self.context.store.connection_state();
        let (reports, published) = watch::channel(Report::default());
        self.spawn(records::publish(self.context.clone(), self.lease_token, published));
        self.spawn(records::follow_settings(
            self.context.clone(),
            self.lease_token,
            reload.clone(),
            self.mailbox.clone(),
        ));
        let mut give_up_at = None;
        let mut report_at = None;
        connection_state.mark_changed();
        loop {
            let connection = *connection_state.borrow();
            self.require_confirmation_in(connection);
            let now = Utc::now();
            let plan = self.engine.decide(now);
            plan.commands.into_iter().for_each(|command| self.carry_out(command));
            for (party, member) in &self.members {
                let Party::Destination(id) = party else { continue };
                send_if_changed(&member.band, self.engine.equity_band(*id, now));
            }
            if give_up_at.is_some_and(|deadline| self.engine.is_at_rest() || deadline <= Instant::now()) {
                return Ok(());
            }
            if report_at.take_if(|at| *at <= Instant::now()).is_some() {
                send_if_changed(&reports, self.report());
            } else {
                report_at.get_or_insert_with(|| Instant::now() + REPORT_PAUSE);
            }
            let next_tick = plan.next.map(|next| Instant::now() + between(now, next));
            let wake_at = next_tick.into_iter().chain(give_up_at).chain(report_at).min();
            tokio::select! {
                biased;
                () = drain.cancelled(), if give_up_at.is_none() => {
                    permit.revoke();
                    self.engine.take(Input::Drain, Utc::now());
                    give_up_at = Some(Instant::now() + DRAIN_TIMEOUT);
                }
                () = permit.lapsed(), if give_up_at.is_none() => return Err(Failure::LeaseLapsed),
                Ok(()) = connection_state.changed() => {
                    if self.confirmed_in != Some(*connection_state.borrow()) {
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

    /// Limits the engine to full closes unless the host has confirmed its generation in this state of the connection to
    /// Postgres. Once that connection has ended, another replica may take the profile over at any moment.
    fn require_confirmation_in(&mut self, connection: ConnectionState) {
        if self.confirmed_in.take_if(|confirmed| *confirmed != connection).is_some() {
            self.members.values_mut().for_each(Member::withdraw_requests);
        }
        let input = if self.confirmed_in.is_some() { Input::Confirmed } else { Input::Unconfirmed };
        self.engine.take(input, Utc::now());
    }

    fn receive(&mut self, message: Message) -> Result<(), Failure> {
        let now = Utc::now();
        match message {
            Message::Input(input) => self.engine.take(input, now),
            Message::News(party, news) => self.hear(party, news),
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

    fn hear(&mut self, party: Party, news: News) {
        let input = match news {
            News::LoggedIn(session) => {
                self.follow_equity(party, session.clone());
                self.members.entry(party).and_modify(|member| member.session = Some(session));
                Input::Connected(party)
            }
            News::LoggedOut(problem) => {
                self.members
                    .entry(party)
                    .and_modify(|member| (member.session, member.following) = (None, None));
                Input::Disconnected(party, problem)
            }
            News::Notice(Notice::Event(event)) => Input::Event(party, event),
            News::Notice(Notice::SymbolsChanged) => Input::SymbolsChanged(party),
            News::Notice(Notice::Deal(_)) => return,
        };
        self.engine.take(input, Utc::now());
    }

    /// Starts the task that reads the account's funds when ticks have moved its equity out of the band.
    fn follow_equity(&mut self, party: Party, session: Account) {
        let Some(member) = self.members.get_mut(&party) else { return };
        let end = member.removal.child_token();
        member.following = Some(end.clone().drop_guard());
        let band = member.band.subscribe();
        let mailbox = self.mailbox.clone();
        let report = move |funds: cfleet_ctrader_open_api::Result<_>| {
            mailbox.post(Message::Input(match funds {
                Ok(funds) => Input::Balance(party, funds),
                Err(error) => Input::NoAnswer(Query::Balance(party), error.to_string()),
            }));
        };
        self.spawn_until(end, async move { match session.follow_equity(band, report).await {} });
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
                let mailbox = self.mailbox.clone();
                // A profile's accounts never wait for a turn.
                let until_urgent = || async {};
                let feed = feed(self.context.clone(), account, tokens, until_urgent, move |news| {
                    mailbox.post(Message::News(party, news))
                });
                let removal = self.members.entry(party).or_default().removal.clone();
                self.spawn_until(removal, feed);
            }
        }
        self.revision = revision;
        self.confirmed_in = confirms;
        if let Some(write) = self.outdated.take() {
            self.save(write);
        }
    }

    fn carry_out(&mut self, command: Command) {
        match command {
            Command::Save(batch) => {
                batch.entries.iter().for_each(|entry| self.observe_latency(entry));
                self.save(Write { id: Uuid::new_v4(), revision: self.revision, batch });
            }
            Command::Send(id, request_id, request) => self.send(id, request_id, request),
            Command::Read(read_request) => self.read(read_request),
        }
    }

    /// Starts writing a batch. The journal of a destination that has been removed may be another profile's by now, so
    /// its entries are left out.
    fn save(&mut self, mut write: Write) {
        write.batch.entries.retain(|entry| self.members.contains_key(&Party::Destination(entry.destination)));
        write.revision = self.revision;
        self.spawn(records::save(self.context.clone(), self.lease_token, write, self.mailbox.clone()));
    }

    fn send(&mut self, id: DestinationId, request_id: RequestId, request: Request) {
        let Some(member) = self.members.get(&Party::Destination(id)) else { return };
        let session = member.session.clone();
        let mailbox = self.mailbox.clone();
        let permit = self.controls.permit.unless(member.withdrawal.clone());
        self.spawn_until(member.removal.clone(), async move {
            let answer = match session {
                Some(session) => session.send(&request, permit).await,
                None => Answer::Rejected(Rejection::Transient, "The account is not logged in".into()),
            };
            mailbox.post(Message::Input(Input::Answer(id, request_id, answer)));
        });
    }

    /// Starts a read. It is dropped if the account is logged out, since the engine asks again after the next login.
    fn read(&mut self, read_request: ReadRequest) {
        let Some(Member { session: Some(session), removal, .. }) = self.members.get(&read_request.party())
        else {
            return;
        };
        let session = session.clone();
        let mailbox = self.mailbox.clone();
        let mut reading = Box::pin(async move {
            let input = session.read(read_request).await.unwrap_or_else(|error| {
                tracing::warn!("cannot read an account: {error}");
                read_request.failed(error.to_string())
            });
            mailbox.post(Message::Input(input));
        });
        // A price is usually known already, and an order is waiting for it, so it gets no task of its own.
        if (&mut reading).now_or_never().is_none() {
            self.spawn_until(removal.clone(), reading);
        }
    }

    fn spawn_until(&mut self, removal: CancellationToken, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(async move { removal.run_until_cancelled(task).await.unwrap_or_default() });
    }

    /// Runs a task for as long as the host, in the span that names the profile.
    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task.in_current_span());
    }

    /// Adds a filled entry's latency to the metrics, unless it has been counted.
    fn observe_latency(&mut self, entry: &Entry) {
        let Some(latency) = entry.latency() else { return };
        let is_uncounted = match entry.key {
            // A note is saved only once.
            None => true,
            Some(key) if entry.is_retired => !self.timed.remove(&(entry.destination, key)),
            Some(key) => self.timed.insert((entry.destination, key)),
        };
        if is_uncounted {
            self.context.metrics.copy_latency.observe(latency.as_seconds_f64().max(0.0));
        }
    }

    /// Returns the positions and problems that the profile's user is shown.
    fn report(&self) -> Report {
        let status = |party: &Party| {
            let Party::Destination(id) = party else { return None };
            let positions = self.engine.positions(*party);
            let problem = self.engine.problem(*party);
            Some((
                *id,
                DestinationStatus { open_copies: positions.as_ref().map(Vec::len), positions, problem },
            ))
        };
        Report {
            revision: self.revision,
            source_problem: self.engine.problem(Party::Source),
            positions: self.engine.positions(Party::Source),
            destinations: self.members.keys().filter_map(status).collect(),
        }
    }
}
