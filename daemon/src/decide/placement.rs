//! Which node takes which instance.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use cfleet_api_types::{CbotDetails, Intake, Node};
use cfleet_types::{Capability, Fingerprint, Image, Kind, Label, NodeId};
use serde::{Deserialize, Serialize};

/// What an instance asks of a node.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Requirements {
    pub kind: Kind,
    pub image: Image,
    /// The capabilities that the node's agent must have.
    pub needs: Vec<Capability>,
    pub labels: Vec<Label>,
    /// The memory that the instance reserves on its node, in MiB. Zero fits anywhere.
    pub memory_mib: i32,
}

impl Requirements {
    /// Adds the need for home folders if the run has a saved one. A run that has stored something must not start on a
    /// node that would give it an empty home folder.
    pub fn with_home(mut self, has_home: bool) -> Self {
        if has_home {
            self.needs.push(Capability::Home);
        }
        self
    }
}

/// What decides between the nodes that fit.
#[derive(Clone, Copy, Default)]
pub struct Preferences<'a> {
    /// The nodes that are set aside for such work, and never get it.
    pub avoided: &'a [NodeId],
    /// The node that has been made ready for the instance. If it fits, it wins whatever its load.
    pub chosen: Option<NodeId>,
    /// The nodes that have the instance's market data in their cache. They win among equally loaded nodes.
    pub warm: Option<&'a HashSet<NodeId>>,
}

/// Returns a key for the market data that a backtest leaves in its node's cache. A run has none.
pub fn market_data(cbot: &CbotDetails) -> Option<Fingerprint> {
    let data_mode = cbot.backtest.as_ref()?.data_mode;
    Some(Fingerprint::of(format!("{} {data_mode} {}", cbot.account_id, cbot.symbol).as_bytes()))
}

/// Why a node does not take an instance. The order matters: the later ones are nearer to a fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Obstacle<'a> {
    /// The node does not take this kind of instance.
    Mode,
    /// The node does not allow the image.
    Image,
    Lacks(Capability),
    Unlabelled(&'a Label),
    /// The node would have too little memory even if it were empty.
    TooSmall,
    Unreachable,
    /// The node is cordoned, draining or revoked.
    Closed(Intake),
    /// The node is degraded.
    Problem,
    /// The node has lately failed to start such work.
    SetAside,
    /// Other instances have reserved too much of the node's memory.
    Memory,
    /// All the node's slots are in use.
    Full,
}

/// Returns the first reason why the node cannot take the instance now, or `None` if it can.
pub(super) fn obstacle<'a>(node: &Node, requirements: &'a Requirements) -> Option<Obstacle<'a>> {
    if !node.mode.takes(requirements.kind) {
        Some(Obstacle::Mode)
    } else if !allows(node, &requirements.image) {
        Some(Obstacle::Image)
    } else if let Some(need) = requirements.needs.iter().find(|need| !node.capabilities.contains(need)) {
        Some(Obstacle::Lacks(*need))
    } else if let Some(label) = requirements.labels.iter().find(|label| !node.labels.contains(label)) {
        Some(Obstacle::Unlabelled(label))
    } else if !has_room(node, 0, requirements) {
        Some(Obstacle::TooSmall)
    } else if !node.is_reachable {
        Some(Obstacle::Unreachable)
    } else if node.intake != Intake::Open {
        Some(Obstacle::Closed(node.intake))
    } else if node.problem.is_some() {
        Some(Obstacle::Problem)
    } else if node.active_instances >= node.max_instances {
        Some(Obstacle::Full)
    } else if !has_room(node, node.reserved_mib, requirements) {
        Some(Obstacle::Memory)
    } else {
        None
    }
}

/// Whether the node fits, or will once it has room.
pub(super) fn could_take(node: &Node, requirements: &Requirements) -> bool {
    obstacle(node, requirements).is_none_or(|obstacle| obstacle >= Obstacle::Memory)
}

/// Whether the node is of the right sort, whatever its load and its condition.
pub(super) fn is_suitable(node: &Node, requirements: &Requirements) -> bool {
    obstacle(node, requirements).is_none_or(|obstacle| obstacle > Obstacle::TooSmall)
}

/// Whether the node may run the image. A node without an allow-list may run any.
pub fn allows(node: &Node, image: &Image) -> bool {
    node.image_prefixes.is_empty() || node.image_prefixes.iter().any(|prefix| prefix.allows(image))
}

fn has_room(node: &Node, taken_mib: i32, requirements: &Requirements) -> bool {
    requirements.memory_mib == 0
        || node.memory_mib.is_none_or(|all| requirements.memory_mib <= all.saturating_sub(taken_mib))
}

/// Whether the node lacks only memory, and will have enough once its backtests have ended.
fn will_free_memory(node: &Node, requirements: &Requirements) -> bool {
    obstacle(node, requirements) == Some(Obstacle::Memory)
        && has_room(node, node.reserved_by_runs_mib, requirements)
}

/// A node's place in the order of preference. The lowest is preferred: the least loaded, and among those the largest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// The share of its slots in use, with enough binary places to tell any two apart.
    load: i128,
    slots: Reverse<i32>,
    /// The node's index in [`RankedNodes::nodes`], which also breaks ties.
    index: usize,
}

impl Rank {
    fn of(index: usize, node: &Node) -> Self {
        let load = (i128::from(node.active_instances) << 64) / i128::from(node.max_instances.max(1));
        Self { load, slots: Reverse(node.max_instances), index }
    }
}

/// Nodes in the order of their load, so that a placement need not look at them all.
pub struct RankedNodes {
    nodes: Vec<Node>,
    ranks: BTreeSet<Rank>,
}

impl RankedNodes {
    pub fn on(nodes: Vec<Node>) -> Self {
        let ranks = nodes.iter().enumerate().map(|(index, node)| Rank::of(index, node)).collect();
        Self { nodes, ranks }
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Takes a slot and memory on the node that fits and is preferred. Unless the preferences say otherwise, that is
    /// the one with the smallest share of its slots in use.
    pub fn reserve(
        &mut self,
        requirements: &Requirements,
        Preferences { avoided, chosen, warm }: Preferences,
    ) -> Option<&Node> {
        let id = |rank: &Rank| self.nodes[rank.index].id;
        let fits = |rank: &&Rank| {
            obstacle(&self.nodes[rank.index], requirements).is_none() && !avoided.contains(&id(rank))
        };
        let first = self.ranks.iter().find(fits)?;
        let chosen = chosen.and_then(|chosen| self.ranks.iter().filter(|rank| id(rank) == chosen).find(fits));
        let equals = self.ranks.range(first..).take_while(|rank| rank.load == first.load);
        let warm = warm.and_then(|warm| equals.filter(|rank| warm.contains(&id(rank))).find(fits));
        let rank = *chosen.or(warm).unwrap_or(first);

        let node = &mut self.nodes[rank.index];
        node.active_instances += 1;
        node.reserved_mib = node.reserved_mib.saturating_add(requirements.memory_mib);
        if requirements.kind == Kind::Run {
            node.reserved_by_runs_mib = node.reserved_by_runs_mib.saturating_add(requirements.memory_mib);
        }
        self.ranks.remove(&rank);
        self.ranks.insert(Rank::of(rank.index, node));
        Some(node)
    }

    /// Whether [`Self::reserve`] or [`Self::reserve_for_large_job`] would find a node.
    pub fn has_prospects(&self, requirements: &Requirements) -> bool {
        let mut nodes = self.ranks.iter().map(|rank| &self.nodes[rank.index]);
        nodes.any(|node| obstacle(node, requirements).is_none() || will_free_memory(node, requirements))
    }

    /// Keeps later work off one node whose backtests will free the memory that this instance lacks. Otherwise small
    /// work could keep taking that memory, and large work would never start.
    pub fn reserve_for_large_job(&mut self, requirements: &Requirements) {
        let nodes = self.ranks.iter().map(|rank| (*rank, &self.nodes[rank.index]));
        let candidates = nodes.filter(|(_, node)| will_free_memory(node, requirements));
        let free_mib = |node: &Node| node.memory_mib.map(|all| all.saturating_sub(node.reserved_mib));
        if let Some((rank, _)) = candidates.max_by_key(|(_, node)| (free_mib(node), node.id)) {
            self.ranks.remove(&rank);
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Returns a reachable, open node with `active` of its `max` slots in use, which allows the images under `a/`.
    pub fn node(name: &str, mode: &str, active: i32, max: i32) -> Node {
        serde_json::from_value(serde_json::json!({
            "id": uuid::Uuid::new_v4(), "name": name, "baseUrl": "http://n", "mode": mode, "maxInstances": max,
            "activeInstances": active, "isReachable": true, "origin": "manual", "intake": "open", "capabilities": [],
            "imagePrefixes": ["a/"], "isRotatingSecret": false, "strayContainers": [], "labels": [],
            "reservedMib": 0, "reservedByRunsMib": 0,
        }))
        .unwrap()
    }

    pub fn backtest(image: &str) -> Requirements {
        Requirements {
            kind: Kind::Backtest,
            image: image.parse().unwrap(),
            needs: Vec::new(),
            labels: Vec::new(),
            memory_mib: 0,
        }
    }

    #[test]
    fn work_goes_to_the_least_loaded_node_that_fits_until_all_are_full() {
        let mut ranked = RankedNodes::on(vec![
            node("runs", "Run", 0, 9),
            node("small", "Mixed", 1, 2),
            node("big", "Backtest", 1, 4),
        ]);
        let chosen = std::iter::from_fn(|| {
            Some(ranked.reserve(&backtest("a/b"), Preferences::default())?.name.to_string())
        });
        assert_eq!(chosen.collect::<Vec<_>>(), ["big", "big", "small", "big"]);
    }

    #[test]
    fn a_warm_cache_decides_only_between_equally_loaded_nodes() {
        let mut ranked = RankedNodes::on(vec![node("cold", "Mixed", 0, 4), node("warm", "Mixed", 0, 2)]);
        let warm = [ranked.nodes[1].id].into();
        let preferences = Preferences { warm: Some(&warm), ..Preferences::default() };
        let chosen =
            std::iter::from_fn(|| Some(ranked.reserve(&backtest("a/b"), preferences)?.name.to_string()));
        assert_eq!(chosen.collect::<Vec<_>>(), ["warm", "cold", "cold", "warm", "cold", "cold"]);
    }
}
