//! Copy trading: real replicas and Postgres, and the simulated broker.

mod control;
mod destinations;
mod doubt;
mod leases;
mod mirroring;
mod refusals;
mod risk;
mod sdk;
mod set_up;
mod takeover;
mod tokens;

use cfleet_tests::copy::{Broker, beta_rules, drill};
use cfleet_tests::{Api, OWNER, PASSWORD, Process, Rig, Settings};
use serde_json::Value;

use crate::command_line::cfleet;

/// One lot of a currency pair at Alpha and Beta, in hundredths of a unit.
const LOT: i64 = 10_000_000;

/// The replica `r0`, with every cTID linked. The fields are dropped in this order.
struct CopyFixture {
    replica: Process,
    api: Api,
    /// The routes of the links for the cTIDs `alpha`, `beta` and `gamma`, in that order.
    links: Vec<String>,
    broker: Broker,
    rig: Rig,
}

impl CopyFixture {
    async fn start(settings: Settings<'_>) -> Self {
        let rig = Rig::new().await;
        let broker = Broker::start(&rig, "--accounts 4 --seed 1").await;
        let (replica, api) = broker.replica(&rig, "r0", settings).await;
        let mut links = Vec::new();
        for ctid in ["alpha", "beta", "gamma"] {
            links.push(broker.link(&api, ctid).await);
        }
        Self { replica, api, links, broker, rig }
    }

    /// Logs the command line in, and returns the route of the empty profile `from-1001`.
    async fn at_the_command_line() -> (Self, String) {
        let fixture = Self::start(&[]).await;
        cfleet(&fixture.rig, &format!("login {} --email {OWNER}", fixture.api.url), PASSWORD).await.ok();
        let route = fixture.api.profile(1001, &[]).await;
        (fixture, route)
    }

    async fn run(&self, line: &str) -> String {
        cfleet(&self.rig, &format!("copy {line}"), "").await.ok()
    }

    async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json")).await).unwrap()
    }

    async fn refusal(&self, line: &str) -> String {
        cfleet(&self.rig, &format!("copy {line}"), "").await.err
    }

    /// Returns the route of a running profile from 1001.
    async fn copy_to(&self, destinations: &[(i64, Value)]) -> String {
        let route = self.api.profile(1001, destinations).await;
        self.api.command_profile(&route, "start").await;
        route
    }

    /// Returns the route of a running profile that copies from 1001 to 2001, at twice the volume.
    async fn copy_to_beta(&self) -> String {
        self.copy_to(&[(2001, beta_rules())]).await
    }

    /// Has a trade copied to 2001 and closed again, so whatever happened before it has been acted on.
    async fn round_trip(&self) {
        let marker = self.broker.open(1001, "USDJPY", LOT).await;
        self.broker.until_copy_is(2001, marker, 2 * LOT).await;
        self.broker.close(1001, marker).await;
        self.broker.until_copy_is(2001, marker, 0).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slice_of_the_copy_drill_finds_no_violation() {
    let report = drill::run(7, 100, drill::KINDS).await;
    assert!(report.is_clean() && report.faults.len() == drill::KINDS, "{report}");
}
