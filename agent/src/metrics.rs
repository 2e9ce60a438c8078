//! Prometheus metrics.

use cfleet_protocol::Phase;
use cfleet_runtime::lock;
use cfleet_runtime::metrics::{gauge, gauges};
use cfleet_runtime::tls::ServerTls;
use prometheus_client::registry::Registry;

use crate::node::Node;
use crate::stats::DiskSpace;

/// Returns the agent's metrics as they are now, for one scrape.
pub fn gather(node: &Node) -> Registry {
    let mut registry = Registry::with_prefix("cfleet_agent");
    node.machine.loops.register(&mut registry);
    let inventory = node.attempt_table.inventory();
    let phases =
        Phase::ALL.iter().map(|phase| (phase, inventory.values().filter(|other| *other == phase).count()));
    registry.register("attempts", "Attempts on this node", gauges("phase", phases));
    registry.register(
        "takes_work",
        "0 without Docker or disk space",
        gauge(node.machine.problem().is_none()),
    );
    if let Ok(space) = DiskSpace::at(node.machine.layout.root()) {
        registry.register("disk_free_bytes", "Free space under data_root", gauge(space.available));
    }
    if let Some(space) = node.machine.image_disk() {
        registry.register("image_disk_free_bytes", "Free space for Docker's images", gauge(space.available));
    }
    if let (ServerTls::Provided(_), Some(certificates)) = (&node.settings.tls, &node.certificates) {
        certificates.register(&mut registry);
    }
    if node.settings.registration.is_some() {
        let is_registered = matches!(*lock(&node.last_heartbeat), Some(Ok(())));
        registry.register(
            "registered",
            "Whether the latest heartbeat was acknowledged",
            gauge(is_registered),
        );
    }
    registry
}
