//! Why queued work waits.

use std::collections::HashMap;
use std::sync::Arc;

use cfleet_api_types::Node;
use cfleet_types::{Capability, Kind, NodeId};

use super::placement::{Obstacle, Requirements, obstacle};
use crate::settings::UserLimits;

/// The explanation when nothing is in the way but other work. Callers compare with it to recognise that case.
pub const ITS_TURN: &str = "Waiting for its turn in the queue";

/// All that can keep one user's queued work waiting.
pub struct WaitExplainer {
    pub is_held: bool,
    pub is_over_quota: bool,
    pub nodes: Arc<[Node]>,
    /// How many instances of each kind count against the user's limits.
    pub active: HashMap<Kind, i32>,
    pub limits: UserLimits,
    /// A sentence on each pool that is growing or cannot grow, each with a full stop before it.
    pub pool_prospects: String,
}

impl WaitExplainer {
    /// Returns why an instance with these requirements has not been placed yet.
    pub fn explain(&self, requirements: &Requirements) -> String {
        let kind = requirements.kind;
        let active = self.active.get(&kind).copied().unwrap_or(0);
        if self.is_held {
            "Placement is held; an admin resumes it with `cfleet cluster resume`".to_owned()
        } else if self.is_over_quota && kind == Kind::Backtest {
            "Your storage is over its quota (`storage.max_user_mib`); see `cfleet storage`".to_owned()
        } else if !self.limits.allow(kind, active) {
            let setting = format!("queue.max_{kind}s_per_user");
            format!("Waiting for one of your {active} {kind}s to end: that is the limit (`{setting}`)")
        } else {
            let reason = explain_wait(&self.nodes, requirements, &[]);
            if kind == Kind::Backtest && reason != ITS_TURN { reason + &self.pool_prospects } else { reason }
        }
    }
}

/// Names the obstacle of the node that comes nearest to taking the instance.
pub(super) fn explain_wait(nodes: &[Node], requirements: &Requirements, avoided: &[NodeId]) -> String {
    let obstacle = |node: &Node| {
        obstacle(node, requirements).or(avoided.contains(&node.id).then_some(Obstacle::SetAside))
    };
    let obstacles: Option<Vec<_>> = nodes.iter().map(|node| Some((obstacle(node)?, node))).collect();
    // If some node has no obstacle, only other work is ahead of the instance.
    let Some(obstacles) = obstacles else { return ITS_TURN.to_owned() };
    let Some((nearest, node)) = obstacles.into_iter().max_by_key(|(obstacle, _)| *obstacle) else {
        return "There are no nodes yet; start an agent, or add one".to_owned();
    };
    let name = &node.name;
    match nearest {
        Obstacle::Mode => format!("No node's mode takes {}s", requirements.kind),
        Obstacle::Image => {
            format!("No node allows the image {}; see the agents' `allowed_image_prefix`", requirements.image)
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
            format!(
                "No node that fits has {} MiB of memory; see the agents' `memory_mib`",
                requirements.memory_mib
            )
        }
        Obstacle::Memory => format!(
            "Waiting for {} MiB of memory: too much is reserved on every node that fits",
            requirements.memory_mib
        ),
        Obstacle::Unreachable => format!("No node that fits is reachable, such as {name}"),
        Obstacle::Closed(intake) => format!("No node that fits takes work: {name} is {intake}"),
        Obstacle::Problem => {
            format!("No node that fits can work: {name}: {}", node.problem.as_deref().unwrap_or_default())
        }
        Obstacle::SetAside => format!("No node that fits can start it: {name} is set aside"),
        Obstacle::Full => "Waiting for a free slot: every node that fits is full".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::placement::tests::{backtest, node};

    #[test]
    fn the_node_that_comes_nearest_to_fitting_explains_the_wait() {
        let nodes = [node("runs", "Run", 0, 9), node("small", "Mixed", 2, 2), node("big", "Backtest", 4, 4)];
        assert!(explain_wait(&nodes, &backtest("a/b"), &[]).contains("full"));
        assert!(explain_wait(&nodes, &backtest("other/b"), &[]).contains("allowed_image_prefix"));
    }
}
