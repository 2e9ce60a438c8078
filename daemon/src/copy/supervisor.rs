//! Claims and renews leases, and runs a host for each profile that it holds.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::ProfileId;
use cfleet_ctrader_open_api::Permit;
use cfleet_types::one_line;
use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::host::{Controls, Failure, host};
use super::peers;
use crate::decide::balance::{Load, quota};
use crate::service::Service;
use crate::store::{Lease, LeaseOverview, Result};

const LOOP: &str = "copy supervisor";
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(10);
const CYCLE_TIMEOUT: Duration = Duration::from_secs(2);
const LISTENER_GRACE: Duration = Duration::from_secs(3);
const MOST_JITTER: f32 = 0.2;

/// A profile that could not be hosted is left to others for the first of these, and then for twice as long each time.
const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

/// A host that has ended, and why it could not host its profile if that is why.
type Ended = (ProfileId, Option<String>);

struct BackOff {
    pause: Duration,
    until: Instant,
    /// The reason, until the lease has been given up for it.
    untold: Option<String>,
}

struct Running {
    revision: i64,
    controls: Controls,
}

struct Supervisor {
    service: Arc<Service>,
    /// Leases name the process, so two supervisors with one name never share one.
    id: Uuid,
    hosts: HashMap<ProfileId, Running>,
    tasks: JoinSet<Ended>,
    back_offs: HashMap<ProfileId, BackOff>,
    /// By Postgres's clock. Only a supervisor that has been seen since is handed more.
    shed_at: DateTime<Utc>,
    has_reported_twin: bool,
    shutdown: CancellationToken,
}

/// Runs until shutdown, and then hands its profiles over.
pub async fn supervise(service: Arc<Service>, shutdown: CancellationToken) {
    let mut changes = service.store.signals.copy();
    let mut supervisor = Supervisor {
        service: service.clone(),
        id: service.replica_id,
        hosts: HashMap::new(),
        tasks: JoinSet::new(),
        back_offs: HashMap::new(),
        shed_at: DateTime::UNIX_EPOCH,
        has_reported_twin: false,
        shutdown: shutdown.clone(),
    };
    let cycles = async {
        while !shutdown.is_cancelled() {
            let outcome = service.loops.pass(LOOP, supervisor.cycle()).await;
            service.metrics.hosted_profiles.set(supervisor.hosts.len() as i64);
            let pause = outcome.unwrap_or_else(|error| {
                tracing::warn!("the copy supervisor will try again: {error}");
                PAUSE_AFTER_FAILURE
            });
            tokio::select! {
                () = changes.wait(service.loops.rest(LOOP, pause)) => {}
                () = until_listener_stays_down(&service) => {}
                () = shutdown.cancelled() => {}
                Some(Ok(ended)) = supervisor.tasks.join_next() => supervisor.forget(ended),
            }
        }
    };
    // A claim that is cut short could commit after the last release.
    tokio::select! {
        () = cycles => {}
        () = peers::watch(service.clone()) => {}
        () = shutdown.cancelled().then(|()| sleep(CYCLE_TIMEOUT)) => {}
    }
    if !matches!(timeout(HAND_OVER_TIMEOUT, supervisor.hand_over()).await, Ok(Ok(()))) {
        tracing::warn!("could not release all copy leases; they will expire");
    }
}

/// A renewal without the listening connection tells the others that this replica lives, although its lock is gone.
async fn until_listener_stays_down(service: &Service) {
    let mut link = service.store.link();
    loop {
        link.wait_for(|link| !link.is_up).await.ok();
        if timeout(LISTENER_GRACE, link.wait_for(|link| link.is_up)).await.is_err() {
            return;
        }
    }
}

impl Supervisor {
    /// Returns the longest that the next cycle may wait.
    async fn cycle(&mut self) -> Result<Duration> {
        let service = self.service.clone();
        let (store, settings) = (&service.store, &service.settings.copy);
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
        let interval = settings.reconcile_interval.mul_f32(1.0 + fastrand::f32() * MOST_JITTER);
        let retries = avoided
            .iter()
            .filter_map(|id| Some(self.back_offs.get(id)?.until.saturating_duration_since(Instant::now())));
        Ok(retries.chain(outlook.next_chance).fold(interval, Duration::min))
    }

    /// Releases the profiles whose hosts have failed, and returns those that are not to be claimed yet.
    async fn give_up_unhostable(&mut self) -> Result<Vec<ProfileId>> {
        let name = &self.service.settings.copy.node_name;
        for (profile, back_off) in &mut self.back_offs {
            if let Some(reason) = &back_off.untold {
                let problem = one_line(&format!("{name} cannot host it, and has given it up: {reason}"));
                self.service.store.give_up_profile(self.id, *profile, &problem).await?;
                back_off.untold = None;
            }
        }
        let now = Instant::now();
        self.back_offs.retain(|_, back_off| back_off.until + LONGEST_BACK_OFF > now);
        Ok(self.back_offs.iter().filter(|(_, back_off)| back_off.until > now).map(|(id, _)| *id).collect())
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
                let hosting = host(self.service.clone(), self.id, profile, controls.clone());
                let failures = self.service.metrics.failed_hosts.clone();
                self.tasks.spawn(async move {
                    let outcome =
                        AssertUnwindSafe(hosting).catch_unwind().await.unwrap_or(Err(Failure::Panicked));
                    let Err(failure) = outcome else { return (profile, None) };
                    tracing::warn!(%profile, "a copy host has stopped: {failure}");
                    failures.inc();
                    sleep(PAUSE_AFTER_FAILURE).await;
                    (profile, failure.is_lasting().then(|| failure.to_string()))
                });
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
            let earlier = self.back_offs.get(&profile).map(|back_off| back_off.pause);
            let pause = earlier.map_or(FIRST_BACK_OFF, |pause| LONGEST_BACK_OFF.min(pause * 2));
            self.back_offs.insert(profile, BackOff { pause, until: Instant::now() + pause, untold: reason });
        }
    }

    /// Each lease is released as soon as its own host has settled.
    async fn hand_over(&mut self) -> Result<()> {
        self.service.store.retire_supervisor(self.id).await?;
        loop {
            self.reap();
            self.service
                .store
                .release_leases_except(self.id, &self.hosts.keys().copied().collect::<Vec<_>>())
                .await?;
            let Some(Ok(ended)) = self.tasks.join_next().await else { return Ok(()) };
            self.forget(ended);
        }
    }
}
