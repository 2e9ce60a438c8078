//! One connection to an endpoint, shared by every account and profile that uses it.
//!
//! It is open while someone holds it, and reconnects by itself. It never sends a request twice.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use cfleet_copy::{Catalog, TraderId};
use cfleet_service::lock;
use cfleet_service::tls::Trust;
use cfleet_types::{Invalid, Secret};
use futures_util::{SinkExt, StreamExt};
use prost::Message;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::codec::{Framed, LengthDelimitedCodec};
use tokio_util::task::AbortOnDropHandle;

use crate::market::Market;
use crate::pace::{Pace, Urgency};
use crate::wire::{self, Frame, Payload};
use crate::{Error, Notice, Permit, Result, translate};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// An order that opens is decided anew if the rate limit has held it up for this long.
const LONGEST_WAIT_TO_OPEN: Duration = Duration::from_secs(10);
/// How often waiting requests are checked against their permits.
const REVIEW_INTERVAL: Duration = Duration::from_millis(50);

/// A host and a port.
#[derive(Debug, Clone)]
pub struct Endpoint(ServerName<'static>, u16);

impl FromStr for Endpoint {
    type Err = Invalid;
    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        let parse = |(host, port): (&str, &str)| {
            Some(Self(host.trim_matches(['[', ']']).to_owned().try_into().ok()?, port.parse().ok()?))
        };
        text.trim()
            .rsplit_once(':')
            .and_then(parse)
            .ok_or_else(|| Invalid::value(text, "a host and port, such as demo.ctraderapi.com:5035"))
    }
}

/// An application registered with Spotware, and how it connects.
#[derive(Debug, Clone)]
pub struct Application {
    pub client_id: String,
    pub client_secret: Secret,
    pub trust: Trust,
    /// How long an answer may take.
    pub request_timeout: Duration,
    /// The broker sends a heartbeat at least every 30 seconds.
    pub silence_timeout: Duration,
}

type Reply = oneshot::Sender<Result<Frame>>;
type Socket = Framed<tokio_rustls::client::TlsStream<TcpStream>, LengthDelimitedCodec>;

struct Job {
    frame: Frame,
    permit: Option<Permit>,
    stale_at: Option<Instant>,
    reply: Reply,
}

impl Job {
    fn is_void(&self) -> bool {
        let is_stale = self.stale_at.is_some_and(|at| at <= Instant::now());
        is_stale || self.reply.is_closed() || self.permit.as_ref().is_some_and(|permit| !permit.holds())
    }

    fn give_up(self) {
        self.reply
            .send(Err(Error::NotSent("It waited too long, or the host has stopped sending".into())))
            .ok();
    }
}

/// One connected stretch. Its requests and subscriptions end with it.
pub(crate) struct Session {
    jobs: mpsc::UnboundedSender<(Urgency, Job)>,
    subscribers: Mutex<HashMap<TraderId, Vec<mpsc::UnboundedSender<Notice>>>>,
    pub catalogs: Mutex<HashMap<TraderId, Arc<Catalog>>>,
    pub markets: Mutex<HashMap<TraderId, Market>>,
}

pub struct Connection {
    /// Or why there is none.
    session: watch::Receiver<std::result::Result<Arc<Session>, String>>,
    _task: AbortOnDropHandle<()>,
}

impl Connection {
    pub fn open(endpoint: Endpoint, application: Application) -> Self {
        let (status, session) = watch::channel(Err("connecting".to_owned()));
        let task = tokio::spawn(async move {
            let mut pause = FIRST_PAUSE;
            loop {
                let began = Instant::now();
                let Err(error) = serve(&endpoint, &application, &status).await;
                let problem = format!("no connection to {}:{}: {error}", endpoint.0.to_str(), endpoint.1);
                if status.send_replace(Err(problem.clone())).err().as_ref() != Some(&problem) {
                    tracing::warn!("{problem}");
                }
                pause = if began.elapsed() > LONGEST_PAUSE {
                    FIRST_PAUSE
                } else {
                    (pause * 2).min(LONGEST_PAUSE)
                };
                sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
            }
        });
        Self { session, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) async fn session(&self) -> Result<Arc<Session>> {
        let mut status = self.session.clone();
        let connected =
            status.wait_for(|status| status.as_ref().is_ok_and(|session| !session.jobs.is_closed()));
        drop(timeout(CONNECT_TIMEOUT, connected).await);
        self.session.borrow().clone().map_err(Error::NotSent)
    }

    /// The accounts that a token gives access to. Either endpoint lists them all.
    pub async fn accounts(&self, token: &Secret) -> Result<wire::GetAccountListByAccessTokenRes> {
        self.session()
            .await?
            .ask(
                Urgency::Read,
                &wire::GetAccountListByAccessTokenReq { access_token: token.expose().to_owned() },
            )
            .await
    }
}

impl Session {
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
        if !self.jobs.is_closed() {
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

    fn hear(&self, frame: &Frame) -> Result<()> {
        if let Some((account, event)) = translate::event(frame) {
            self.tell(account, &Notice::Event(event));
        } else if let Some(spot) = frame.open::<wire::SpotEvent>() {
            lock(&self.markets)
                .entry(TraderId(spot.ctid_trader_account_id))
                .and_modify(|market| market.hear(&spot));
        } else if let Some(changed) = frame.open::<wire::SymbolChangedEvent>() {
            lock(&self.catalogs).remove(&TraderId(changed.ctid_trader_account_id));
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
                cfleet_service::http::one_line(farewell.reason())
            )));
        }
        Ok(())
    }
}

fn disconnected() -> Error {
    Error::NotSent("the connection to the broker is down".into())
}

fn broken(error: impl std::fmt::Display) -> Error {
    Error::NotSent(error.to_string())
}

async fn serve(
    endpoint: &Endpoint,
    application: &Application,
    status: &watch::Sender<std::result::Result<Arc<Session>, String>>,
) -> Result<Infallible> {
    let socket = timeout(CONNECT_TIMEOUT, connect(endpoint, application))
        .await
        .map_err(|_| broken("connecting timed out"))??;
    let (sender, jobs) = mpsc::unbounded_channel();
    let session = Arc::new(Session {
        jobs: sender,
        subscribers: Mutex::default(),
        catalogs: Mutex::default(),
        markets: Mutex::default(),
    });
    status.send_replace(Ok(session.clone())).ok();
    let mut driver = Driver {
        socket,
        jobs,
        pace: Pace::new(),
        awaited: BTreeMap::new(),
        last_id: fastrand::u64(..u64::MAX / 2),
    };
    let outcome = driver.run(&session, application).await;

    driver.jobs.close();
    lock(&session.subscribers).clear();
    let unsent = std::iter::from_fn(|| driver.jobs.try_recv().ok())
        .map(|(_, job)| job)
        .chain(driver.pace.withdraw(|_| true));
    unsent.for_each(|job| drop(job.reply.send(Err(disconnected()))));
    outcome
}

async fn connect(Endpoint(host, port): &Endpoint, application: &Application) -> Result<Socket> {
    let tcp = TcpStream::connect((&*host.to_str(), *port)).await.map_err(broken)?;
    tcp.set_nodelay(true).map_err(broken)?;
    let tls = TlsConnector::from(Arc::new(application.trust.client_config()))
        .connect(host.clone(), tcp)
        .await
        .map_err(broken)?;
    let mut socket = Framed::new(tls, wire::codec());
    let login = wire::ApplicationAuthReq {
        client_id: application.client_id.clone(),
        client_secret: application.client_secret.expose().to_owned(),
    };
    socket.send(Bytes::from(Frame::of(&login).encode_to_vec())).await.map_err(broken)?;
    while Error::check(read(&mut socket).await?)?.payload_type != wire::ApplicationAuthRes::KIND {}
    Ok(socket)
}

async fn read(socket: &mut Socket) -> Result<Frame> {
    Frame::decode(socket.next().await.ok_or_else(|| broken("the broker closed it"))?.map_err(broken)?)
        .map_err(broken)
}

struct Awaited {
    overdue_at: Instant,
    payload_type: u32,
    reply: Reply,
}

struct Driver {
    socket: Socket,
    jobs: mpsc::UnboundedReceiver<(Urgency, Job)>,
    pace: Pace<Job>,
    /// By message id, and so in the order sent.
    awaited: BTreeMap<u64, Awaited>,
    /// Starts at random, since events that other clients cause carry those clients' ids.
    last_id: u64,
}

impl Driver {
    async fn run(&mut self, session: &Session, application: &Application) -> Result<Infallible> {
        let (mut silent_at, mut beat_at) =
            (Instant::now() + application.silence_timeout, Instant::now() + HEARTBEAT_INTERVAL);
        loop {
            self.pace.withdraw(Job::is_void).into_iter().for_each(Job::give_up);
            let overdue_at = self.awaited.values().next().map(|awaited| awaited.overdue_at);
            let (due, now) = (self.pace.due(), Instant::now());
            tokio::select! {
                biased;
                Some((urgency, job)) = self.jobs.recv() => self.pace.push((urgency, job.frame.payload_type), job, Instant::now()),
                () = std::future::ready(()), if due.is_some_and(|due| due <= now) => self.send_next(application).await?,
                frame = read(&mut self.socket) => {
                    silent_at = Instant::now() + application.silence_timeout;
                    self.receive(frame?, session)?;
                }
                () = sleep_until(silent_at) => return Err(broken("the broker has gone silent")),
                // That may be one account's trouble, so the connection gets the chance to show that it lives.
                () = sleep_until(overdue_at.unwrap_or(now)), if overdue_at.is_some() => {
                    if let Some((_, late)) = self.awaited.pop_first() {
                        late.reply.send(Err(Error::Unanswered("the request timed out".into()))).ok();
                    }
                    if silent_at > Instant::now() + application.request_timeout / 2 {
                        silent_at = Instant::now() + application.request_timeout / 2;
                        self.write(Frame::of(&wire::VersionReq {}), application).await?;
                    }
                }
                () = sleep_until(beat_at) => {
                    beat_at = Instant::now() + HEARTBEAT_INTERVAL;
                    self.write(Frame::of(&wire::HeartbeatEvent {}), application).await?;
                }
                () = sleep_until(due.unwrap_or(now).min(now + REVIEW_INTERVAL)), if due.is_some() => {}
            }
        }
    }

    async fn send_next(&mut self, application: &Application) -> Result<()> {
        let Some(job) = self.pace.pop(Instant::now()) else { return Ok(()) };
        if job.is_void() {
            job.give_up();
            return Ok(());
        }
        self.last_id += 1;
        let (overdue_at, payload_type) =
            (Instant::now() + application.request_timeout, job.frame.payload_type);
        self.awaited.insert(self.last_id, Awaited { overdue_at, payload_type, reply: job.reply });
        self.write(Frame { client_msg_id: Some(self.last_id.to_string()), ..job.frame }, application).await
    }

    async fn write(&mut self, frame: Frame, application: &Application) -> Result<()> {
        let written =
            timeout(application.request_timeout, self.socket.send(Bytes::from(frame.encode_to_vec()))).await;
        written.map_err(|_| broken("the broker has stopped reading"))?.map_err(broken)
    }

    fn receive(&mut self, frame: Frame, session: &Session) -> Result<()> {
        session.hear(&frame)?;
        if let Some(Awaited { payload_type, reply, .. }) =
            frame.client_msg_id().parse().ok().and_then(|id| self.awaited.remove(&id))
        {
            let outcome = Error::check(frame);
            if let Some(pause) = outcome.as_ref().err().and_then(Error::pause) {
                self.pace.block(payload_type, Instant::now() + pause);
            }
            let eviction =
                outcome.as_ref().err().filter(|error| error.is(&["CH_CLIENT_NOT_AUTHENTICATED"])).cloned();
            reply.send(outcome).ok();
            eviction.map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}
