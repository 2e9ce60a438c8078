//! Claims and renews leases, and runs a host for each lease that it owns.
//!
//! A lease is on a profile or on a watched account. The two are treated alike here, and are both called profiles.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::{BrokerAccountId, ProfileId};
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

use super::host::{Controls, host};
use super::mailbox::Failure;
use super::{account, peers};
use crate::context::Context;
use crate::decide::balance::{Load, fair_share};
use crate::store::{self, Lease, LeaseId, LeaseOverview, Result, Signal};

/// A cycle asks for a pause of this many times `copy.reconcile_interval`, and the jitter takes up to the excess off.
const LONGEST_INTERVAL_FACTOR: f32 = 1.2;
const LOOP: LoopSpec = LoopSpec::named("copy supervisor").with_jitter(1.0 - 1.0 / LONGEST_INTERVAL_FACTOR);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// How long shutdown waits for the hosts to settle and their leases to be released.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long shutdown waits for a cycle that is under way.
const CYCLE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the listening connection may be down before the leases are renewed without it.
const LISTENER_GRACE: Duration = Duration::from_secs(3);

const LONGEST_AVOIDANCE: Duration = Duration::from_secs(60);
/// A profile that could not be hosted is left to other replicas for longer each time.
const AVOIDANCE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), LONGEST_AVOIDANCE);

/// A host that has ended.
struct Ended {
    profile: LeaseId,
    /// Why it could not host the profile, if a new host here would probably fail in the same way.
    permanent_failure: Option<String>,
}

/// A profile that this supervisor could not host, and does not claim for a while.
struct Avoided {
    earlier_failures: u32,
    until: Instant,
    /// The reason is kept here until the lease has been given up with it.
    unreported_reason: Option<String>,
}

/// A host that has not ended yet.
struct Running {
    /// The latest revision of the profile that the host has been asked to read.
    revision: i64,
    controls: Controls,
}

/// This replica's share of the copy profiles.
struct Supervisor {
    context: Arc<Context>,
    /// Leases name the process, so two supervisors with one name never share one.
    id: Uuid,
    hosts: HashMap<LeaseId, Running>,
    tasks: JoinSet<Ended>,
    avoided: HashMap<LeaseId, Avoided>,
    changes: Signal,
    /// When this supervisor last gave up profiles over its quota, by Postgres's clock. It gives up more only for
    /// supervisors that have been seen since.
    shed_at: DateTime<Utc>,
    /// Whether it has reported that another supervisor has the same name.
    has_reported_duplicate_name: bool,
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
        has_reported_duplicate_name: false,
        shutdown: shutdown.clone(),
    };
    // A cycle gets time to finish, because a claim that is cut short could commit after the last release.
    tokio::select! {
        () = context.loops.drive_until(LOOP, &mut supervisor, &shutdown) => {}
        never = peers::watch(&context) => match never {},
        () = shutdown.cancelled().then(|()| sleep(CYCLE_TIMEOUT)) => {}
    }
    if !matches!(timeout(HAND_OVER_TIMEOUT, supervisor.hand_over()).await, Ok(Ok(()))) {
        tracing::warn!("could not release all copy leases; they will expire");
    }
}

/// Waits until the listening connection has been down for a while. A renewal then shows the other replicas that this
/// one lives, although its lock is gone.
async fn until_listener_stays_down(context: &Context) {
    let mut connection = context.store.connection_state();
    loop {
        connection.wait_for(|connection| !connection.is_up).await.ok();
        if timeout(LISTENER_GRACE, connection.wait_for(|connection| connection.is_up)).await.is_err() {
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
    /// Renews, sheds and claims leases, and starts or drains hosts to match. Returns the longest that the next cycle
    /// may wait.
    async fn cycle(&mut self) -> Result<Duration> {
        let context = self.context.clone();
        let store = &context.store;
        let settings = &context.settings.copy;
        self.reap();
        let avoided = self.give_up_unhostable().await?;
        // The permits count from before the renewal is sent, so they end before the leases do.
        let deadline = Instant::now() + settings.permit_length();
        let mut leases = store.renew_leases(self.id, settings).await?;
        let renewed: HashSet<_> = leases.iter().map(|lease| lease.id).collect();
        for (id, running) in &self.hosts {
            let permit = &running.controls.permit;
            if renewed.contains(id) { permit.extend(deadline) } else { permit.revoke() }
        }

        let renewed_count = leases.len();
        let overview = store.lease_overview(self.id, settings).await?;
        leases.retain(|lease| lease.is_wanted);
        let urgent = Vec::from_iter(leases.extract_if(.., |lease| lease.is_urgent));
        let own = Load {
            supervisor: self.id,
            cap: settings.max_profiles,
            held: leases.len().try_into().unwrap_or(i32::MAX),
        };
        let has_shed = self.shed(&mut leases, own, &overview);
        leases.extend(urgent);
        let is_releasing = has_shed || leases.len() < renewed_count;
        if overview.free > 0 && !is_releasing {
            let others: Vec<_> = overview.others.iter().map(|(load, _)| *load).collect();
            let fair_share = if own.cap == 0 { i32::MAX } else { fair_share(own, &others, overview.free) };
            leases.extend(store.claim_leases(self.id, settings, fair_share, &avoided).await?);
        }

        self.host_exactly(&leases, deadline);
        if is_releasing {
            store.release_leases_except(self.id, &self.hosts.keys().copied().collect::<Vec<_>>()).await?;
        }
        if overview.has_duplicate_name && !self.has_reported_duplicate_name {
            let message = format!(
                "Two copy supervisors are called {}; give each its own `copy.node_name`",
                settings.node_name
            );
            tracing::error!("{message}");
            self.has_reported_duplicate_name = store.record_duplicate_name(&message).await.is_ok();
        }
        let interval = settings.reconcile_interval.mul_f32(LONGEST_INTERVAL_FACTOR);
        let retries = avoided
            .iter()
            .filter_map(|id| Some(self.avoided.get(id)?.until.saturating_duration_since(Instant::now())));
        Ok(retries.chain(overview.next_claim_in).fold(interval, Duration::min))
    }

    /// Releases the profiles whose hosts have failed, and returns those that are not to be claimed yet.
    async fn give_up_unhostable(&mut self) -> Result<Vec<LeaseId>> {
        let name = &self.context.settings.copy.node_name;
        for (profile, avoided) in &mut self.avoided {
            if let Some(reason) = &avoided.unreported_reason {
                let problem = one_line(&format!("{name} cannot host it, and has given it up: {reason}"));
                self.context.store.give_up_lease(self.id, *profile, &problem).await?;
                avoided.unreported_reason = None;
            }
        }
        let now = Instant::now();
        self.avoided.retain(|_, avoided| avoided.until + LONGEST_AVOIDANCE > now);
        Ok(self.avoided.iter().filter(|(_, avoided)| avoided.until > now).map(|(id, _)| *id).collect())
    }

    /// Drops the leases that are over this supervisor's quota, those without a host first. Returns whether it dropped
    /// any.
    fn shed(&mut self, leases: &mut Vec<Lease>, own: Load, overview: &LeaseOverview) -> bool {
        let others: Vec<_> =
            overview.others.iter().filter(|(_, seen)| *seen > self.shed_at).map(|(load, _)| *load).collect();
        let kept = if own.cap == 0 {
            leases.len()
        } else {
            fair_share(own, &others, overview.free).unsigned_abs() as usize
        };
        if leases.len() <= kept {
            return false;
        }
        leases.sort_by_key(|lease| {
            self.hosts.get(&lease.id).is_none_or(|running| running.controls.drain.is_cancelled())
        });
        if leases.split_off(kept).iter().all(|shed| !self.hosts.contains_key(&shed.id)) {
            self.shed_at = overview.now;
        }
        true
    }

    /// Drains the hosts of other profiles, starts those that are missing, and notifies the rest of changes.
    fn host_exactly(&mut self, leases: &[Lease], deadline: Instant) {
        let revisions: HashMap<_, _> = leases.iter().map(|lease| (lease.id, lease.revision)).collect();
        for (profile, Running { revision, controls }) in &mut self.hosts {
            match revisions.get(profile) {
                None => controls.drain.cancel(),
                Some(latest) if *latest != *revision => {
                    *revision = *latest;
                    controls.reload.notify_one();
                }
                Some(_) => {}
            }
        }
        for &Lease { id: profile, is_account, revision, .. } in leases {
            self.hosts.entry(profile).or_insert_with(|| {
                let permit = Permit::until(deadline);
                let drain = self.shutdown.child_token();
                let controls = Controls { permit, reload: Arc::default(), drain };
                let context = self.context.clone();
                let hosting = if is_account {
                    account::host(context, self.id, BrokerAccountId(profile.0), controls.clone()).boxed()
                } else {
                    host(context, self.id, ProfileId(profile.0), controls.clone()).boxed()
                };
                let failures = self.context.metrics.failed_hosts.clone();
                let work = async move {
                    let outcome =
                        AssertUnwindSafe(hosting).catch_unwind().await.unwrap_or(Err(Failure::Panicked));
                    let Err(failure) = outcome else { return Ended { profile, permanent_failure: None } };
                    tracing::warn!("a copy host has stopped: {failure}");
                    failures.inc();
                    sleep(PAUSE_AFTER_FAILURE).await;
                    Ended { profile, permanent_failure: failure.is_permanent().then(|| failure.to_string()) }
                };
                self.tasks.spawn(work.instrument(tracing::error_span!(parent: None, "host", %profile)));
                Running { revision, controls }
            });
        }
    }

    /// Forgets the hosts that have ended.
    fn reap(&mut self) {
        while let Some(Ok(ended)) = self.tasks.try_join_next() {
            self.forget(ended);
        }
    }

    /// Removes a host that has ended, and avoids its profile for a while if it failed permanently.
    fn forget(&mut self, Ended { profile, permanent_failure: reason }: Ended) {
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

    /// Waits for the hosts to drain. Each lease is released as soon as its own host has settled.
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
