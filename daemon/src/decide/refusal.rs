//! Whose fault it is when a node does not start an attempt.
//!
//! An agent cannot tell an image that does not exist from one that its own login may not see. So the work is at fault
//! only once every node that could run it has found the same kind of fault with it.

use std::collections::HashSet;

use cfleet_api_types::Node;
use cfleet_protocol::{Fault, Refusal};
use cfleet_types::NodeId;

use super::placement::{Requirements, could_take};

/// In a large cluster, this many nodes that agree are proof enough.
const ENOUGH_NODES: usize = 10;

/// What a registry says of an image that does not exist, or that the node may not see.
const IMAGE_FAULTS: [&str; 8] = [
    "not found",
    "unknown",
    "denied",
    "unauthorized",
    "forbidden",
    "does not exist",
    "no matching manifest",
    "invalid reference",
];

/// Returns whose fault a refusal is. Docker's status code can mislead an agent into faulting the work for a registry
/// that is down or a network that is missing, so this also reads the words of the reason.
pub fn fault_for(refusal: &Refusal) -> Fault {
    let reason = refusal.reason.to_lowercase();
    let is_registry_trouble = reason.starts_with("cannot pull")
        && (reason.contains("x509") || !IMAGE_FAULTS.iter().any(|fault| reason.contains(fault)));
    let lacks_network = reason.contains(" network ") && reason.contains(" not found");
    match refusal.blame {
        Fault::Instance if is_registry_trouble || lacks_network => Fault::Node,
        other => other,
    }
}

/// What is known of the starts of an instance and of others like it.
pub struct StartHistory {
    pub requirements: Requirements,
    /// Whether it has run before, or such work has started on another node.
    pub can_start: bool,
    /// The nodes that have lately found fault with such work.
    pub refused_by: HashSet<NodeId>,
}

impl StartHistory {
    /// Whether the work should fail, because it has never started anywhere and enough nodes, or all that could take
    /// it, have refused it.
    pub fn is_work_at_fault(&self, nodes: &[Node]) -> bool {
        let mut untried = nodes.iter().filter(|node| !self.refused_by.contains(&node.id));
        !self.can_start
            && (self.refused_by.len() >= ENOUGH_NODES
                || !untried.any(|node| could_take(node, &self.requirements)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::placement::tests::{backtest, node};

    #[test]
    fn a_registry_that_is_down_or_a_missing_network_is_not_the_works_fault() {
        let blame = |reason| fault_for(&Refusal::new(Fault::Instance, reason));
        assert_eq!(blame("Cannot pull a/b: dial tcp 10.0.0.1:443: connect: connection refused"), Fault::Node);
        assert_eq!(blame("Cannot pull a/b: toomanyrequests: slow down"), Fault::Node);
        assert_eq!(blame("Cannot pull a/b: x509: certificate signed by unknown authority"), Fault::Node);
        assert_eq!(blame("Cannot start the container: network bots not found"), Fault::Node);
        assert_eq!(blame("Cannot pull a/b: manifest unknown"), Fault::Instance);
    }

    #[test]
    fn work_is_at_fault_only_when_no_node_that_fits_is_left() {
        let nodes = [node("a", "Mixed", 0, 1), node("full", "Mixed", 1, 1), node("runs", "Run", 0, 1)];
        let is_at_fault = |refusals, can_start| {
            let refused_by = nodes.iter().take(refusals).map(|node| node.id).collect();
            StartHistory { requirements: backtest("a/b"), can_start, refused_by }.is_work_at_fault(&nodes)
        };
        assert!(!is_at_fault(1, false));
        assert!(is_at_fault(2, false));
        assert!(!is_at_fault(2, true));
    }
}
