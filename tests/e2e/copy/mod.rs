//! Copy trading: real replicas and Postgres, and the simulated broker.

mod doubt;
mod leases;
mod mirroring;
mod risk;
mod sdk;
mod set_up;
mod steering;
mod tokens;

use cfleet_tests::copy::{Broker, beta_rules, drill};
use cfleet_tests::{Api, Process, Rig, Settings};
use serde_json::Value;

/// One lot of a currency pair at Alpha and Beta, in hundredths of a unit.
const LOT: i64 = 10_000_000;

/// The replica `r0`, with every cTID linked. The fields are dropped in this order.
struct Desk {
    replica: Process,
    api: Api,
    /// Alpha's, Beta's and Gamma's.
    links: Vec<String>,
    broker: Broker,
    rig: Rig,
}

impl Desk {
    async fn start(settings: Settings<'_>) -> Self {
        let rig = Rig::new().await;
        let broker = Broker::start(&rig, "--accounts 4").await;
        let ((replica, api), mut links) = (broker.replica(&rig, "r0", settings).await, Vec::new());
        for ctid in ["alpha", "beta", "gamma"] {
            links.push(broker.link(&api, ctid).await);
        }
        Self { replica, api, links, broker, rig }
    }

    /// Returns the route of a running profile from 1001.
    async fn copy_to(&self, destinations: &[(i64, Value)]) -> String {
        let route = self.api.profile(1001, destinations).await;
        self.api.steer(&route, "start").await;
        route
    }

    /// From 1001 to 2001, at twice the volume.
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
