//! Sizes the pools of nodes. Every replica tries, and a claim in Postgres lets only one make each pass.

use std::collections::BTreeSet;
use std::iter::repeat_n;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use cfleet_api_types::Intake;
use cfleet_runtime::blocking;
use tokio::time::{Instant, timeout_at};

use crate::context::Context;
use crate::decide::pool::{Demand, Observation, Plan, PoolState, expected_node};
use crate::settings::PoolSettings;
use crate::store::{PoolClaim, Result};

const CLAIM_DURATION: Duration = Duration::from_secs(60);
/// The provider is called only for this long after the claim was asked for, so no two replicas call it at once.
const CALLING_TIME: Duration = Duration::from_secs(45);

/// Makes a pass over each pool that is due for one.
pub async fn scale_pools(context: Arc<Context>) -> Result<Duration> {
    let mut outcomes = Vec::new();
    // The pools take turns, so that each counts on the machines that an earlier one has just asked for.
    for pool in &context.settings.pools {
        outcomes.push(scale(&context, pool).await);
    }
    outcomes.into_iter().collect::<Result<()>>()?;
    Ok(context.settings.pools.iter().map(|pool| pool.interval / 2).min().unwrap_or(CLAIM_DURATION))
}

async fn scale(context: &Context, pool: &PoolSettings) -> Result<()> {
    let store = &context.store;
    let deadline = Instant::now() + CALLING_TIME;
    let Some(mut claim) = store.claim_pool(&pool.name, CLAIM_DURATION).await? else { return Ok(()) };
    let failure = pass(context, pool, &mut claim, deadline).await?.err().map(|error| format!("{error:#}"));
    if let Some(failure) = &failure {
        tracing::warn!("the provider of the pool {} has failed: {failure}", pool.name);
    }
    claim.state.record_outcome(failure);
    store.release_pool(&pool.name, &claim, pool.interval).await
}

/// Observes, decides and acts. The inner error is the provider's.
async fn pass(
    context: &Context,
    pool: &PoolSettings,
    claim: &mut PoolClaim,
    deadline: Instant,
) -> Result<anyhow::Result<()>> {
    let store = &context.store;
    let machines = match before(deadline, pool.provider.list()).await {
        Ok(machines) => machines,
        Err(error) => return Ok(Err(error)),
    };
    // A node that joins between these two readings counts twice as room, and never as a reason to grow.
    let names = Vec::from_iter(machines.iter().flat_map(|machines| &machines.names));
    let nodes = store.pool_nodes(&pool.name, &names).await?;
    let demand = demand(context, pool).await?;
    let plan = claim.state.plan(&pool.limits, Observation { now: claim.now, machines, nodes, demand });
    for node in &plan.drain {
        store.set_intake(*node, Intake::Draining).await?;
    }
    for node in &plan.evict {
        store.evict_node(*node, "its pool has used up the day's node-hours").await?;
    }
    for node in &plan.delete {
        store.delete_node(*node, false).await?;
    }
    Ok(instruct_provider(pool, &mut claim.state, plan, deadline).await)
}

/// Works out how many more nodes of this pool the queue could use.
async fn demand(context: &Context, pool: &PoolSettings) -> Result<Demand> {
    let Context { store, settings, .. } = context;
    let (is_queued, _) = store.queue_status().await?;
    if !is_queued {
        return Ok(Demand::default());
    }
    let mut nodes = store.nodes().await?;
    let new = expected_node(&pool.name, &pool.node, &nodes);
    let states = store.pool_states().await?;
    for other in settings.pools.iter().filter(|other| other.name != pool.name) {
        let coming = states.get(&other.name).map_or(0, |state| state.size() - state.joined());
        nodes.extend(repeat_n(expected_node(&other.name, &other.node, &nodes), coming as usize));
    }
    let labels = BTreeSet::from_iter(nodes.iter().chain([&new]).flat_map(|node| &node.labels));
    let queue = store.queue(&Vec::from_iter(labels), settings.user_limits).await?;
    let most = pool.limits.max_nodes;
    Ok(blocking(move || queue.demand(&nodes, &new, most)).await)
}

/// Makes the plan's calls. Each step is made only if all before it have worked: a pool that cannot be shrunk is left to
/// the provider's own emptying, and a pool whose emptying is not scheduled does not grow.
async fn instruct_provider(
    pool: &PoolSettings,
    state: &mut PoolState,
    plan: Plan,
    deadline: Instant,
) -> anyhow::Result<()> {
    let provider = &pool.provider;
    let mut outcomes = Vec::new();
    for (machine, reason) in &plan.terminate {
        outcomes.push(
            before(deadline, provider.terminate(machine))
                .await
                .map(|()| state.record_termination(machine, reason)),
        );
    }
    outcomes.into_iter().collect::<anyhow::Result<()>>()?;
    let is_growing =
        plan.request.as_ref().is_some_and(|(requested, _)| state.size_with(*requested) > state.size());
    if state.is_postponement_due(pool.empty_after, is_growing) {
        before(deadline, provider.empty_after(pool.empty_after)).await?;
        state.record_postponement();
    }
    if let Some((requested, reason)) = plan.request {
        before(deadline, provider.resize(state.size_with(requested))).await?;
        state.record_request(requested, reason);
    }
    Ok(())
}

/// Makes a call to the provider, unless the claim is about to end, as it may after this process was frozen.
async fn before<T>(deadline: Instant, call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    ensure!(Instant::now() < deadline, "the pass has run out of time");
    timeout_at(deadline, call).await.ok().context("it does not answer in time")?
}
