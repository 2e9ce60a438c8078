//! The loops that every replica runs. None needs a leader: Postgres settles every race.

mod alerts;
mod claimer;
mod drainer;
mod feeder;
mod flattener;
mod monitor;
mod notifier;
mod old_reports;
mod prober;
mod pruner;
mod refresher;
mod replicas;
mod rollouts;
mod scaler;
mod scheduler;
mod schedules;
mod searcher;
mod spawner;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use cfleet_runtime::loops::LoopSpec;
use tokio::task::JoinSet;

pub use self::alerts::report_copy_outage;
use self::spawner::Spawner;
use crate::context::Context;

/// Work waits at most this long when every notification from Postgres is lost.
const QUEUE_POLL: Duration = Duration::from_secs(2);

const PINGER: LoopSpec = LoopSpec::named("pinger");
const LISTENER_HEARTBEAT: LoopSpec = LoopSpec::named("listener heartbeat").with_metric_label("presence");
const REPLICA_HEARTBEAT: LoopSpec = LoopSpec::named("replica heartbeat").with_metric_label("roll call");
const ATTEMPT_CLAIMER: LoopSpec = LoopSpec::named("attempt claimer").with_metric_label("attendant");

/// Starts the loops, which run until the returned set is dropped.
pub fn spawn(context: &Arc<Context>) -> JoinSet<Infallible> {
    let signals = &context.store.signals;
    let mut loops = Spawner { context, tasks: JoinSet::new() };
    loops.spawn(LoopSpec::named("scheduler"), Some(signals.queue()), scheduler::schedule);
    loops.spawn(LoopSpec::named("feeder"), Some(signals.queue()), feeder::feed_sweeps);
    loops.spawn(LoopSpec::named("searcher"), Some(signals.queue()), searcher::propose_members);
    loops.spawn(LoopSpec::named("old report reader"), None, old_reports::read_old_report);
    loops.spawn(LISTENER_HEARTBEAT, None, monitor::record_listening);
    loops.spawn(LoopSpec::named("monitor"), Some(signals.nodes()), monitor::check);
    loops.spawn(LoopSpec::named("drainer"), Some(signals.nodes()), drainer::drain);
    loops.spawn(LoopSpec::named("rollout runner"), Some(signals.rollouts()), rollouts::advance_all);
    loops.spawn(LoopSpec::named("schedule keeper"), None, schedules::close_windows);
    loops.spawn(LoopSpec::named("lock watcher"), None, replicas::disconnect_frozen_replicas);
    loops.spawn(LoopSpec::named("alerter"), None, alerts::report_trouble);
    loops.spawn(LoopSpec::named("quota checker"), None, alerts::check_quotas);
    loops.spawn(PINGER, None, alerts::ping);
    loops.spawn(LoopSpec::named("prober"), None, prober::probe_due);
    loops.spawn(LoopSpec::named("replica announcer"), None, replicas::announce_replicas);
    loops.spawn(ATTEMPT_CLAIMER, None, claimer::claim_attempts);
    loops.spawn(LoopSpec::named("notifier"), None, notifier::notify);
    loops.spawn(LoopSpec::named("pruner"), None, pruner::prune);
    loops.spawn(REPLICA_HEARTBEAT, None, replicas::record_replica);
    loops.spawn(LoopSpec::named("profile alerter"), None, alerts::report_unattended_profiles);
    loops.spawn(LoopSpec::named("flattener"), Some(signals.copy()), flattener::stop_trading);
    loops.spawn(LoopSpec::named("guard alerter"), None, flattener::report_unguarded_accounts);
    loops.spawn(LoopSpec::named("token refresher"), Some(signals.copy()), refresher::refresh_due);
    if !context.settings.pools.is_empty() {
        loops.spawn(LoopSpec::named("scaler"), None, scaler::scale_pools);
    }
    spawn_certificate_loader(&mut loops);
    loops.tasks
}

/// Starts the one loop that `cfleetd mcp` needs.
pub fn spawn_for_mcp(context: &Arc<Context>) -> JoinSet<Infallible> {
    let mut loops = Spawner { context, tasks: JoinSet::new() };
    spawn_certificate_loader(&mut loops);
    loops.tasks
}

fn spawn_certificate_loader(loops: &mut Spawner<'_>) {
    if loops.context.certificates.served.is_some() {
        loops.spawn(LoopSpec::named("certificate loader"), None, replicas::load_certificates);
    }
}
