//! Compares the table of attempts with Docker regularly, which also shows whether the node can take work.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use cfleet_runtime::loops::{Loop, LoopSpec};

use crate::docker;
use crate::node::Node;

const LOOP: LoopSpec = LoopSpec::named("Docker resync").with_metric_label("patrol");
const INTERVAL: Duration = Duration::from_secs(5);
const INTERVAL_WHILE_DEGRADED: Duration = Duration::from_millis(500);

/// The loop that compares the table with Docker, and reports when the node's health changes.
struct Resync<'a> {
    node: &'a Node,
    /// Why the node could take no work at the end of the last pass.
    known_problem: Option<String>,
}

/// Compares until the returned future is dropped.
pub async fn keep_in_sync(node: Arc<Node>) -> Infallible {
    node.machine.loops.drive(LOOP, Resync { node: &node, known_problem: None }).await
}

impl Loop for Resync<'_> {
    type Error = docker::Error;

    async fn pass(&mut self) -> docker::Result<Duration> {
        let compared = self.node.attempt_table.resync().await;
        let machine = &self.node.machine;
        if machine.is_disk_nearly_full() || machine.is_image_disk_nearly_full() {
            machine.wake_pruner.notify_one();
        }
        let problem = machine.problem();
        if problem != self.known_problem {
            match &problem {
                Some(problem) => tracing::error!("this node can take no work: {problem}"),
                None => tracing::info!("this node can take work again"),
            }
            machine.wake_heartbeat.notify_one();
            self.known_problem = problem;
        }
        compared.map(|()| self.retry_pause())
    }

    fn retry_pause(&self) -> Duration {
        if self.known_problem.is_some() { INTERVAL_WHILE_DEGRADED } else { INTERVAL }
    }
}
