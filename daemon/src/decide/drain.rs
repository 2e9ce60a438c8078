//! Where the runs of a draining node go. A run is stopped only once another node keeps a slot for it.

use cfleet_api_types::Node;
use cfleet_types::{AttemptId, InstanceId, NodeId};

use super::placement::{Preferences, RankedNodes, Requirements};
use super::snapshot::PlannedStop;
use super::waiting::explain_wait;

/// A run on a draining node.
pub struct LeavingRun {
    pub attempt: AttemptId,
    pub instance: InstanceId,
    pub requirements: Requirements,
    /// The nodes that are set aside for such work.
    pub avoided: Vec<NodeId>,
    /// The node that keeps a slot for it.
    pub move_to: Option<NodeId>,
    /// Whether it is being stopped for the move already.
    pub is_moving: bool,
    /// Why it is being stopped. A replica of release 0.1.0 leaves this out.
    pub planned_stop: Option<PlannedStop>,
}

/// Finds a node for each run, or the reason why there is none. A run keeps its node for as long as that fits.
pub fn plan(mut runs: Vec<LeavingRun>, nodes: Vec<Node>) -> Vec<(LeavingRun, Result<Node, String>)> {
    let mut ranked = RankedNodes::on(nodes);
    // A rollout has chosen the node for a run that it is restarting, and made it ready.
    runs.retain(|run| run.planned_stop != Some(PlannedStop::Update) || !run.is_moving);
    // Runs that are stopping already choose first, and then those that have a node, so that no other takes its slot.
    runs.sort_by_key(|run| (!run.is_moving, run.move_to.is_none()));
    let find_node = |run: LeavingRun| {
        let preferences = Preferences { avoided: &run.avoided, chosen: run.move_to, warm: None };
        let node = ranked.reserve(&run.requirements, preferences).cloned();
        let node = node.ok_or_else(|| explain_wait(ranked.nodes(), &run.requirements, &run.avoided));
        (run, node)
    };
    runs.into_iter().map(find_node).collect()
}
