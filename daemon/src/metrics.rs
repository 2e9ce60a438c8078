//! Prometheus metrics. `packaging/alerts.yml` has rules for them.

use cfleet_api_types::{ClusterStatus, Pool};
use cfleet_runtime::metrics::{durations, gauge, gauges};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// The metrics that describe this replica alone.
pub struct Metrics {
    pub placements: Counter,
    pub hosted_profiles: Gauge,
    pub failed_hosts: Counter,
    pub copy_latency: Histogram,
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            placements: Counter::default(),
            hosted_profiles: Gauge::default(),
            failed_hosts: Counter::default(),
            copy_latency: durations(),
        }
    }

    /// Adds these metrics, and those of the pool of connections to Postgres, to `registry`.
    pub fn register(&self, pool: deadpool::Status, registry: &mut Registry) {
        registry.register("placements", "Attempts that this replica has placed", self.placements.clone());
        registry.register(
            "copy_hosted_profiles",
            "Copy profiles whose lease this replica owns",
            self.hosted_profiles.clone(),
        );
        registry.register(
            "copy_host_failures",
            "Hosts of copy profiles that lost their lease or failed",
            self.failed_hosts.clone(),
        );
        registry.register(
            "copy_latency_seconds",
            "The time from the source's fill to the copy's fill",
            self.copy_latency.clone(),
        );
        let pool = [("open", pool.size), ("idle", pool.available), ("awaited", pool.waiting)];
        registry.register("pool_connections", "Connections to Postgres", gauges("state", pool));
    }
}

/// Adds the metrics of the whole cluster to `registry`. They are the same on every replica.
pub fn register_cluster(status: ClusterStatus, dead_rows: Vec<(String, i64)>, registry: &mut Registry) {
    let ClusterStatus { held_since, replicas, nodes, instances, profiles } = status;
    let Some(nodes) = nodes else { return };
    let instance_counts = [
        ("queued", instances.queued),
        ("starting", instances.starting),
        ("running", instances.running),
        ("stopping", instances.stopping),
    ];
    registry.register("instances", "Unfinished instances", gauges("state", instance_counts));
    let node_counts = [
        ("ready", nodes.ready),
        ("closed", nodes.closed),
        ("ailing", nodes.ailing),
        ("unreachable", nodes.unreachable),
    ];
    registry.register("nodes", "Nodes", gauges("state", node_counts));
    let slot_counts = [("used", nodes.used_slots), ("free", nodes.free_slots)];
    registry.register("slots", "Slots on nodes", gauges("state", slot_counts));
    let profile_counts = [
        ("well", profiles.active - profiles.unhosted - profiles.ailing),
        ("ailing", profiles.ailing),
        ("unhosted", profiles.unhosted),
    ];
    registry.register("copy_profiles", "Profiles that are not stopped", gauges("state", profile_counts));
    registry.register("held", "1 while placement and copying are held", gauge(held_since.is_some()));
    registry.register("replicas", "Replicas that are running", gauge(replicas.len()));
    registry.register(
        "queue_wait_seconds",
        "How long the first in the queue has waited",
        gauge(instances.longest_wait_seconds),
    );
    registry.register(
        "unhealthy_runs",
        "Runs that have not been trading for a while",
        gauge(instances.unhealthy),
    );
    registry.register("run_leases", "Failover runs that have a lease", gauge(instances.leased));
    registry.register(
        "copy_orders_in_doubt",
        "Orders that wait for a person",
        gauge(profiles.orders_in_doubt),
    );
    registry.register("dead_rows", "Rows that await vacuum", gauges("table", dead_rows));
}

/// Adds the sizes of the pools of nodes to `registry`. An outside autoscaler goes by the first.
pub fn register_pools(pools: &[Pool], registry: &mut Registry) {
    let by_pool =
        |figure: fn(&Pool) -> u32| gauges("pool", pools.iter().map(|pool| (&pool.name, figure(pool))));
    registry.register(
        "node_pool_wanted_nodes",
        "Nodes that the pool should have",
        by_pool(|pool| pool.wanted),
    );
    registry.register("node_pool_machines", "Machines that the pool has", by_pool(|pool| pool.size));
    registry.register(
        "node_pool_problem",
        "1 while the pool has a problem",
        by_pool(|pool| pool.problem.is_some().into()),
    );
}
