//! Owns the socket: sends requests within the broker's rate limits, and matches answers to them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use prost::Message;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::rate_limiter::{Priority, RateLimiter};
use crate::session::{Job, Reply, Session, disconnected};
use crate::wire::{self, Frame, Payload};
use crate::{Acceptances, Application, Endpoint, Error, Result};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// After this much silence the broker is asked something, so that a dead connection is noticed before its users'
/// copies have been wrong for long.
const PROBE_AFTER: Duration = Duration::from_secs(5);
/// How often waiting requests are checked against their permits.
const REVIEW_INTERVAL: Duration = Duration::from_millis(50);

type Socket = Framed<tokio_rustls::client::TlsStream<TcpStream>, LengthDelimitedCodec>;

fn broken(error: impl std::fmt::Display) -> Error {
    Error::NotSent(error.to_string())
}

/// Connects, and serves one session until the connection fails.
pub async fn serve(
    endpoint: &Endpoint,
    application: &Application,
    status: &watch::Sender<std::result::Result<Arc<Session>, String>>,
) -> Result<Infallible> {
    let socket = timeout(CONNECT_TIMEOUT, connect(endpoint, application))
        .await
        .map_err(|_| broken("connecting timed out"))??;
    let (session, jobs) = Session::new();
    status.send_replace(Ok(session.clone())).ok();
    let mut driver = Driver {
        socket,
        jobs,
        limiter: RateLimiter::new(),
        awaited: BTreeMap::new(),
        acceptances: Acceptances::default(),
        last_id: fastrand::u64(..u64::MAX / 2),
    };
    let outcome = driver.run(&session, application).await;

    driver.jobs.close();
    session.log_out_all();
    session.queue_length.send_replace(0);
    let not_queued = std::iter::from_fn(|| driver.jobs.try_recv().ok()).map(|(_, job)| job);
    for job in not_queued.chain(driver.limiter.withdraw(|_| true)) {
        job.reply.send(Err(disconnected())).ok();
    }
    outcome
}

async fn connect(Endpoint { host, port }: &Endpoint, application: &Application) -> Result<Socket> {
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
    let bytes = socket.next().await.ok_or_else(|| broken("the broker closed it"))?.map_err(broken)?;
    Frame::decode(bytes).map_err(broken)
}

/// A request that has been sent and not answered.
struct Awaited {
    overdue_at: Instant,
    payload_type: u32,
    reply: Reply,
}

/// The state of one socket, which one task owns.
struct Driver {
    socket: Socket,
    jobs: mpsc::UnboundedReceiver<(Priority, Job)>,
    limiter: RateLimiter<Job>,
    /// The unanswered requests by message id, and so in the order in which they were sent.
    awaited: BTreeMap<u64, Awaited>,
    acceptances: Acceptances,
    /// The latest message id. It starts at random, since events that other clients cause carry those clients' ids.
    last_id: u64,
}

impl Driver {
    async fn run(&mut self, session: &Session, application: &Application) -> Result<Infallible> {
        let mut silent_at = Instant::now() + application.silence_timeout;
        let mut heartbeat_at = Instant::now() + HEARTBEAT_INTERVAL;
        let mut probe_at = Some(Instant::now() + PROBE_AFTER);
        loop {
            self.limiter.withdraw(Job::is_void).into_iter().for_each(Job::give_up);
            let overdue_at = self.awaited.values().next().map(|awaited| awaited.overdue_at);
            cfleet_runtime::send_if_changed(&session.queue_length, self.limiter.queue_length());
            let due = self.limiter.due();
            let now = Instant::now();
            tokio::select! {
                biased;
                Some((priority, job)) = self.jobs.recv() => {
                    self.limiter.push((priority, job.frame.payload_type), job, Instant::now());
                }
                () = std::future::ready(()), if due.is_some_and(|due| due <= now) => {
                    self.send_next(application).await?;
                }
                frame = read(&mut self.socket) => {
                    silent_at = Instant::now() + application.silence_timeout;
                    probe_at = Some(Instant::now() + PROBE_AFTER);
                    self.receive(frame?, session)?;
                }
                () = sleep_until(probe_at.unwrap_or(now)), if probe_at.is_some() => {
                    probe_at = None;
                    silent_at = silent_at.min(Instant::now() + application.request_timeout);
                    self.write(Frame::of(&wire::VersionReq {}), application).await?;
                }
                () = sleep_until(silent_at) => return Err(broken("the broker has gone silent")),
                // A late answer may be one account's trouble, so the connection is probed and not closed at once.
                () = sleep_until(overdue_at.unwrap_or(now)), if overdue_at.is_some() => {
                    if let Some((_, late)) = self.awaited.pop_first() {
                        late.reply.send(Err(Error::Unanswered("the request timed out".into()))).ok();
                    }
                    if silent_at > Instant::now() + application.request_timeout / 2 {
                        silent_at = Instant::now() + application.request_timeout / 2;
                        self.write(Frame::of(&wire::VersionReq {}), application).await?;
                    }
                }
                () = sleep_until(heartbeat_at) => {
                    heartbeat_at = Instant::now() + HEARTBEAT_INTERVAL;
                    self.write(Frame::of(&wire::HeartbeatEvent {}), application).await?;
                }
                () = sleep_until(due.unwrap_or(now).min(now + REVIEW_INTERVAL)), if due.is_some() => {}
            }
        }
    }

    async fn send_next(&mut self, application: &Application) -> Result<()> {
        let Some(job) = self.limiter.pop(Instant::now()) else { return Ok(()) };
        if job.is_void() {
            job.give_up();
            return Ok(());
        }
        self.last_id += 1;
        let overdue_at = Instant::now() + application.request_timeout;
        let payload_type = job.frame.payload_type;
        self.awaited.insert(self.last_id, Awaited { overdue_at, payload_type, reply: job.reply });
        self.write(Frame { client_msg_id: Some(self.last_id.to_string()), ..job.frame }, application).await
    }

    async fn write(&mut self, frame: Frame, application: &Application) -> Result<()> {
        let written =
            timeout(application.request_timeout, self.socket.send(Bytes::from(frame.encode_to_vec()))).await;
        written.map_err(|_| broken("the broker has stopped reading"))?.map_err(broken)
    }

    /// Passes a frame to the account's subscribers, and to the request that it answers.
    fn receive(&mut self, frame: Frame, session: &Session) -> Result<()> {
        let late_rejection = self.acceptances.rejection_in(&frame);
        session.apply_event(late_rejection.as_ref().unwrap_or(&frame))?;
        let awaited = frame.client_msg_id().parse().ok().and_then(|id| self.awaited.remove(&id));
        let Some(Awaited { payload_type, reply, .. }) = awaited else { return Ok(()) };
        let outcome = Error::check(frame);
        let error = outcome.as_ref().err().cloned();
        if let Some(pause) = error.as_ref().and_then(Error::pause) {
            self.limiter.block(payload_type, Instant::now() + pause);
        }
        reply.send(outcome).ok();
        match error {
            // The application is no longer logged in, and it logs in only on a new connection.
            Some(error) if error.is(&["CH_CLIENT_NOT_AUTHENTICATED"]) => Err(error),
            _ => Ok(()),
        }
    }
}
