//! Claims and renews leases, and runs a host for each profile that it holds.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::ProfileId;
use cfleet_ctrader_open_api::Permit;
use cfleet_runtime::loops::{Loop, LoopSpec};
use cfleet_types::{Backoff, one_line};
use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use uuid::Uuid;

use super::host::{Controls, Failure, host};
use super::peers;
use crate::context::Context;
use crate::decide::balance::{Load, quota};
use crate::store::{self, Lease, LeaseOverview, Result, Signal};

/// A cycle asks for a pause of this many times `copy.reconcile_interval`, and the jitter takes up to the excess off.
const LONGEST_INTERVAL_FACTOR: f32 = 1.2;
const LOOP: LoopSpec = LoopSpec::named("copy supervisor").with_jitter(1.0 - 1.0 / LONGEST_INTERVAL_FACTOR);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(10);
const CYCLE_TIMEOUT: Duration = Duration::from_secs(2);
const LISTENER_GRACE: Duration = Duration::from_secs(3);

const LONGEST_AVOIDANCE: Duration = Duration::from_secs(60);
/// A profile that could not be hosted is left to other replicas for longer each time.
const AVOIDANCE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), LONGEST_AVOIDANCE);

/// A host that has ended, and why it could not host its profile if that is why.
type Ended = (ProfileId, Option<String>);

/// A profile that this supervisor could not host, and does not claim for a while.
struct Avoided {
    earlier_failures: u32,
    until: Instant,
    /// The reason is kept here until the lease has been given up with it.
    unreported_reason: Option<String>,
}

struct Running {
    revision: i64,
    controls: Controls,
}

struct Supervisor {
    context: Arc<Context>,
    /// Leases name the process, so two supervisors with one name never share one.
    id: Uuid,
    hosts: HashMap<ProfileId, Running>,
    tasks: JoinSet<Ended>,
    avoided: HashMap<ProfileId, Avoided>,
    changes: Signal,
    /// By Postgres's clock. Only a supervisor that has been seen since is handed more.
    shed_at: DateTime<Utc>,
    has_reported_twin: bool,
    shutdown: CancellationToken,
}

/// Runs until shutdown, and then hands its profiles over.
pub async fn supervise(context: Arc<Context>, shutdown: CancellationToken) {
    let mut supervisor = Supervisor {
        context: context.clone(),
        id: context.replica_id,
        hosts: HashMap::new(),
        tasks: JoinSet::new(),
        avoided: HashMap::new(),
        changes: context.store.signals.copy(),
        shed_at: DateTime::UNIX_EPOCH,
        has_reported_twin: false,
        shutdown: shutdown.clone(),
    };
    // A claim that is cut short could commit after the last release.
    tokio::select! {
        () = context.loops.drive_until(LOOP, &mut supervisor, &shutdown) => {}
        never = peers::watch(&context) => match never {},
        () = shutdown.cancelled().then(|()| sleep(CYCLE_TIMEOUT)) => {}
    }
    if !matches!(timeout(HAND_OVER_TIMEOUT, supervisor.hand_over()).await, Ok(Ok(()))) {
        tracing::warn!("could not release all copy leases; they will expire");
    }
}

/// A renewal without the listening connection tells the others that this replica lives, although its lock is gone.
async fn until_listener_stays_down(context: &Context) {
    let mut link = context.store.link();
    loop {
        link.wait_for(|link| !link.is_up).await.ok();
        if timeout(LISTENER_GRACE, link.wait_for(|link| link.is_up)).await.is_err() {
            return;
        }
    }
}

impl Loop for Supervisor {
    type Error = store::Error;

    async fn pass(&mut self) -> Result<Duration> {
        let outcome = self.cycle().await;
        self.context.metrics.hosted_profiles.set(self.hosts.len() as i64);
        outcome
    }

    async fn woken(&mut self) {
        tokio::select! {
            () = self.changes.changed() => {}
            () = until_listener_stays_down(&self.context) => {}
            Some(Ok(ended)) = self.tasks.join_next() => self.forget(ended),
        }
    }

    fn retry_pause(&self) -> Duration {
        PAUSE_AFTER_FAILURE
    }
}

impl Supervisor {
    /// Returns the longest that the next cycle may wait.
    async fn cycle(&mut self) -> Result<Duration> {
        let context = self.context.clone();
        let (store, settings) = (&context.store, &context.settings.copy);
        self.reap();
        let avoided = self.give_up_unhostable().await?;
        let deadline = Instant::now() + settings.permit_length();
        let mut held = store.renew_leases(self.id, settings).await?;
        let renewed: HashSet<_> = held.iter().map(|held| held.id).collect();
        for (id, running) in &self.hosts {
            let permit = &running.controls.permit;
            if renewed.contains(id) { permit.extend(deadline) } else { permit.revoke() }
        }

        let (leases, outlook) = (held.len(), store.lease_overview(self.id, settings).await?);
        held.retain(|held| held.is_wanted);
        let own = Load {
            supervisor: self.id,
            cap: settings.max_profiles,
            held: held.len().try_into().unwrap_or(i32::MAX),
        };
        let is_releasing = self.shed(&mut held, own, &outlook) || held.len() < leases;
        if outlook.free > 0 && !is_releasing {
            let others: Vec<_> = outlook.others.iter().map(|(load, _)| *load).collect();
            let quota = if own.cap == 0 { i32::MAX } else { quota(own, &others, outlook.free) };
            held.extend(store.claim_profiles(self.id, settings, quota, &avoided).await?);
        }
        self.host_exactly(&held, deadline);
        if is_releasing {
            store.release_leases_except(self.id, &self.hosts.keys().copied().collect::<Vec<_>>()).await?;
        }
        if outlook.has_twin && !self.has_reported_twin {
            let message = format!(
                "Two copy supervisors are called {}; give each its own `copy.node_name`",
                settings.node_name
            );
            tracing::error!("{message}");
            self.has_reported_twin = store.record_duplicate_name(&message).await.is_ok();
        }
        let interval = settings.reconcile_interval.mul_f32(LONGEST_INTERVAL_FACTOR);
        let retries = avoided
            .iter()
            .filter_map(|id| Some(self.avoided.get(id)?.until.saturating_duration_since(Instant::now())));
        Ok(retries.chain(outlook.next_chance).fold(interval, Duration::min))
    }

    /// Releases the profiles whose hosts have failed, and returns those that are not to be claimed yet.
    async fn give_up_unhostable(&mut self) -> Result<Vec<ProfileId>> {
        let name = &self.context.settings.copy.node_name;
        for (profile, avoided) in &mut self.avoided {
            if let Some(reason) = &avoided.unreported_reason {
                let problem = one_line(&format!("{name} cannot host it, and has given it up: {reason}"));
                self.context.store.give_up_profile(self.id, *profile, &problem).await?;
                avoided.unreported_reason = None;
            }
        }
        let now = Instant::now();
        self.avoided.retain(|_, avoided| avoided.until + LONGEST_AVOIDANCE > now);
        Ok(self.avoided.iter().filter(|(_, avoided)| avoided.until > now).map(|(id, _)| *id).collect())
    }

    /// Drops from `held` what is over this supervisor's quota, those without a host first.
    fn shed(&mut self, held: &mut Vec<Lease>, own: Load, outlook: &LeaseOverview) -> bool {
        let others: Vec<_> =
            outlook.others.iter().filter(|(_, seen)| *seen > self.shed_at).map(|(load, _)| *load).collect();
        let kept =
            if own.cap == 0 { held.len() } else { quota(own, &others, outlook.free).unsigned_abs() as usize };
        if held.len() <= kept {
            return false;
        }
        held.sort_by_key(|held| {
            self.hosts.get(&held.id).is_none_or(|running| running.controls.drain.is_cancelled())
        });
        if held.split_off(kept).iter().all(|shed| !self.hosts.contains_key(&shed.id)) {
            self.shed_at = outlook.now;
        }
        true
    }

    /// Drains the hosts of other profiles, starts those that are missing, and tells the rest of changes.
    fn host_exactly(&mut self, held: &[Lease], deadline: Instant) {
        let revisions: HashMap<_, _> = held.iter().map(|held| (held.id, held.revision)).collect();
        for (profile, Running { revision, controls }) in &mut self.hosts {
            match revisions.get(profile) {
                None => controls.drain.cancel(),
                Some(latest) if std::mem::replace(revision, *latest) != *latest => {
                    controls.reload.notify_one()
                }
                Some(_) => {}
            }
        }
        for (profile, revision) in revisions {
            self.hosts.entry(profile).or_insert_with(|| {
                let (permit, drain) = (Permit::until(deadline), self.shutdown.child_token());
                let controls = Controls { permit, reload: Arc::default(), drain };
                let hosting = host(self.context.clone(), self.id, profile, controls.clone());
                let failures = self.context.metrics.failed_hosts.clone();
                let work = async move {
                    let outcome =
                        AssertUnwindSafe(hosting).catch_unwind().await.unwrap_or(Err(Failure::Panicked));
                    let Err(failure) = outcome else { return (profile, None) };
                    tracing::warn!("a copy host has stopped: {failure}");
                    failures.inc();
                    sleep(PAUSE_AFTER_FAILURE).await;
                    (profile, failure.is_lasting().then(|| failure.to_string()))
                };
                self.tasks.spawn(work.instrument(tracing::error_span!(parent: None, "host", %profile)));
                Running { revision, controls }
            });
        }
    }

    fn reap(&mut self) {
        while let Some(Ok(ended)) = self.tasks.try_join_next() {
            self.forget(ended);
        }
    }

    fn forget(&mut self, (profile, reason): Ended) {
        if let Some(running) = self.hosts.remove(&profile) {
            running.controls.permit.revoke();
        }
        if reason.is_some() {
            let earlier_failures =
                self.avoided.get(&profile).map_or(0, |avoided| avoided.earlier_failures.saturating_add(1));
            let until = Instant::now() + AVOIDANCE_BACKOFF.pause(earlier_failures);
            self.avoided.insert(profile, Avoided { earlier_failures, until, unreported_reason: reason });
        }
    }

    /// Each lease is released as soon as its own host has settled.
    async fn hand_over(&mut self) -> Result<()> {
        self.context.store.retire_supervisor(self.id).await?;
        loop {
            self.reap();
            self.context
                .store
                .release_leases_except(self.id, &self.hosts.keys().copied().collect::<Vec<_>>())
                .await?;
            let Some(Ok(ended)) = self.tasks.join_next().await else { return Ok(()) };
            self.forget(ended);
        }
    }
}
