//! Where a run's next container is to start, so that the node can be made ready while the present one still runs.

use std::time::Duration;

use cfleet_api_types::{AccountPosition, Node};
use cfleet_types::{HumanDuration, InstanceId, NodeId};
use chrono::{DateTime, TimeDelta, Utc};

use super::START_TIMEOUT;
use super::verify::Progress;
use crate::decide::placement::{Preferences, RankedNodes, Requirements, is_suitable};
use crate::decide::waiting::explain_wait;

/// How long a node may take to pull an image.
const PULL_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// A bot logs a position within this time after the broker has opened it, which allows for their clocks too.
const LOGGING_DELAY: TimeDelta = TimeDelta::seconds(10);

/// Says why the run with this id and label may hold one of its account's positions. Its log has been read as far as
/// `log_read_at`.
pub fn why_not_flat(
    positions: &[AccountPosition],
    run: InstanceId,
    label: &str,
    log_read_at: Option<DateTime<Utc>>,
) -> Option<String> {
    let is_own = |position: &&AccountPosition| {
        position.attribution.as_ref().is_some_and(|owner| owner.is_of_run(run, label))
    };
    let is_undecided = |position: &AccountPosition| {
        position.attribution.is_none() && log_read_at.is_none_or(|at| at - position.opened_at < LOGGING_DELAY)
    };
    match positions.iter().filter(is_own).count() {
        0 => positions
            .iter()
            .any(is_undecided)
            .then(|| "Waiting to see whether a new position is its own".into()),
        count => Some(format!("Waiting until it is flat. Open positions: {count}")),
    }
}

/// Why a run cannot be restarted yet.
#[derive(Debug, PartialEq)]
pub enum Obstruction {
    /// The node of this name is pulling the image.
    Pulling(String),
    /// A call to the node has failed, and the node may be pulling the image all the same.
    Unanswered(String),
    /// Something is in the way that may pass.
    Blocked(String),
    /// Something is in the way that waiting will not mend.
    Impossible(String),
}

impl Obstruction {
    /// Says what this means for a step that has been preparing for so long.
    pub fn after(self, waited: Duration) -> Progress {
        let (note, timeout) = match self {
            Self::Pulling(node) => (format!("{node} is pulling the image"), PULL_TIMEOUT),
            Self::Unanswered(reason) => (reason, PULL_TIMEOUT),
            Self::Blocked(reason) => (reason, START_TIMEOUT),
            Self::Impossible(reason) => return Progress::Failed(reason),
        };
        if waited < timeout {
            Progress::Waiting(note)
        } else {
            Progress::Failed(format!("No node was ready for it within {}. {note}", HumanDuration(timeout)))
        }
    }
}

/// Whether any node could take a queued run with these requirements now.
pub fn can_be_placed(nodes: Vec<Node>, requirements: &Requirements) -> bool {
    RankedNodes::on(nodes).has_prospects(requirements)
}

/// Chooses the node for a run that is on `present` with the requirements `old`. It stays there if it can.
pub fn choose_node(
    mut nodes: Vec<Node>,
    present: NodeId,
    old: &Requirements,
    new: &Requirements,
) -> Result<Node, Obstruction> {
    if !nodes.iter().any(|node| is_suitable(node, new)) {
        return Err(Obstruction::Impossible(explain_wait(&nodes, new, &[])));
    }
    if let Some(node) = nodes.iter_mut().find(|node| node.id == present) {
        if !node.is_reachable {
            return Err(Obstruction::Blocked(format!(
                "{} is unreachable, so the run cannot be stopped",
                node.name
            )));
        }
        // The old container is dead before the new one is placed, so what it takes is free by then.
        node.active_instances = (node.active_instances - 1).max(0);
        node.reserved_mib = (node.reserved_mib - old.memory_mib).max(0);
    }
    let mut ranked = RankedNodes::on(nodes);
    let node = ranked.reserve(new, Preferences { chosen: Some(present), ..Preferences::default() }).cloned();
    node.ok_or_else(|| Obstruction::Blocked(explain_wait(ranked.nodes(), new, &[])))
}

#[test]
fn a_new_position_without_an_owner_counts_until_the_log_has_been_read_past_it() {
    let opened_at = DateTime::UNIX_EPOCH;
    let position = serde_json::json!({
        "id": 1, "symbol": "EURUSD", "side": "buy", "volume": "1000", "openedAt": opened_at, "label": "", "profit": "0",
    });
    let positions = [serde_json::from_value(position).unwrap()];
    let waits = |log_read_at| why_not_flat(&positions, InstanceId::random(), "trend", log_read_at).is_some();
    assert!(waits(None) && waits(Some(opened_at + LOGGING_DELAY / 2)));
    assert!(!waits(Some(opened_at + LOGGING_DELAY)));
}
