//! Moves runs off draining nodes. A run is stopped only once another node has a slot and its image.
//! Backtests finish where they are, unless their node's machine is about to go.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::Node;
use cfleet_protocol::{Fault, Prefetched, Refusal};
use cfleet_types::{Capability, one_line};
use futures_util::future::join_all;

use crate::context::Context;
use crate::decide::drain::LeavingRun;
use crate::decide::lifecycle::LifecycleInput;
use crate::store::Result;

/// How often a drain that is under way is looked at.
const DRAIN_POLL: Duration = Duration::from_secs(1);

/// Advances every move that a draining node needs.
pub async fn drain(context: Arc<Context>) -> Result<Duration> {
    for (instance, attempt) in context.store.backtests_to_evict().await? {
        context.store.record(instance, Some(attempt), &LifecycleInput::Evicted).await?;
        context.tracker.check(attempt);
    }
    let Some(moves) = context.store.plan_moves().await? else {
        return Ok(context.settings.timers.check_interval());
    };
    // The runs are grouped by node and image, so that each node is asked for each image once.
    let mut by_pull: HashMap<_, (Node, Vec<LeavingRun>)> = HashMap::new();
    for (run, node) in moves {
        let (_, runs) =
            by_pull.entry((node.id, run.requirements.image.clone())).or_insert((node, Vec::new()));
        runs.push(run);
    }
    let moved =
        join_all(by_pull.into_values().map(|(node, runs)| move_once_ready(&context, node, runs))).await;
    moved.into_iter().collect::<Result<()>>()?;
    Ok(DRAIN_POLL)
}

/// Asks `node` to pull the image that all of `runs` share, and stops them on their old nodes once it has the image.
async fn move_once_ready(context: &Context, node: Node, runs: Vec<LeavingRun>) -> Result<()> {
    let store = &context.store;
    let Some(endpoint) = store.endpoint(node.id).await? else { return Ok(()) };
    let Some(first) = runs.first() else { return Ok(()) };
    let prefetched = if node.capabilities.contains(&Capability::Prefetch) {
        context.agents.at(endpoint).prefetch(&first.requirements.image).await
    } else {
        // An agent that cannot prefetch pulls the image only when it starts a container.
        Ok(Prefetched::Present)
    };
    let prefetched = prefetched.unwrap_or_else(|error| {
        Prefetched::Failed(Refusal::new(Fault::Node, format!("It did not fetch an image: {error}")))
    });
    for run in &runs {
        match &prefetched {
            Prefetched::Pulling => {}
            // The run has started elsewhere with this image, so the fault is not the run's.
            Prefetched::Failed(refusal) => {
                let refusal =
                    Refusal { blame: Fault::Node, reason: one_line(&refusal.reason), ..refusal.clone() };
                store.set_aside(node.id, run.attempt, &refusal).await?;
            }
            Prefetched::Present if store.is_moving_to(run.attempt, node.id).await? => {
                store.record(run.instance, Some(run.attempt), &LifecycleInput::DrainAsked).await?;
                context.tracker.check(run.attempt);
            }
            Prefetched::Present => {}
        }
    }
    Ok(())
}
