//! A TCP proxy that can misbehave as networks do.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Link {
    Open,
    /// Nothing gets through and nothing fails. What was sent arrives once the link is open again.
    Silent,
    /// Requests arrive, and the connection breaks in place of the reply.
    LosesReplies,
    DelaysReplies(Duration),
    /// Every connection is broken at once, at both ends, and so is each new one.
    Refused,
}

pub struct Proxy {
    pub address: SocketAddr,
    link: watch::Sender<Link>,
    accepted: Arc<AtomicUsize>,
    replied: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn start(address: SocketAddr, target: SocketAddr) -> Self {
        let (listener, (link, watched)) =
            (TcpListener::bind(address).await.unwrap(), watch::channel(Link::Open));
        let [accepted, replied] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
        let (counter, byte_counter) = (accepted.clone(), replied.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((near, _)) = listener.accept().await {
                counter.fetch_add(1, Ordering::Relaxed);
                while connections.try_join_next().is_some() {}
                connections.spawn(connect(near, target, watched.clone(), byte_counter.clone()));
            }
        });
        Self { address, link, accepted, replied, _task: AbortOnDropHandle::new(task) }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// How many there have been.
    pub fn connections(&self) -> usize {
        self.accepted.load(Ordering::Relaxed)
    }

    pub fn bytes_replied(&self) -> usize {
        self.replied.load(Ordering::Relaxed)
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}

async fn connect(
    near: TcpStream,
    target: SocketAddr,
    link: watch::Receiver<Link>,
    replied: Arc<AtomicUsize>,
) -> std::io::Result<()> {
    let far = TcpStream::connect(target).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((from_near, to_near), (from_far, to_far)) = (near.into_split(), far.into_split());
    let mut refusal = link.clone();
    let relays = async {
        tokio::try_join!(
            relay(from_near, to_far, link.clone(), None),
            relay(from_far, to_near, link, Some(&replied))
        )
    };
    tokio::select! {
        biased;
        _ = refusal.wait_for(|link| *link == Link::Refused) => Ok(()),
        outcome = relays => outcome.map(drop),
    }
}

/// `replied` counts the bytes in the direction of replies, and is absent in the other.
async fn relay(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut link: watch::Receiver<Link>,
    replied: Option<&AtomicUsize>,
) -> std::io::Result<()> {
    let (mut buffer, is_reply) = (vec![0; 64 * 1024], replied.is_some());
    loop {
        let length = from.read(&mut buffer).await;
        let state = *link.wait_for(|link| *link != Link::Silent).await.map_err(std::io::Error::other)?;
        match state {
            Link::LosesReplies if is_reply => return Err(std::io::ErrorKind::ConnectionReset.into()),
            Link::DelaysReplies(delay) if is_reply => tokio::time::sleep(delay).await,
            _ => {}
        }
        match length? {
            0 => return Ok(()),
            length => {
                replied.inspect(|count| _ = count.fetch_add(length, Ordering::Relaxed));
                to.write_all(&buffer[..length]).await?;
            }
        }
    }
}

/// A round-robin balancer. Each connection goes to the next of `targets` that takes it.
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
