//! The simulator's sockets and clock.

mod oauth;
mod venue;
mod web;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use cfleet_ctrader_open_api::wire::{self, Frame};
use futures_util::{SinkExt, StreamExt};
use prost::Message;
use rustls::pki_types::PrivateKeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{interval, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::codec::Framed;

use self::oauth::{Authority, Consent};
use self::venue::Venue;
pub use self::venue::{Fault, Tally};
pub use self::web::Quote;
use crate::brokers::{self, BROKERS};
use crate::{Millis, Variant};

pub const CLIENT_ID: &str = "simulated";
pub const CLIENT_SECRET: &str = "simulated-secret";

const IDLE_TOLERANCE: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(100);

/// A simulated cTrader broker, for tests and the demo. No money and no real price is involved.
#[derive(clap::Parser)]
pub struct Options {
    /// Gets the certificate, `ca.pem`, and a pair of tokens for each cTID, such as `alpha.tokens`
    #[arg(long)]
    folder: PathBuf,
    /// For OAuth and the controls, over plain HTTP
    #[arg(long, default_value = "127.0.0.1:7402")]
    web: SocketAddr,
    #[arg(long, default_value = "127.0.0.1:7403")]
    demo: SocketAddr,
    #[arg(long, default_value = "127.0.0.1:7404")]
    live: SocketAddr,
    /// How many each broker has
    #[arg(long, default_value_t = 2)]
    accounts: i64,
    #[arg(long, default_value_t = 2_628_000)]
    token_seconds: i64,
    #[arg(long, default_value_t = 25_000)]
    heartbeat_millis: u64,
    /// Has account 1001 trade at random, this often
    #[arg(long)]
    trade_millis: Option<u64>,
    /// Draws each account's behaviour with this seed, wherever real brokers may differ
    #[arg(long)]
    seed: Option<u64>,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Venue>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Venue> {
        cfleet_runtime::lock(&self.0)
    }

    fn every(&self, period: Duration, mut work: impl FnMut(&mut Venue) + Send + 'static) {
        let (venue, mut ticks) = (self.clone(), interval(period));
        tokio::spawn(async move {
            loop {
                ticks.tick().await;
                work(&mut venue.lock());
            }
        });
    }
}

fn now() -> Millis {
    chrono::Utc::now().timestamp_millis()
}

/// `ca.pem` is written last, once it listens.
pub async fn serve(options: Options) -> Result<()> {
    let listen = async |address| {
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
    };
    let (web, demo, live) =
        (listen(options.web).await?, listen(options.demo).await?, listen(options.live).await?);
    let mut authority = Authority::new(options.token_seconds);
    std::fs::create_dir_all(&options.folder)?;
    for broker in &BROKERS {
        let pair = authority.issue(Consent { ctid: broker.ctid.into(), can_trade: true }, now());
        let lines = format!("{}\n{}\n", pair.access_token, pair.refresh_token);
        std::fs::write(options.folder.join(broker.ctid).with_extension("tokens"), lines)?;
    }
    let identity =
        rcgen::generate_simple_self_signed([options.demo, options.live].map(|at| at.ip().to_string()))?;
    cfleet_runtime::disk::save(&options.folder.join("ca.pem"), identity.cert.pem().as_bytes())?;
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let tls = rustls::ServerConfig::builder_with_provider(cfleet_http_client::CRYPTO.clone())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.into()], key)?;
    let tls = TlsAcceptor::from(Arc::new(tls));

    let mut accounts = brokers::accounts(options.accounts, now());
    if let Some(mut random) = options.seed.map(fastrand::Rng::with_seed) {
        accounts.iter_mut().for_each(|account| account.variant = Variant::drawn(&mut random));
    }
    let venue = Shared(Arc::new(Mutex::new(Venue::new(accounts, authority))));
    venue.every(Duration::from_millis(options.heartbeat_millis), |venue| venue.beat());
    venue.every(TICK, |venue| {
        venue.review_logins(now());
        venue.settle(now());
    });
    if let Some(period) = options.trade_millis {
        let mut random = fastrand::Rng::new();
        venue.every(Duration::from_millis(period), move |venue| {
            let act = venue.accounts[0].whim(&mut random, now());
            venue.accounts[0].at(now()).act(&act).ok();
            venue.settle(now());
        });
    }
    let web = async { Ok(axum::serve(web, web::routes(venue.clone())).await?) };
    tokio::try_join!(web, accept(demo, false, &tls, &venue), accept(live, true, &tls, &venue)).map(drop)
}

async fn accept(listener: TcpListener, is_live: bool, tls: &TlsAcceptor, venue: &Shared) -> Result<()> {
    loop {
        tokio::spawn(converse(listener.accept().await?.0, is_live, tls.clone(), venue.clone()));
    }
}

async fn converse(tcp: TcpStream, is_live: bool, tls: TlsAcceptor, venue: Shared) -> Result<()> {
    tcp.set_nodelay(true)?;
    let (mut sink, mut stream) = Framed::new(tls.accept(tcp).await?, wire::codec()).split();
    let (client, mut frames) = venue.lock().connect(is_live);
    let reading = async {
        while let Some(bytes) = timeout(IDLE_TOLERANCE, stream.next()).await? {
            venue.lock().receive(client, &Frame::decode(bytes?)?, now());
        }
        Ok(())
    };
    let writing = async {
        while let Some(frame) = frames.recv().await {
            sink.send(Bytes::from(frame.encode_to_vec())).await?;
        }
        Ok(())
    };
    let outcome = tokio::select! { outcome = reading => outcome, outcome = writing => outcome };
    venue.lock().disconnect(client);
    outcome
}
