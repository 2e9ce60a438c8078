//! How many more nodes the queue could keep busy. The scheduler itself answers that, on nodes that do not exist yet, so
//! every rule and limit of placement counts.

use std::collections::HashMap;
use std::iter::repeat_n;

use cfleet_api_types::{Intake, Node, Origin, SweepId};
use cfleet_protocol::tunnel::OUTBOUND_URL;
use cfleet_types::{Capability, Mode, NodeId, PoolName};

use crate::decide::placement::RankedNodes;
use crate::decide::queue::{QueueGroup, Scheduler, WarmCaches};
use crate::settings::{NodeShape, UserLimits};

/// No more of one sweep's members than this are counted, which bounds the work of a pass.
const MOST_MEMBERS: usize = 20_000;

/// What the queue calls for, beyond the nodes that there are.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Demand {
    pub nodes: u32,
    /// How many backtests could start at once on those nodes.
    pub backtests: usize,
}

/// The work that is waiting.
pub struct Queue {
    pub groups: Vec<QueueGroup>,
    /// How many members of each sweep have yet to be queued.
    pub unqueued: HashMap<SweepId, usize>,
    pub limits: UserLimits,
}

impl Queue {
    /// Returns the fewest nodes like `new`, up to `most`, that would start as much work as `most` of them would.
    pub fn demand(mut self, present: &[Node], new: &Node, most: u32) -> Demand {
        for group in &mut self.groups {
            let unqueued = group.sweep_id.and_then(|id| self.unqueued.get(&id)).copied().unwrap_or(0);
            let like_the_last = group.queued.back().copied();
            group.queued.extend(repeat_n(like_the_last, unqueued.min(MOST_MEMBERS)).flatten());
        }
        let started_with = |count: u32| {
            let nodes = present.iter().chain(repeat_n(new, count as usize)).cloned().collect();
            let ranked_nodes = RankedNodes::on(nodes);
            Scheduler {
                groups: self.groups.clone(),
                ranked_nodes,
                warm: WarmCaches::new(),
                limits: self.limits,
            }
            .count()
        };
        let best = started_with(most);
        let nodes = Vec::from_iter(0..most).partition_point(|count| started_with(*count) < best) as u32;
        Demand { nodes, backtests: best.saturating_sub(started_with(0)) }
    }
}

/// Returns an empty node like the next one that will join the pool.
///
/// One of the pool's nodes is a better guide than the settings. Its id is kept, so that work which it has been set
/// aside for calls for no more of its kind.
pub fn expected_node(pool: &PoolName, shape: &NodeShape, nodes: &[Node]) -> Node {
    let example = nodes.iter().find(|node| node.pool.as_ref() == Some(pool) && node.is_reachable);
    Node {
        id: example.map_or_else(NodeId::random, |node| node.id),
        name: pool.as_str().parse().expect("a pool's name is a name"),
        base_url: OUTBOUND_URL.parse().expect("this is a URL"),
        mode: Mode::Backtest,
        max_instances: example.map_or(shape.slots, |node| node.max_instances),
        active_instances: 0,
        memory_mib: example.map_or(shape.memory_mib, |node| node.memory_mib),
        reserved_mib: 0,
        reserved_by_runs_mib: 0,
        labels: example.map_or(&shape.labels, |node| &node.labels).clone(),
        is_reachable: true,
        origin: Origin::Discovered,
        intake: Intake::Open,
        problem: None,
        drain_wait_reason: None,
        last_seen_at: None,
        agent_version: None,
        capabilities: example.map_or(Capability::ALL, |node| &node.capabilities).to_vec(),
        image_prefixes: example.map_or(&shape.image_prefixes, |node| &node.image_prefixes).clone(),
        is_rotating_secret: false,
        stray_containers: Vec::new(),
        pool: Some(pool.clone()),
    }
}
