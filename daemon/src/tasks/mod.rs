//! The loops that every replica runs. None needs a leader: Postgres settles every race.

mod alerts;
mod drainer;
mod feeder;
mod monitor;
mod prober;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

pub use self::prober::probe;
use crate::copy::refresher;
use crate::service::Service;
use crate::store::{CLAIM, Result, Signal};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// How long work can wait when every notification is lost.
const QUEUE_POLL: Duration = Duration::from_secs(2);
const ROLL_CALL_INTERVAL: Duration = Duration::from_secs(5);
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);
const LOCK_WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// A profile without a living host is reported after twice this, and at most two of its polls.
const HOST_TOLERANCE: Duration = Duration::from_secs(9);
const HOST_POLL: Duration = Duration::from_secs(3);
const PINGER: &str = "pinger";

/// The loops run until the set is dropped.
pub fn spawn(service: &Arc<Service>) -> JoinSet<()> {
    let (mut loops, signals) = (JoinSet::new(), &service.store.signals);
    loops.spawn(drive("scheduler", service.clone(), Some(signals.queue()), schedule));
    loops.spawn(drive("feeder", service.clone(), Some(signals.queue()), feeder::feed_sweeps));
    loops.spawn(drive("presence", service.clone(), None, monitor::keep_listening));
    loops.spawn(drive("monitor", service.clone(), Some(signals.nodes()), monitor::check));
    loops.spawn(drive("drainer", service.clone(), Some(signals.nodes()), drainer::drain));
    loops.spawn(drive("lock watcher", service.clone(), None, disconnect_frozen_replicas));
    loops.spawn(drive("alerter", service.clone(), None, alerts::report_trouble));
    loops.spawn(drive("quota checker", service.clone(), None, alerts::check_quotas));
    loops.spawn(drive(PINGER, service.clone(), None, alerts::ping));
    loops.spawn(drive("prober", service.clone(), None, prober::probe_due));
    loops.spawn(drive("attendant", service.clone(), None, attend));
    loops.spawn(drive("notifier", service.clone(), None, crate::notify::notify));
    loops.spawn(drive("pruner", service.clone(), None, prune));
    loops.spawn(drive("roll call", service.clone(), None, answer_roll_call));
    loops.spawn(drive("profile alerter", service.clone(), None, report_unattended_profiles));
    loops.spawn(drive("token refresher", service.clone(), Some(signals.copy()), refresher::refresh_due));
    loops
}

/// Each pass returns the longest that the next one may wait for its signal.
async fn drive<F>(
    name: &'static str,
    service: Arc<Service>,
    mut signal: Option<Signal>,
    pass: impl Fn(Arc<Service>) -> F,
) where
    F: Future<Output = Result<Duration>>,
{
    loop {
        let outcome = service.loops.pass(name, pass(service.clone())).await;
        match (outcome.map(|pause| service.loops.rest(name, pause)), &mut signal) {
            (Ok(pause), Some(signal)) => signal.wait(pause).await,
            (Ok(pause), None) => sleep(pause).await,
            (Err(error), _) => {
                tracing::warn!("the {name} will try again: {error}");
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

async fn schedule(service: Arc<Service>) -> Result<Duration> {
    let (is_queued, next_due) = service.store.queue_outlook().await?;
    let placed = if is_queued { service.tracker.place().await? } else { 0 };
    service.metrics.placements.inc_by(placed as u64);
    let poll = QUEUE_POLL.min(service.settings.timers.monitor_interval);
    Ok(if placed == 0 { next_due.map_or(poll, |due| due.min(poll)) } else { Duration::ZERO })
}

/// Keeps this replica's claims, and takes over attempts that nobody is tracking. Those that it is
/// stuck on are left to lapse, since another replica may be able to reach their node.
async fn attend(service: Arc<Service>) -> Result<Duration> {
    let (progressing, stuck) = service.tracker.tracked();
    if !progressing.is_empty() {
        service.store.defer(&progressing, CLAIM).await?;
    }
    for attempt in service.store.claim_due(service.settings.discovery.enabled, &stuck).await? {
        service.tracker.check(attempt);
    }
    Ok(CLAIM / 3)
}

async fn disconnect_frozen_replicas(service: Arc<Service>) -> Result<Duration> {
    for replica in service.store.disconnect_frozen_replicas().await? {
        tracing::warn!("closed a connection of {replica}, which held a lock and had stopped answering");
    }
    Ok(LOCK_WATCH_INTERVAL)
}

async fn answer_roll_call(service: Arc<Service>) -> Result<Duration> {
    service.store.record_replica(service.replica_id, &service.settings.as_replica()).await?;
    Ok(ROLL_CALL_INTERVAL)
}

async fn report_unattended_profiles(service: Arc<Service>) -> Result<Duration> {
    service.store.report_unattended_profiles(HOST_TOLERANCE).await?;
    Ok(HOST_POLL)
}

async fn prune(service: Arc<Service>) -> Result<Duration> {
    let storage = &service.settings.storage;
    service.gate.forget_idle_callers();
    service.store.prune(storage).await?;
    Ok(PRUNE_INTERVAL.min(storage.output_retention).min(storage.history_retention))
}
