//! The broker simulator as a process, and its controls.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use cfleet_broker_simulator::server::{CLIENT_ID, CLIENT_SECRET, Fault, Quote, Tally};
use cfleet_broker_simulator::{Act, Conditions, Holding, Ledger, Variant};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{from_value, json};

use super::judge::original_of;
use crate::{Api, Process, Rig, Settings, eventually, program, until};

/// Settings with which a profile's lease expires, and another replica takes over, within seconds.
pub const FAST_LEASES: Settings = &[("copy.reconcile_interval", "500ms"), ("copy.lease_ttl", "3s")];

/// Settings with which nothing that a test waits for can come from a periodic check or from a lease's expiry.
pub const SLOW_LEASES: Settings = &[("copy.reconcile_interval", "10m"), ("copy.lease_ttl", "1h")];

/// A running broker simulator. Its cTIDs `alpha`, `beta` and `gamma` have the accounts from 1001, 2001 and 3001 on.
/// Volumes are in hundredths of a unit.
pub struct Broker {
    /// A client of the simulator's HTTP server, which has its OAuth routes and its controls.
    pub web: Api,
    /// The Open API endpoint for demo accounts.
    pub demo: SocketAddr,
    /// The Open API endpoint for live accounts.
    pub live: SocketAddr,
    /// The folder in which the simulator writes its certificate authority and the first tokens.
    pub folder: PathBuf,
    _process: Process,
}

impl Broker {
    /// Starts the simulator with these additional flags, and waits until it listens.
    pub async fn start(rig: &Rig, flags: &str) -> Self {
        let folder = rig.path("broker");
        let web = rig.address();
        let demo = rig.address();
        let live = rig.address();
        let line = format!("--web {web} --demo {demo} --live {live} --heartbeat-millis 500 {flags}");
        let mut command = Command::new(program("broker-simulator"));
        command.args(line.split_whitespace()).arg("--folder").arg(&folder);
        let _process = Process::spawn(command, &rig.path("broker.log"));
        until("the simulated broker listens", async || folder.join("ca.pem").exists()).await;
        Self { web: Api::new(&format!("http://{web}"), ""), demo, live, folder, _process }
    }

    /// Starts a replica that hosts copy profiles on this simulator. `settings` override the defaults.
    pub async fn replica(&self, rig: &Rig, name: &str, settings: Settings<'_>) -> (Process, Api) {
        let defaults = [
            ("copy.enabled", "true"),
            ("copy.node_name", name),
            ("copy.client_id", CLIENT_ID),
            ("copy.client_secret", CLIENT_SECRET),
            ("copy.demo_endpoint", &*self.demo.to_string()),
            ("copy.live_endpoint", &*self.live.to_string()),
            ("copy.consent_url", &*format!("{}/consent", self.web.url)),
            ("copy.token_url", &*format!("{}/token", self.web.url)),
            ("copy.ca_file", &*self.folder.join("ca.pem").display().to_string()),
        ];
        rig.replica(&[&defaults, settings].concat()).await
    }

    /// Returns the access token and the refresh token that the cTID starts with, on a line each.
    pub fn tokens(&self, ctid: &str) -> String {
        std::fs::read_to_string(self.folder.join(ctid).with_extension("tokens")).unwrap()
    }

    /// Links the cTID's accounts for the caller, and returns the link's route.
    pub async fn link(&self, api: &Api, ctid: &str) -> String {
        let tokens = self.tokens(ctid);
        let (access, refresh) = tokens.split_once('\n').unwrap();
        let link =
            api.post("/api/copy/links", json!({"accessToken": access, "refreshToken": refresh})).await.ok();
        format!("/api/copy/links/{}", crate::text(&link["id"]))
    }

    /// Trades as the account's owner, and returns the id of the position.
    pub async fn act(&self, account: i64, act: Act) -> i64 {
        self.control::<Result<_, String>>(account, "acts", act).await.unwrap()
    }

    /// Opens a position at the market as the account's owner, and returns its id.
    pub async fn open(&self, account: i64, symbol: &str, volume: i64) -> i64 {
        self.act(account, Act::Open { symbol: symbol.into(), volume }).await
    }

    /// Closes the whole position as the account's owner.
    pub async fn close(&self, account: i64, position: i64) {
        self.act(account, Act::Close { position, volume: None }).await;
    }

    /// Has the account's owner do something that the seed chooses. The broker may refuse it.
    pub async fn random_action(&self, account: i64, seed: u64) {
        self.control::<Result<i64, String>>(account, "whims", seed).await.ok();
    }

    /// Moves the price that the account sees for a market.
    pub async fn quote(&self, account: i64, market: &str, price: f64) {
        self.control(account, "quotes", Quote { market: market.into(), price }).await
    }

    /// Sets how the broker fills or refuses the account's orders from now on.
    pub async fn set_conditions(&self, account: i64, conditions: Conditions) {
        self.control(account, "conditions", conditions).await
    }

    /// Chooses among the ways in which a real broker might behave for the account.
    pub async fn set_variant(&self, account: i64, variant: Variant) {
        self.control(account, "variant", variant).await
    }

    /// Deposits that many cents, or withdraws them if the number is negative.
    pub async fn transfer(&self, account: i64, cents: i64) {
        self.control(account, "transfers", cents).await
    }

    /// Adds a swap of that many cents to each open position.
    pub async fn charge_swap(&self, account: i64, cents: i64) {
        self.control(account, "swaps", cents).await
    }

    /// Sets the balance. The difference counts as a fee or a dividend, and not as a transfer.
    pub async fn set_balance(&self, account: i64, cents: i64) {
        self.control(account, "balance", cents).await
    }

    /// Has the simulator cause a fault.
    pub async fn inject(&self, fault: Fault) {
        self.web.post("/faults", json!(fault)).await.ok();
    }

    /// Returns what the simulator has counted and measured so far.
    pub async fn tally(&self) -> Tally {
        from_value(self.web.get("/tally").await.ok()).unwrap()
    }

    /// Returns the broker's own record of the account.
    pub async fn ledger(&self, account: i64) -> Ledger {
        from_value(self.web.get(&format!("/accounts/{account}")).await.ok()).unwrap()
    }

    /// Returns all copies that the account has had of the source's position `original`, oldest first.
    pub async fn copies(&self, account: i64, original: i64) -> Vec<Holding> {
        let holdings = self.ledger(account).await.holdings.into_iter();
        holdings.filter(|copy| original_of(copy) == Some(original)).collect()
    }

    /// Waits until the latest copy of `original` meets the condition, and returns it.
    pub async fn copy_once(
        &self,
        account: i64,
        original: i64,
        condition: impl Fn(&Holding) -> bool,
    ) -> Holding {
        let what = format!("{account} follows {original}");
        eventually(&what, async || self.copies(account, original).await.pop().filter(&condition)).await
    }

    /// Waits until the latest copy of `original` has this volume and no pending order, and returns it.
    pub async fn until_copy_is(&self, account: i64, original: i64, volume: i64) -> Holding {
        println!("waiting for {volume} of {original} on {account}");
        self.copy_once(account, original, |copy| copy.volume == volume && copy.pending().is_none()).await
    }

    async fn control<T: DeserializeOwned>(&self, account: i64, what: &str, body: impl Serialize) -> T {
        from_value(self.web.post(&format!("/accounts/{account}/{what}"), json!(body)).await.ok()).unwrap()
    }
}
