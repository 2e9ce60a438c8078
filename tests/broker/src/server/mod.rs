//! The simulator's sockets and clock.

mod bots;
mod oauth;
mod simulator;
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
use self::simulator::Simulator;
pub use self::simulator::{Fault, Tally};
pub use self::web::Quote;
use crate::brokers::{self, BROKERS};
use crate::{Millis, Variant};

pub const CLIENT_ID: &str = "simulated";
pub const CLIENT_SECRET: &str = "simulated-secret";

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(100);

/// A simulated cTrader broker, for tests and the demo. No money and no real price is involved.
#[derive(clap::Parser)]
pub struct Options {
    /// The folder that gets the certificate, `ca.pem`, and a pair of tokens for each cTID, such as `alpha.tokens`
    #[arg(long)]
    folder: PathBuf,
    /// The address for OAuth and the controls, over plain HTTP
    #[arg(long, default_value = "127.0.0.1:7402")]
    web: SocketAddr,
    /// The address of the Open API for demo accounts
    #[arg(long, default_value = "127.0.0.1:7403")]
    demo: SocketAddr,
    /// The address of the Open API for live accounts
    #[arg(long, default_value = "127.0.0.1:7404")]
    live: SocketAddr,
    /// How many accounts each broker has
    #[arg(long, default_value_t = 2)]
    accounts: i64,
    /// How long an access token lasts
    #[arg(long, default_value_t = 2_628_000)]
    token_seconds: i64,
    /// How often the broker sends a heartbeat
    #[arg(long, default_value_t = 25_000)]
    heartbeat_millis: u64,
    /// Makes account 1001 trade at random, this often
    #[arg(long)]
    trade_millis: Option<u64>,
    /// Moves the prices with the time. Otherwise they change only when a test sets them
    #[arg(long)]
    moving_prices: bool,
    /// An agent's data folder, in which stand-ins for the cTrader CLI leave their orders
    #[arg(long)]
    agent_data: Vec<PathBuf>,
    /// Draws each account's behaviour with this seed, wherever real brokers may differ
    #[arg(long)]
    seed: Option<u64>,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Simulator>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Simulator> {
        cfleet_runtime::lock(&self.0)
    }

    fn every(&self, period: Duration, mut work: impl FnMut(&mut Simulator) + Send + 'static) {
        let simulator = self.clone();
        let mut ticks = interval(period);
        tokio::spawn(async move {
            loop {
                ticks.tick().await;
                work(&mut simulator.lock());
            }
        });
    }
}

fn now() -> Millis {
    chrono::Utc::now().timestamp_millis()
}

/// Runs the simulator. `ca.pem` is written last, once it listens.
pub async fn serve(options: Options) -> Result<()> {
    let listen = async |address| {
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
    };
    let web = listen(options.web).await?;
    let demo = listen(options.demo).await?;
    let live = listen(options.live).await?;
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
    let simulator = Shared(Arc::new(Mutex::new(Simulator::new(accounts, authority))));
    simulator.every(Duration::from_millis(options.heartbeat_millis), |simulator| simulator.send_heartbeats());
    simulator.every(TICK, |simulator| {
        simulator.review_logins(now());
        simulator.settle(now());
    });
    if options.moving_prices {
        simulator.every(TICK * 5, |simulator| simulator.move_prices(now()));
    }
    for folder in options.agent_data {
        simulator.every(TICK, move |simulator| bots::serve_orders(simulator, &folder, now()));
    }
    if let Some(period) = options.trade_millis {
        let mut random = fastrand::Rng::new();
        simulator.every(Duration::from_millis(period), move |simulator| {
            let act = simulator.accounts[0].random_action(&mut random, now());
            simulator.accounts[0].at(now()).act(&act).ok();
            simulator.settle(now());
        });
    }
    let web = async { Ok(axum::serve(web, web::routes(simulator.clone())).await?) };
    tokio::try_join!(web, accept(demo, false, &tls, &simulator), accept(live, true, &tls, &simulator))?;
    Ok(())
}

async fn accept(listener: TcpListener, is_live: bool, tls: &TlsAcceptor, simulator: &Shared) -> Result<()> {
    loop {
        tokio::spawn(serve_connection(listener.accept().await?.0, is_live, tls.clone(), simulator.clone()));
    }
}

async fn serve_connection(tcp: TcpStream, is_live: bool, tls: TlsAcceptor, simulator: Shared) -> Result<()> {
    tcp.set_nodelay(true)?;
    let (mut sink, mut stream) = Framed::new(tls.accept(tcp).await?, wire::codec()).split();
    let (client, mut frames) = simulator.lock().connect(is_live);
    let reading = async {
        while let Some(bytes) = timeout(IDLE_TIMEOUT, stream.next()).await? {
            simulator.lock().receive(client, &Frame::decode(bytes?)?, now());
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
    simulator.lock().disconnect(client);
    outcome
}
