//! What `cfleetd doctor` makes of a cluster. The replicas include the one whose settings it has read.

use std::collections::BTreeSet;
use std::time::Duration;

use cfleet_api_types::{Node, Replica};
use cfleet_copy_engine::Rules;
use cfleet_runtime::checkup::{self, Finding, Severity};
use cfleet_runtime::loops::LoopStatus;
use cfleet_types::{HumanDuration, Image};

use super::placement::allows;

const MOST_NAMED: usize = 5;

/// A lease under three intervals has been refused with the settings.
pub fn lease(ttl: Duration, interval: Duration) -> Finding {
    let timers = format!("It lasts {}, and is renewed every {}", HumanDuration(ttl), HumanDuration(interval));
    match Rules::default().max_delay {
        delay if ttl < delay.0 => Severity::Fine.on("Copy lease", timers),
        delay => Severity::Warning
            .on("Copy lease", format!("{timers}; a takeover outlasts the default `maxDelay` of {delay}")),
    }
}

pub fn connections(replicas: &[Replica], allowed: i32) -> Finding {
    let each = replicas.iter().map(|replica| replica.connections);
    let (needed, largest) = (each.clone().sum::<i32>(), each.max().unwrap_or(0));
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

pub fn replicas(replicas: &[Replica], running: usize) -> Finding {
    let mut names = BTreeSet::new();
    let twin = replicas.iter().find(|replica| replica.hosts_profiles && !names.insert(&replica.name));
    let versions = BTreeSet::from_iter(replicas.iter().map(|replica| replica.version.as_str()));
    let (verdict, text) = match (twin, running) {
        (Some(twin), _) => {
            (Severity::Problem, format!("Two are called {}; give each its own `copy.node_name`", twin.name))
        }
        (None, 0) => (Severity::Warning, "None is running; see `systemctl status cfleetd`".into()),
        _ if versions.len() > 1 => (
            Severity::Warning,
            format!("They have the versions {}; finish the upgrade", Vec::from_iter(versions).join(" and ")),
        ),
        _ => (Severity::Fine, format!("{running} running, with distinct names")),
    };
    verdict.on("Replicas", text)
}

/// Reports only the loops that are in trouble. `doctor` on that replica's own machine lists them all.
pub fn loops_of_another_replica(replica: &Replica, loops: &[LoopStatus]) -> Vec<Finding> {
    let in_trouble = loops.iter().filter(|status| status.is_in_trouble()).map(checkup::loop_status);
    in_trouble
        .map(|finding| Finding { text: format!("On {}: {}", replica.name, finding.text), ..finding })
        .collect()
}

pub fn copy_hosts(replicas: &[Replica], profiles: i64) -> Finding {
    let hosts = replicas.iter().filter(|replica| replica.hosts_profiles);
    let caps =
        hosts.map(|host| if host.max_profiles == 0 { i32::MAX } else { host.max_profiles }).map(i64::from);
    let (room, largest) = (caps.clone().sum::<i64>(), caps.max().unwrap_or(0));
    let (verdict, text) = match room {
        0 => (
            if profiles > 0 { Severity::Problem } else { Severity::Warning },
            "No replica has `copy.enabled`".into(),
        ),
        _ if room < profiles => (
            Severity::Problem,
            format!("Room for {room} of {profiles} profiles; raise `copy.max_profiles_per_node`"),
        ),
        _ if room - largest < profiles => (
            Severity::Warning,
            format!("If one replica fails, the others cannot host all {profiles} profiles"),
        ),
        _ => (Severity::Fine, format!("There is room for all {profiles} profiles")),
    };
    verdict.on("Copy hosting", text)
}

/// A node's clock, Docker and disk show here, as its problem.
pub fn nodes(nodes: &[Node]) -> Finding {
    let ailing = nodes.iter().filter_map(|node| {
        let strays =
            (!node.stray_containers.is_empty()).then_some("stray containers; see `cfleet node show`");
        let problem = if node.is_reachable {
            node.problem.as_deref().or(strays)?
        } else {
            "unreachable; run `cfleet-agent doctor` there"
        };
        Some(format!("{}: {problem}", node.name))
    });
    match Vec::from_iter(ailing.take(MOST_NAMED)).join("; ") {
        _ if nodes.is_empty() => {
            Severity::Warning.on("Nodes", "None yet; `cfleetd invite` prints the line that adds one")
        }
        ailments if ailments.is_empty() => {
            Severity::Fine.on("Nodes", format!("All {} are well", nodes.len()))
        }
        ailments => Severity::Problem.on("Nodes", ailments),
    }
}

pub fn placement(is_held: bool, nodes: &[Node], console: &Image) -> Finding {
    let (verdict, text) = if is_held {
        (Severity::Warning, "It is held until `cfleet cluster resume`".into())
    } else if !nodes.is_empty() && !nodes.iter().any(|node| allows(node, console)) {
        (
            Severity::Warning,
            format!("No node allows {console}; see `console.image` and the agents' `allowed_image_prefix`"),
        )
    } else {
        (Severity::Fine, "Work is being placed".into())
    };
    verdict.on("Placement", text)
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
    let (two, wanted) = ([replica(3), replica(5)], [Severity::Fine, Severity::Warning, Severity::Problem]);
    assert_eq!([36, 24, 23].map(|allowed| connections(&two, allowed).verdict), wanted);
    assert_eq!([3, 8, 9].map(|profiles| copy_hosts(&two, profiles).verdict), wanted);
    assert_eq!(replicas(&two, 2).verdict, Severity::Problem);
}
