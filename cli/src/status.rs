//! `cfleet status`: the whole cluster on one screen.

use std::time::Duration;

use anyhow::Result;
use cfleet_api_types::ClusterStatus;
use cfleet_types::HumanDuration;

use crate::client::Client;
use crate::output::{Output, facts, time};

pub async fn show(client: &Client, out: Output) -> Result<()> {
    let status: ClusterStatus = client.get("/api/status", &()).await?;
    let ClusterStatus { held_since, replicas, nodes, instances, profiles } = &status;
    let replicas = replicas.iter().map(|replica| {
        let role = if replica.hosts_profiles { ", hosts profiles" } else { "" };
        format!("{} at {}, version {}{role}", replica.name, replica.url, replica.version)
    });
    let wait = HumanDuration(Duration::from_secs(instances.longest_wait_seconds.unsigned_abs()));
    let lines = [
        ("Held", held_since.map(|since| format!("since {}; see `cfleet cluster resume`", time(since)))),
        ("Replicas", Some(Vec::from_iter(replicas).join("\n"))),
        (
            "Nodes",
            nodes.as_ref().and_then(|nodes| {
                counts([
                    (nodes.ready, "ready"),
                    (nodes.closed, "closed"),
                    (nodes.ailing, "with a problem"),
                    (nodes.unreachable, "unreachable"),
                ])
            }),
        ),
        (
            "Slots",
            nodes.as_ref().and_then(|nodes| counts([(nodes.used_slots, "used"), (nodes.free_slots, "free")])),
        ),
        (
            "Instances",
            counts([
                (instances.running, "running"),
                (instances.unhealthy, "of them unhealthy"),
                (instances.starting, "starting"),
                (instances.stopping, "stopping"),
            ]),
        ),
        (
            "Queue",
            Some(if instances.queued == 0 {
                "empty".into()
            } else {
                format!("{}, the first for {wait}", instances.queued)
            }),
        ),
        (
            "Profiles",
            counts([
                (profiles.active, "active"),
                (profiles.unhosted, "without a host"),
                (profiles.ailing, "with a problem"),
            ]),
        ),
        (
            "In doubt",
            (profiles.orders_in_doubt > 0)
                .then(|| format!("{} orders; see `cfleet copy list`", profiles.orders_in_doubt)),
        ),
    ];
    out.show(&status, facts(lines))
}

/// Lists the first count, and the others that are not zero.
fn counts<const N: usize>(counts: [(i64, &str); N]) -> Option<String> {
    let shown = counts.iter().enumerate().filter(|(index, (count, _))| *index == 0 || *count > 0);
    Some(Vec::from_iter(shown.map(|(_, (count, what))| format!("{count} {what}"))).join(", "))
}
