//! The loops that every replica runs. None needs a leader: Postgres settles every race.

mod alerts;
mod drainer;
mod feeder;
mod flattener;
mod monitor;
mod notifier;
mod old_reports;
mod prober;
mod refresher;
mod rollouts;
mod scaler;
mod schedules;
mod searcher;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use cfleet_runtime::loops::{Loop, LoopSpec};
use futures_util::future::BoxFuture;
use tokio::task::JoinSet;

use crate::context::Context;
use crate::store::{self, CLAIM_DURATION, Result, Signal};
use crate::tracker::TrackedAttempts;

/// Work waits at most this long when every notification from Postgres is lost.
const QUEUE_POLL: Duration = Duration::from_secs(2);
const REPLICA_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// A replica that has just started is without tunnels for about this long.
const REPLICA_POLL: Duration = Duration::from_millis(500);
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);
const LOCK_WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// A profile without a living host is reported after twice this time, plus at most two of [`HOST_POLL`].
const HOST_TOLERANCE: Duration = Duration::from_secs(9);
const HOST_POLL: Duration = Duration::from_secs(3);

const PINGER: LoopSpec = LoopSpec::named("pinger");
const LISTENER_HEARTBEAT: LoopSpec = LoopSpec::named("listener heartbeat").with_metric_label("presence");
const REPLICA_HEARTBEAT: LoopSpec = LoopSpec::named("replica heartbeat").with_metric_label("roll call");
const ATTEMPT_CLAIMER: LoopSpec = LoopSpec::named("attempt claimer").with_metric_label("attendant");

/// Starts the loops, which run until the returned set is dropped.
pub fn spawn(context: &Arc<Context>) -> JoinSet<Infallible> {
    let signals = &context.store.signals;
    let mut loops = Spawner { context, tasks: JoinSet::new() };
    loops.spawn(LoopSpec::named("scheduler"), Some(signals.queue()), schedule);
    loops.spawn(LoopSpec::named("feeder"), Some(signals.queue()), feeder::feed_sweeps);
    loops.spawn(LoopSpec::named("searcher"), Some(signals.queue()), searcher::propose_members);
    loops.spawn(LoopSpec::named("old report reader"), None, old_reports::read_old_report);
    loops.spawn(LISTENER_HEARTBEAT, None, monitor::record_listening);
    loops.spawn(LoopSpec::named("monitor"), Some(signals.nodes()), monitor::check);
    loops.spawn(LoopSpec::named("drainer"), Some(signals.nodes()), drainer::drain);
    loops.spawn(LoopSpec::named("rollout runner"), Some(signals.rollouts()), rollouts::carry_on);
    loops.spawn(LoopSpec::named("schedule keeper"), None, schedules::close_windows);
    loops.spawn(LoopSpec::named("lock watcher"), None, disconnect_frozen_replicas);
    loops.spawn(LoopSpec::named("alerter"), None, alerts::report_trouble);
    loops.spawn(LoopSpec::named("quota checker"), None, alerts::check_quotas);
    loops.spawn(PINGER, None, alerts::ping);
    loops.spawn(LoopSpec::named("prober"), None, prober::probe_due);
    loops.spawn(LoopSpec::named("replica announcer"), None, announce_replicas);
    loops.spawn(ATTEMPT_CLAIMER, None, claim_attempts);
    loops.spawn(LoopSpec::named("notifier"), None, notifier::notify);
    loops.spawn(LoopSpec::named("pruner"), None, prune);
    loops.spawn(REPLICA_HEARTBEAT, None, record_replica);
    loops.spawn(LoopSpec::named("profile alerter"), None, report_unattended_profiles);
    loops.spawn(LoopSpec::named("flattener"), Some(signals.copy()), flattener::stop_trading);
    loops.spawn(LoopSpec::named("guard alerter"), None, flattener::report_unguarded_accounts);
    loops.spawn(LoopSpec::named("token refresher"), Some(signals.copy()), refresher::refresh_due);
    if !context.settings.pools.is_empty() {
        loops.spawn(LoopSpec::named("scaler"), None, scaler::scale_pools);
    }
    loops.spawn_certificate_loader();
    loops.tasks
}

/// Starts the one loop that `cfleetd mcp` needs.
pub fn spawn_for_mcp(context: &Arc<Context>) -> JoinSet<Infallible> {
    let mut loops = Spawner { context, tasks: JoinSet::new() };
    loops.spawn_certificate_loader();
    loops.tasks
}

/// Starts loops under the replica's driver, and collects their tasks.
struct Spawner<'a> {
    context: &'a Arc<Context>,
    tasks: JoinSet<Infallible>,
}

impl Spawner<'_> {
    fn spawn_certificate_loader(&mut self) {
        if self.context.certificates.served.is_some() {
            self.spawn(LoopSpec::named("certificate loader"), None, load_certificates);
        }
    }
    /// Starts a loop. Each call of `pass` returns the longest pause before the next one, which `signal` can cut
    /// short.
    fn spawn<F: Future<Output = Result<Duration>> + Send + 'static>(
        &mut self,
        spec: LoopSpec,
        signal: Option<Signal>,
        pass: impl Fn(Arc<Context>) -> F + Send + 'static,
    ) {
        let context = self.context.clone();
        let job = StatelessLoop {
            context: context.clone(),
            signal,
            pass: Box::new(move |context| Box::pin(pass(context))),
        };
        self.tasks.spawn(async move { context.loops.drive(spec, job).await });
    }
}

/// The pass is boxed so that the driver is compiled once for all of these loops.
type Pass = Box<dyn Fn(Arc<Context>) -> BoxFuture<'static, Result<Duration>> + Send>;

/// A loop that keeps nothing between its passes, because all that it needs is in Postgres.
struct StatelessLoop {
    context: Arc<Context>,
    signal: Option<Signal>,
    pass: Pass,
}

impl Loop for StatelessLoop {
    type Error = store::Error;

    async fn pass(&mut self) -> Result<Duration> {
        (self.pass)(self.context.clone()).await
    }

    async fn woken(&mut self) {
        match &mut self.signal {
            Some(signal) => signal.changed().await,
            None => std::future::pending().await,
        }
    }
}

/// Places queued work on nodes. After a pass that has placed something, the next one follows at once.
async fn schedule(context: Arc<Context>) -> Result<Duration> {
    let (is_queued, next_due) = context.store.queue_status().await?;
    let placed = if is_queued { context.tracker.place().await? } else { 0 };
    context.metrics.placements.inc_by(placed as u64);
    if placed > 0 {
        return Ok(Duration::ZERO);
    }
    let poll = QUEUE_POLL.min(context.settings.timers.monitor_interval);
    Ok(next_due.map_or(poll, |due| due.min(poll)))
}

/// Renews this replica's claims, and takes over attempts that nobody is tracking. The claims of attempts that it is
/// stuck on are left to lapse, since another replica may be able to reach their node.
async fn claim_attempts(context: Arc<Context>) -> Result<Duration> {
    let TrackedAttempts { progressing, stuck } = context.tracker.tracked();
    if !progressing.is_empty() {
        context.store.extend_claims(&progressing, CLAIM_DURATION).await?;
    }
    for attempt in context.store.claim_due(context.settings.discovery.enabled, &stuck).await? {
        context.tracker.check(attempt);
    }
    Ok(CLAIM_DURATION / 3)
}

async fn load_certificates(context: Arc<Context>) -> Result<Duration> {
    context.certificates.load(&context.store, &context.settings.tls).await?;
    Ok(crate::certificates::LOAD_INTERVAL)
}

async fn disconnect_frozen_replicas(context: Arc<Context>) -> Result<Duration> {
    for replica in context.store.disconnect_frozen_replicas().await? {
        tracing::warn!("closed a connection of {replica}, which had a lock and had stopped answering");
    }
    Ok(LOCK_WATCH_INTERVAL)
}

/// Records that this replica is alive, with the state of its loops for `cfleetd doctor`.
async fn record_replica(context: Arc<Context>) -> Result<Duration> {
    context
        .store
        .record_replica(context.replica_id, &context.settings.as_replica(), &context.loops.statuses())
        .await?;
    Ok(REPLICA_HEARTBEAT_INTERVAL)
}

/// Tells outbound agents which replicas are running, so that they open a tunnel to each.
async fn announce_replicas(context: Arc<Context>) -> Result<Duration> {
    let tunnels = &context.agents.tunnels;
    if tunnels.forget_unused() {
        tunnels.set_replicas(context.store.replica_ids().await?.into_iter().collect());
    }
    Ok(REPLICA_POLL)
}

async fn report_unattended_profiles(context: Arc<Context>) -> Result<Duration> {
    context.store.report_unattended_profiles(HOST_TOLERANCE).await?;
    Ok(HOST_POLL)
}

/// Deletes what is past its retention.
async fn prune(context: Arc<Context>) -> Result<Duration> {
    let storage = &context.settings.storage;
    context.rate_limiter.forget_idle_callers();
    context.store.prune(storage).await?;
    context
        .store
        .forget_other_pools(&Vec::from_iter(context.settings.pools.iter().map(|pool| &pool.name)))
        .await?;
    for sweep in context.store.sweep_statuses().await? {
        feeder::delete_lesser_reports(&context.store, sweep.id).await?;
    }
    Ok(PRUNE_INTERVAL.min(storage.output_retention).min(storage.history_retention))
}
