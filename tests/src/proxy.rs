//! A TCP proxy that can misbehave as networks do.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cfleet_runtime::lock;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// What a [`Proxy`] does with traffic. A change applies to open connections too.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ProxyMode {
    /// Everything gets through.
    Open,
    /// Nothing gets through and nothing fails. What was sent arrives once the proxy is open again. A connection that
    /// is made meanwhile reaches whatever listens at the target by then, as a delayed packet would.
    Silent,
    /// Requests arrive, and the connection breaks in place of the reply.
    LosesReplies,
    /// Requests arrive at once, and each piece of a reply is delayed by this long.
    DelaysReplies(Duration),
    /// Every connection is broken at once, at both ends, and so is each new one.
    Refused,
}

/// What has passed through a proxy so far.
#[derive(Default)]
struct Traffic {
    connections: usize,
    bytes_replied: usize,
    /// The exchanges on the connections that were made while the proxy was silent.
    delayed: Vec<Exchange>,
}

/// The start of the first request on a connection, and the start of what has come back on it.
#[derive(Debug, Clone)]
pub struct Exchange {
    /// The first bytes that the client sent, as text.
    pub request: String,
    /// This is empty until the target has answered.
    pub reply: String,
}

/// Where the replies on one connection are recorded.
#[derive(Clone, Copy)]
struct ReplyLog<'a> {
    traffic: &'a Mutex<Traffic>,
    /// The connection's place in [`Traffic::delayed`], if it has one.
    exchange: Option<usize>,
}

impl ReplyLog<'_> {
    fn record(self, bytes: &[u8]) {
        let mut traffic = lock(self.traffic);
        traffic.bytes_replied += bytes.len();
        if let Some(index) = self.exchange
            && traffic.delayed[index].reply.len() < KEPT_BYTES
        {
            traffic.delayed[index].reply += &String::from_utf8_lossy(&bytes[..bytes.len().min(KEPT_BYTES)]);
        }
    }
}

/// About this much of a request or a reply is kept, which is enough for its headers and a short body.
const KEPT_BYTES: usize = 1024;

/// A proxy in front of one target. It breaks its connections when dropped.
pub struct Proxy {
    /// The address that clients connect to in place of the target's.
    pub address: SocketAddr,
    mode: watch::Sender<ProxyMode>,
    traffic: Arc<Mutex<Traffic>>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    /// Listens at `address`, in the mode [`ProxyMode::Open`].
    pub async fn start(address: SocketAddr, target: SocketAddr) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let (mode, watched) = watch::channel(ProxyMode::Open);
        let traffic = Arc::new(Mutex::new(Traffic::default()));
        let shared_traffic = traffic.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((near, _)) = listener.accept().await {
                lock(&shared_traffic).connections += 1;
                while connections.try_join_next().is_some() {}
                connections.spawn(connect(near, target, watched.clone(), shared_traffic.clone()));
            }
        });
        Self { address, mode, traffic, _task: AbortOnDropHandle::new(task) }
    }

    /// Returns the proxy's address as an HTTP URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns how many connections the proxy has accepted in all.
    pub fn connections(&self) -> usize {
        lock(&self.traffic).connections
    }

    /// Returns how many bytes of replies have been passed on, over all connections.
    pub fn bytes_replied(&self) -> usize {
        lock(&self.traffic).bytes_replied
    }

    /// Returns the first request that begins with `start` and was sent on a new connection while the proxy was silent.
    pub fn delayed(&self, start: &str) -> Option<Exchange> {
        lock(&self.traffic).delayed.iter().find(|exchange| exchange.request.starts_with(start)).cloned()
    }

    /// Changes what the proxy does from now on.
    pub fn set(&self, mode: ProxyMode) {
        self.mode.send_replace(mode);
    }
}

async fn connect(
    near: TcpStream,
    target: SocketAddr,
    mut mode: watch::Receiver<ProxyMode>,
    traffic: Arc<Mutex<Traffic>>,
) -> std::io::Result<()> {
    let mut request = [0; KEPT_BYTES];
    let exchange = tokio::select! {
        biased;
        _ = mode.wait_for(|mode| *mode != ProxyMode::Silent) => None,
        Ok(length) = near.peek(&mut request) => {
            let request = String::from_utf8_lossy(&request[..length]).into_owned();
            let delayed = &mut lock(&traffic).delayed;
            delayed.push(Exchange { request, reply: String::new() });
            Some(delayed.len() - 1)
        }
    };
    mode.wait_for(|mode| *mode != ProxyMode::Silent).await.map_err(std::io::Error::other)?;
    let far = TcpStream::connect(target).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let (from_near, to_near) = near.into_split();
    let (from_far, to_far) = far.into_split();
    let mut refusal = mode.clone();
    let relays = async {
        tokio::try_join!(
            relay(from_near, to_far, mode.clone(), None),
            relay(from_far, to_near, mode, Some(ReplyLog { traffic: &traffic, exchange }))
        )
    };
    tokio::select! {
        biased;
        _ = refusal.wait_for(|mode| *mode == ProxyMode::Refused) => Ok(()),
        outcome = relays => {
            outcome?;
            Ok(())
        }
    }
}

/// Copies one direction of a connection. Only the direction of replies is given `replies`, which records them.
async fn relay(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut mode: watch::Receiver<ProxyMode>,
    replies: Option<ReplyLog<'_>>,
) -> std::io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    let is_reply = replies.is_some();
    loop {
        let length = from.read(&mut buffer).await;
        let state = *mode.wait_for(|mode| *mode != ProxyMode::Silent).await.map_err(std::io::Error::other)?;
        match state {
            ProxyMode::LosesReplies if is_reply => return Err(std::io::ErrorKind::ConnectionReset.into()),
            ProxyMode::DelaysReplies(delay) if is_reply => tokio::time::sleep(delay).await,
            _ => {}
        }
        match length? {
            0 => return Ok(()),
            length => {
                if let Some(replies) = replies {
                    replies.record(&buffer[..length]);
                }
                to.write_all(&buffer[..length]).await?;
            }
        }
    }
}

/// Runs a round-robin load balancer until the handle is dropped. Each connection goes to the next of `targets` that
/// accepts it.
pub async fn balance(address: SocketAddr, targets: Vec<SocketAddr>) -> AbortOnDropHandle<()> {
    let listener = TcpListener::bind(address).await.unwrap();
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut turns = targets.iter().cycle();
        loop {
            let (mut client, _) = listener.accept().await.unwrap();
            for target in turns.by_ref().take(targets.len()) {
                if let Ok(mut server) = TcpStream::connect(target).await {
                    tokio::spawn(
                        async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
                    );
                    break;
                }
            }
        }
    }))
}
