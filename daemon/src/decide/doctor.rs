//! The checks of a cluster that `cfleetd doctor` prints.
//!
//! A list of replicas here includes the one whose settings `doctor` has read, whether it is running or not.

use std::collections::BTreeSet;
use std::time::Duration;

use cfleet_api_types::{Node, Replica};
use cfleet_copy_engine::Rules;
use cfleet_runtime::checkup::{self, EXPIRY_NOTICE, Finding, Severity};
use cfleet_runtime::loops::LoopStatus;
use cfleet_types::BaseUrl;
use cfleet_types::{HumanDuration, Image};
use chrono::TimeDelta;

use super::placement::allows;

/// The most nodes that one finding names.
const MAX_NAMED: usize = 5;

/// Warns if a takeover of a copy profile takes so long that the trades made meanwhile are too old to copy. A lease of
/// less than three intervals needs no check here, since the settings refuse it.
pub fn lease(ttl: Duration, interval: Duration) -> Finding {
    let timers = format!("It lasts {}, and is renewed every {}", HumanDuration(ttl), HumanDuration(interval));
    let delay = Rules::default().max_delay;
    if ttl < delay.0 {
        Severity::Fine.on("Copy lease", timers)
    } else {
        Severity::Warning
            .on("Copy lease", format!("{timers}; a takeover outlasts the default `maxDelay` of {delay}"))
    }
}

/// Checks that Postgres allows the connections of all replicas, and those of one more.
pub fn connections(replicas: &[Replica], allowed: i32) -> Finding {
    let each = replicas.iter().map(|replica| replica.connections);
    let needed: i32 = each.clone().sum();
    let largest = each.max().unwrap_or(0);
    let count = format!("The replicas open up to {needed} of the {allowed} that Postgres allows");
    let fix = "lower `database.pool_size`, or raise `max_connections`";
    if needed > allowed {
        Severity::Problem.on("Connections", format!("{count}; {fix}"))
    } else if needed + largest > allowed {
        Severity::Warning.on("Connections", format!("{count}, which leaves no room for another; {fix}"))
    } else {
        Severity::Fine.on("Connections", count)
    }
}

/// Checks that some replica is running, that all have one version, and that those that host profiles have distinct
/// names.
pub fn replicas(replicas: &[Replica], running: usize) -> Finding {
    let mut names = BTreeSet::new();
    let twin = replicas.iter().find(|replica| replica.hosts_profiles && !names.insert(&replica.name));
    let versions = BTreeSet::from_iter(replicas.iter().map(|replica| replica.version.as_str()));
    let subject = "Replicas";
    if let Some(twin) = twin {
        let text = format!("Two are called {}; give each its own `copy.node_name`", twin.name);
        Severity::Problem.on(subject, text)
    } else if running == 0 {
        Severity::Warning.on(subject, "None is running; see `systemctl status cfleetd`")
    } else if versions.len() > 1 {
        let versions = Vec::from_iter(versions).join(" and ");
        Severity::Warning.on(subject, format!("They have the versions {versions}; finish the upgrade"))
    } else {
        Severity::Fine.on(subject, format!("{running} running, with distinct names"))
    }
}

/// Reports only the loops that are in trouble. `doctor` on that replica's own machine lists them all.
pub fn loops_of_another_replica(replica: &Replica, loops: &[LoopStatus]) -> Vec<Finding> {
    let in_trouble = loops.iter().filter(|status| status.is_in_trouble()).map(checkup::loop_status);
    in_trouble
        .map(|finding| Finding { text: format!("On {}: {}", replica.name, finding.text), ..finding })
        .collect()
}

/// Checks that the replicas have room for all active profiles, even if the largest replica fails.
pub fn copy_hosts(replicas: &[Replica], profiles: i64) -> Finding {
    let hosts = replicas.iter().filter(|replica| replica.hosts_profiles);
    let caps =
        hosts.map(|host| if host.max_profiles == 0 { i32::MAX } else { host.max_profiles }).map(i64::from);
    let room: i64 = caps.clone().sum();
    let largest = caps.max().unwrap_or(0);
    let subject = "Copy hosting";
    if room == 0 {
        let severity = if profiles > 0 { Severity::Problem } else { Severity::Warning };
        severity.on(subject, "No replica has `copy.enabled`")
    } else if room < profiles {
        let text =
            format!("There is room for {room} of {profiles} profiles; raise `copy.max_profiles_per_node`");
        Severity::Problem.on(subject, text)
    } else if room - largest < profiles {
        let text = format!("If one replica fails, the others cannot host all {profiles} profiles");
        Severity::Warning.on(subject, text)
    } else {
        Severity::Fine.on(subject, format!("There is room for all {profiles} profiles"))
    }
}

/// Names the nodes that need attention. Trouble with a node's clock, Docker or disk shows here as its problem.
pub fn nodes(nodes: &[Node]) -> Finding {
    if nodes.is_empty() {
        return Severity::Warning
            .on("Nodes", "There are none yet; `cfleetd invite` prints the line that adds one");
    }
    let describe = |node: &Node| Some(format!("{}: {}", node.name, problem_of(node)?));
    let problems: Vec<_> =
        nodes.iter().filter(|node| node.pool.is_none()).filter_map(describe).take(MAX_NAMED).collect();
    if problems.is_empty() {
        Severity::Fine.on("Nodes", format!("All {} are well", nodes.len()))
    } else {
        Severity::Problem.on("Nodes", problems.join("; "))
    }
}

fn problem_of(node: &Node) -> Option<&str> {
    if !node.is_reachable {
        Some("unreachable; run `cfleet-agent doctor` there")
    } else if node.problem.is_some() {
        node.problem.as_deref()
    } else if !node.stray_containers.is_empty() {
        Some("stray containers; see `cfleet node show`")
    } else {
        None
    }
}

/// Warns if a browser would refuse the self-signed certificate, which has these hosts and so long left.
pub fn self_signed(hosts: &BTreeSet<String>, left: TimeDelta, console: &BaseUrl) -> Option<Finding> {
    let fault = if !hosts.contains(&console.host()) {
        format!("It does not name {}", console.host())
    } else if left < EXPIRY_NOTICE {
        format!("It has {} days left", left.num_days().max(0))
    } else {
        return None;
    };
    Some(
        Severity::Warning
            .on("Certificate", format!("{fault}, which browsers mind; run `cfleetd certificate rotate`")),
    )
}

/// Checks that the cluster is not held, and that some node may run the image of the cTrader CLI.
pub fn placement(is_held: bool, nodes: &[Node], ctrader_image: &Image) -> Finding {
    let subject = "Placement";
    if is_held {
        Severity::Warning.on(subject, "It is held until `cfleet cluster resume`")
    } else if !nodes.is_empty() && !nodes.iter().any(|node| allows(node, ctrader_image)) {
        let text = format!(
            "No node allows {ctrader_image}; see `console.image` and the agents' `allowed_image_prefix`"
        );
        Severity::Warning.on(subject, text)
    } else {
        Severity::Fine.on(subject, "Work is being placed")
    }
}

#[test]
fn a_cluster_needs_room_for_its_connections_and_profiles_and_for_losing_a_replica() {
    let replica = |max_profiles| Replica {
        name: "r".parse().unwrap(),
        url: "http://r".parse().unwrap(),
        version: "1".parse().unwrap(),
        connections: 12,
        hosts_profiles: true,
        max_profiles,
    };
    let two = [replica(3), replica(5)];
    let wanted = [Severity::Fine, Severity::Warning, Severity::Problem];
    assert_eq!([36, 24, 23].map(|allowed| connections(&two, allowed).severity), wanted);
    assert_eq!([3, 8, 9].map(|profiles| copy_hosts(&two, profiles).severity), wanted);
    assert_eq!(replicas(&two, 2).severity, Severity::Problem);
}
