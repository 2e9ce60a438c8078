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
    pub needs: Vec<Capability>,
    pub labels: Vec<Label>,
    /// What it reserves.
    pub memory_mib: i32,
}

impl Requirements {
    /// A run that has stored something must not start on a node that would give it an empty home folder.
    pub fn with_home(mut self, has_home: bool) -> Self {
        self.needs.extend(has_home.then_some(Capability::Home));
        self
    }
}

/// What decides between the nodes that fit.
#[derive(Clone, Copy, Default)]
pub struct Preferences<'a> {
    /// These are set aside for such work, and never get it.
    pub avoided: &'a [NodeId],
    /// This one has been made ready for it, and gets it whatever its load.
    pub chosen: Option<NodeId>,
    /// These have its market data, and win among equally loaded nodes.
    pub warm: Option<&'a HashSet<NodeId>>,
}

/// Stands for the market data that a backtest leaves in its node's cache.
pub fn market_data(cbot: &CbotDetails) -> Option<Fingerprint> {
    let data_mode = cbot.backtest.as_ref()?.data_mode;
    Some(Fingerprint::of(format!("{} {data_mode} {}", cbot.account_id, cbot.symbol).as_bytes()))
}

/// Why a node does not take an instance. The later ones are nearer to a fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Obstacle<'a> {
    Mode,
    Image,
    Lacks(Capability),
    Unlabelled(&'a Label),
    TooSmall,
    Unreachable,
    Closed(Intake),
    Problem,
    SetAside,
    Memory,
    Full,
}

pub(super) fn obstacle<'a>(node: &Node, demand: &'a Requirements) -> Option<Obstacle<'a>> {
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

/// Whether the node fits, or will once it has room.
pub(super) fn could_take(node: &Node, demand: &Requirements) -> bool {
    obstacle(node, demand).is_none_or(|obstacle| obstacle >= Obstacle::Memory)
}

pub fn allows(node: &Node, image: &Image) -> bool {
    node.image_prefixes.is_empty() || node.image_prefixes.iter().any(|prefix| prefix.allows(image))
}

fn has_room(node: &Node, taken_mib: i32, demand: &Requirements) -> bool {
    demand.memory_mib == 0
        || node.memory_mib.is_none_or(|all| demand.memory_mib <= all.saturating_sub(taken_mib))
}

fn will_free_memory(node: &Node, demand: &Requirements) -> bool {
    obstacle(node, demand) == Some(Obstacle::Memory) && has_room(node, node.reserved_by_runs_mib, demand)
}

/// Less is preferred.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// The share of its slots in use, with enough binary places to tell any two apart.
    load: i128,
    slots: Reverse<i32>,
    index: usize,
}

impl Rank {
    fn of(index: usize, node: &Node) -> Self {
        let load = (i128::from(node.active_instances) << 64) / i128::from(node.max_instances.max(1));
        Self { load, slots: Reverse(node.max_instances), index }
    }
}

/// Nodes in the order of their load, so that a placement need not look at them all.
pub struct NodePool {
    nodes: Vec<Node>,
    ranks: BTreeSet<Rank>,
}

impl NodePool {
    pub fn on(nodes: Vec<Node>) -> Self {
        let ranks = nodes.iter().enumerate().map(|(index, node)| Rank::of(index, node)).collect();
        Self { nodes, ranks }
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Takes a slot on the fitting node that has the smallest share of its slots in use.
    pub fn reserve(
        &mut self,
        demand: &Requirements,
        Preferences { avoided, chosen, warm }: Preferences,
    ) -> Option<&Node> {
        let id = |rank: &Rank| self.nodes[rank.index].id;
        let fits = |rank: &&Rank| {
            obstacle(&self.nodes[rank.index], demand).is_none() && !avoided.contains(&id(rank))
        };
        let first = self.ranks.iter().find(fits)?;
        let chosen = chosen.and_then(|chosen| self.ranks.iter().filter(|rank| id(rank) == chosen).find(fits));
        let equals = self.ranks.range(first..).take_while(|rank| rank.load == first.load);
        let warm = warm.and_then(|warm| equals.filter(|rank| warm.contains(&id(rank))).find(fits));
        let rank = *chosen.or(warm).unwrap_or(first);

        let node = &mut self.nodes[rank.index];
        node.active_instances += 1;
        node.reserved_mib = node.reserved_mib.saturating_add(demand.memory_mib);
        if demand.kind == Kind::Run {
            node.reserved_by_runs_mib = node.reserved_by_runs_mib.saturating_add(demand.memory_mib);
        }
        self.ranks.remove(&rank);
        self.ranks.insert(Rank::of(rank.index, node));
        Some(node)
    }

    /// Whether [`Self::reserve`] or [`Self::reserve_for_large_job`] would find a node.
    pub fn has_prospects(&self, demand: &Requirements) -> bool {
        let mut nodes = self.ranks.iter().map(|rank| &self.nodes[rank.index]);
        nodes.any(|node| obstacle(node, demand).is_none() || will_free_memory(node, demand))
    }

    /// Keeps later work off one node whose backtests will free the memory that `demand` lacks.
    pub fn reserve_for_large_job(&mut self, demand: &Requirements) {
        let nodes = self.ranks.iter().map(|rank| (*rank, &self.nodes[rank.index]));
        let hopeful = nodes.filter(|(_, node)| will_free_memory(node, demand));
        let free_mib = |node: &Node| node.memory_mib.map(|all| all.saturating_sub(node.reserved_mib));
        if let Some((rank, _)) = hopeful.max_by_key(|(_, node)| (free_mib(node), node.id)) {
            self.ranks.remove(&rank);
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::decide::waiting::explain_wait;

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
        let mut vacancies = NodePool::on(vec![
            node("runs", "Run", 0, 9),
            node("small", "Mixed", 1, 2),
            node("big", "Backtest", 1, 4),
        ]);
        let chosen = std::iter::from_fn(|| {
            Some(vacancies.reserve(&backtest("a/b"), Preferences::default())?.name.to_string())
        });
        assert_eq!(chosen.collect::<Vec<_>>(), ["big", "big", "small", "big"]);
        assert!(explain_wait(&vacancies.nodes, &backtest("a/b"), &[]).contains("full"));
        assert!(explain_wait(&vacancies.nodes, &backtest("other/b"), &[]).contains("allowed_image_prefix"));
    }

    #[test]
    fn a_warm_cache_decides_only_between_equally_loaded_nodes() {
        let mut vacancies = NodePool::on(vec![node("cold", "Mixed", 0, 4), node("warm", "Mixed", 0, 2)]);
        let warm = [vacancies.nodes[1].id].into();
        let chosen = std::iter::from_fn(|| {
            Some(
                vacancies
                    .reserve(&backtest("a/b"), Preferences { warm: Some(&warm), ..Preferences::default() })?
                    .name
                    .to_string(),
            )
        });
        assert_eq!(chosen.collect::<Vec<_>>(), ["warm", "cold", "cold", "warm", "cold", "cold"]);
    }
}
