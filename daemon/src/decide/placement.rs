//! Which node takes which instance, and why none does.

use std::collections::HashMap;

use cfleet_api::{CbotDetails, Intake, Node};
use cfleet_types::{Capability, Fingerprint, Image, Kind, Label};
use serde::{Deserialize, Serialize};

use crate::settings::UserLimits;

/// What an instance asks of a node.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Demand {
    pub kind: Kind,
    pub image: Image,
    pub needs: Vec<Capability>,
    pub labels: Vec<Label>,
    /// What it reserves.
    pub memory_mib: i32,
}

/// Stands for the market data that a backtest leaves in its node's cache.
pub fn market_data(cbot: &CbotDetails) -> Option<Fingerprint> {
    let data_mode = cbot.backtest.as_ref()?.data_mode;
    Some(Fingerprint::of(format!("{} {data_mode} {}", cbot.account_id, cbot.symbol).as_bytes()))
}

/// Why a node does not take an instance. The later ones are nearer to a fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle<'a> {
    Mode,
    Image,
    Lacks(Capability),
    Unlabelled(&'a Label),
    TooSmall,
    Unreachable,
    Closed(Intake),
    Problem,
    Memory,
    Full,
}

fn obstacle<'a>(node: &Node, demand: &'a Demand) -> Option<Obstacle<'a>> {
    let lacking = demand.needs.iter().find(|need| !node.capabilities.contains(need));
    (!node.mode.takes(demand.kind))
        .then_some(Obstacle::Mode)
        .or((!allows(node, &demand.image)).then_some(Obstacle::Image))
        .or(lacking.copied().map(Obstacle::Lacks))
        .or(demand.labels.iter().find(|label| !node.labels.contains(label)).map(Obstacle::Unlabelled))
        .or((!has_room(node, 0, demand)).then_some(Obstacle::TooSmall))
        .or((!node.is_reachable).then_some(Obstacle::Unreachable))
        .or((node.intake != Intake::Open).then_some(Obstacle::Closed(node.intake)))
        .or(node.problem.is_some().then_some(Obstacle::Problem))
        .or((node.active_instances >= node.max_instances).then_some(Obstacle::Full))
        .or((!has_room(node, node.reserved_mib, demand)).then_some(Obstacle::Memory))
}

pub fn allows(node: &Node, image: &Image) -> bool {
    node.image_prefixes.is_empty() || node.image_prefixes.iter().any(|prefix| prefix.allows(image))
}

fn has_room(node: &Node, taken_mib: i32, demand: &Demand) -> bool {
    demand.memory_mib == 0
        || node.memory_mib.is_none_or(|all| demand.memory_mib <= all.saturating_sub(taken_mib))
}

/// Takes a slot on the fitting node that has the smallest share of its slots in use. Of equals, a warm one wins.
pub fn reserve<'a>(
    nodes: &'a mut [Node],
    demand: &Demand,
    is_warm: impl Fn(&Node) -> bool,
) -> Option<&'a Node> {
    let weighted =
        |node: &Node, other: &Node| i64::from(node.active_instances) * i64::from(other.max_instances);
    let fitting = nodes.iter_mut().filter(|node| obstacle(node, demand).is_none());
    let node = fitting.min_by(|a, b| {
        weighted(a, b)
            .cmp(&weighted(b, a))
            .then_with(|| is_warm(b).cmp(&is_warm(a)))
            .then(b.max_instances.cmp(&a.max_instances))
    })?;
    node.active_instances += 1;
    node.reserved_mib = node.reserved_mib.saturating_add(demand.memory_mib);
    if demand.kind == Kind::Run {
        node.reserved_by_runs_mib = node.reserved_by_runs_mib.saturating_add(demand.memory_mib);
    }
    Some(node)
}

/// Keeps later work off one node whose backtests will free the memory that `demand` lacks.
pub fn earmark(nodes: &mut [Node], demand: &Demand) {
    let hopeful = nodes.iter_mut().filter(|node| {
        obstacle(node, demand) == Some(Obstacle::Memory) && has_room(node, node.reserved_by_runs_mib, demand)
    });
    if let Some(node) =
        hopeful.max_by_key(|node| (node.memory_mib.map(|all| all.saturating_sub(node.reserved_mib)), node.id))
    {
        node.active_instances = node.max_instances;
    }
}

/// What one user's queued work is up against.
pub struct Outlook {
    pub is_held: bool,
    pub nodes: Vec<Node>,
    pub active: HashMap<Kind, i32>,
    pub limits: UserLimits,
}

impl Outlook {
    pub fn explain(&self, demand: &Demand) -> String {
        let (kind, active) = (demand.kind, self.active.get(&demand.kind).copied().unwrap_or(0));
        if self.is_held {
            "Placement is held; an admin resumes it with `cfleet cluster resume`".to_owned()
        } else if !self.limits.allow(kind, active) {
            format!(
                "Waiting for one of your {active} {kind}s to end: that is the limit (`queue.max_{kind}s_per_user`)"
            )
        } else {
            explain_wait(&self.nodes, demand)
        }
    }
}

/// Names the obstacle of the node that comes nearest to taking the instance.
fn explain_wait(nodes: &[Node], demand: &Demand) -> String {
    let obstacles: Option<Vec<_>> = nodes.iter().map(|node| Some((obstacle(node, demand)?, node))).collect();
    let Some(obstacles) = obstacles else { return "Waiting for its turn in the queue".to_owned() };
    let Some((nearest, node)) = obstacles.into_iter().max_by_key(|(obstacle, _)| *obstacle) else {
        return "There are no nodes yet; start an agent, or add one".to_owned();
    };
    let name = &node.name;
    match nearest {
        Obstacle::Mode => format!("No node's mode takes {}s", demand.kind),
        Obstacle::Image => {
            format!("No node allows the image {}; see the agents' `allowed_image_prefix`", demand.image)
        }
        Obstacle::Lacks(Capability::Fence) => {
            "No node can fence; a failover run needs a self-registered cfleet agent".to_owned()
        }
        Obstacle::Lacks(capability) => {
            format!("No node has the capability `{capability}`, which cfleet agents have")
        }
        Obstacle::Unlabelled(label) => {
            format!("No node that fits has the label {label}; see the agents' `labels`")
        }
        Obstacle::TooSmall => {
            format!("No node that fits has {} MiB of memory; see the agents' `memory_mib`", demand.memory_mib)
        }
        Obstacle::Memory => format!(
            "Waiting for {} MiB of memory: too much is reserved on every node that fits",
            demand.memory_mib
        ),
        Obstacle::Unreachable => format!("No node that fits is reachable, such as {name}"),
        Obstacle::Closed(intake) => format!("No node that fits takes work: {name} is {intake}"),
        Obstacle::Problem => {
            format!("No node that fits can work: {name}: {}", node.problem.as_deref().unwrap_or_default())
        }
        Obstacle::Full => "Waiting for a free slot: every node that fits is full".to_owned(),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn node(name: &str, mode: &str, active: i32, max: i32) -> Node {
        serde_json::from_value(serde_json::json!({
            "id": uuid::Uuid::new_v4(), "name": name, "baseUrl": "http://n", "mode": mode, "maxInstances": max,
            "activeInstances": active, "isReachable": true, "origin": "manual", "intake": "open", "capabilities": [],
            "imagePrefixes": ["a/"], "isRotatingSecret": false, "strayContainers": [], "labels": [],
            "reservedMib": 0, "reservedByRunsMib": 0,
        }))
        .unwrap()
    }

    pub fn backtest(image: &str) -> Demand {
        Demand {
            kind: Kind::Backtest,
            image: image.parse().unwrap(),
            needs: Vec::new(),
            labels: Vec::new(),
            memory_mib: 0,
        }
    }

    #[test]
    fn work_goes_to_the_least_loaded_node_that_fits_until_all_are_full() {
        let mut nodes =
            [node("runs", "Run", 0, 9), node("small", "Mixed", 1, 2), node("big", "Backtest", 1, 4)];
        let chosen =
            std::iter::from_fn(|| Some(reserve(&mut nodes, &backtest("a/b"), |_| false)?.name.to_string()));
        assert_eq!(chosen.collect::<Vec<_>>(), ["big", "big", "small", "big"]);
        assert!(explain_wait(&nodes, &backtest("a/b")).contains("full"));
        assert!(explain_wait(&nodes, &backtest("other/b")).contains("allowed_image_prefix"));
    }

    #[test]
    fn a_warm_cache_decides_only_between_equally_loaded_nodes() {
        let mut nodes = [node("cold", "Mixed", 0, 4), node("warm", "Mixed", 0, 2)];
        let is_warm = |node: &Node| node.name.as_str() == "warm";
        let chosen =
            std::iter::from_fn(|| Some(reserve(&mut nodes, &backtest("a/b"), is_warm)?.name.to_string()));
        assert_eq!(chosen.collect::<Vec<_>>(), ["warm", "cold", "cold", "warm", "cold", "cold"]);
    }
}
