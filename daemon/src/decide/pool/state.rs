//! What one pass of the scaler leaves to the next, whichever replica makes that.

use std::collections::BTreeMap;
use std::time::Duration;

use cfleet_types::{Backoff, HumanDuration, Name, between};
use chrono::{DateTime, NaiveTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Machines, PoolNode};
use crate::settings::PoolLimits;

/// A provider is reported after this many passes in a row have failed.
const TOLERATED_FAILURES: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * 3600);

/// The state of a pool. It is stored as JSON, so its fields keep their names.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolState {
    pub(super) observed_at: DateTime<Utc>,
    pub(super) machines: BTreeMap<Name, MachineState>,
    /// How many machines the provider has been asked for and does not list yet.
    pub(super) requested: u32,
    requested_at: DateTime<Utc>,
    /// How many nodes the work calls for, within the pool's limits.
    pub wanted: u32,
    /// How long the machines have run on the day of `observed_at`, in all.
    pub used_today: Duration,
    /// How often in a row machines have failed to appear or to join, and how the latest did.
    boot_failures: u32,
    boot_problem: Option<String>,
    paused_until: DateTime<Utc>,
    /// Whether a node has been given work since the pool was last empty, and how often in a row none has.
    has_worked: bool,
    idle_rounds: u32,
    /// How many passes in a row the provider has failed, and how the latest did.
    provider_failures: u32,
    provider_problem: Option<String>,
    /// When the provider was last told to wait longer before it empties the pool.
    postponed_at: DateTime<Utc>,
    /// The changes of size that this pass has found or made, each with its reason.
    #[serde(skip)]
    pub changes: Vec<(u32, String)>,
    /// What this pass has to tell the admins.
    #[serde(skip)]
    pub alerts: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct MachineState {
    pub listed_at: DateTime<Utc>,
    /// Whether its node has ever been able to take work.
    pub has_joined: bool,
    /// When its node was last seen with a container, or else when it joined.
    pub busy_at: DateTime<Utc>,
    /// When its node was first seen to be giving its backtests back.
    pub evicted_at: Option<DateTime<Utc>>,
    /// A provider may go on listing a machine for a moment after this.
    terminated_at: Option<DateTime<Utc>>,
}

impl PoolState {
    /// Counts the machines, with those that have only been asked for.
    pub fn size(&self) -> u32 {
        self.live_machines().count() as u32 + self.requested
    }

    pub fn joined(&self) -> u32 {
        self.live_machines().filter(|(_, machine)| machine.has_joined).count() as u32
    }

    /// Says why the pool cannot follow the work, if it cannot.
    pub fn problem(&self, limits: &PoolLimits) -> Option<String> {
        let failing = self.provider_problem.clone().filter(|_| self.provider_failures >= TOLERATED_FAILURES);
        let spent = self.is_spent(limits).then(|| "It has used up the day's node-hours".to_owned());
        failing
            .or(spent)
            .or(self.boot_problem.clone().filter(|_| self.wanted > 0 || self.observed_at < self.paused_until))
    }

    /// Says what the pool means for a backtest that waits, in words that any user may read.
    pub fn prospect(&self, limits: &PoolLimits) -> Option<&'static str> {
        match self.problem(limits) {
            _ if self.is_spent(limits) => Some("has used up its node-hours until midnight UTC"),
            Some(_) => Some("cannot grow; an admin sees why with `cfleet node pools`"),
            None => (self.size() > self.joined()).then_some("is starting machines"),
        }
    }

    /// Whether the provider should now be told again to wait for `empty_after` before it ends all machines.
    pub fn is_postponement_due(&self, empty_after: Duration, is_growing: bool) -> bool {
        is_growing || self.size() > 0 && between(self.postponed_at, self.observed_at) >= empty_after / 10
    }

    pub fn record_postponement(&mut self) {
        self.postponed_at = self.observed_at;
    }

    pub fn record_termination(&mut self, name: &Name, reason: &str) {
        if let Some(machine) = self.machines.get_mut(name) {
            machine.terminated_at = Some(self.observed_at);
        }
        self.changes.push((self.size(), format!("Terminated {name}, which {reason}")));
    }

    /// Returns the size that the pool has once this many machines are being brought up.
    pub fn size_with(&self, requested: u32) -> u32 {
        self.size() - self.requested + requested
    }

    /// Records that this many machines are now being brought up.
    pub fn record_request(&mut self, requested: u32, reason: String) {
        if requested != self.requested {
            self.set_requested(requested);
            self.changes.push((self.size(), reason));
        }
    }

    /// Records how the provider has done in this pass.
    pub fn record_outcome(&mut self, failure: Option<String>) {
        self.provider_failures = if failure.is_some() { self.provider_failures.saturating_add(1) } else { 0 };
        self.provider_problem = failure.map(|failure| format!("Its provider fails: {failure}"));
        if self.provider_failures == TOLERATED_FAILURES {
            self.alerts.extend(self.provider_problem.clone());
        }
    }

    pub(super) fn live_machines(&self) -> impl Iterator<Item = (&Name, &MachineState)> {
        self.machines.iter().filter(|(_, machine)| machine.terminated_at.is_none())
    }

    pub(super) fn is_spent(&self, limits: &PoolLimits) -> bool {
        self.used_today >= limits.max_daily_use
    }

    pub(super) fn is_request_overdue(&self, limits: &PoolLimits) -> bool {
        self.requested > 0 && between(self.requested_at, self.observed_at) >= limits.boot_time
    }

    /// Returns how many machines may be asked for. After a failure, one must join before any other is tried.
    pub(super) fn growth_allowed(&self, booting: u32) -> u32 {
        match self.boot_failures {
            _ if self.observed_at < self.paused_until => 0,
            0 => u32::MAX,
            _ => 1u32.saturating_sub(booting),
        }
    }

    /// Keeps the pool from growing for a time that doubles with each failure in a row.
    pub(super) fn pause_growth(&mut self, limits: &PoolLimits, problem: String) {
        if self.observed_at < self.paused_until {
            return;
        }
        let pause =
            Backoff::new(limits.boot_time.min(LONGEST_PAUSE), LONGEST_PAUSE).pause(self.boot_failures);
        self.boot_failures += 1;
        self.paused_until = self.observed_at + pause;
        self.alerts
            .push(format!("{problem}. One machine is tried again in {}", HumanDuration::rounded(pause)));
        self.boot_problem = Some(problem);
    }

    /// Pauses the growth of a pool that has grown for nothing twice, as it does if its settings promise too much.
    pub(super) fn record_emptying(&mut self, limits: &PoolLimits) {
        self.idle_rounds =
            if std::mem::take(&mut self.has_worked) { 0 } else { self.idle_rounds.saturating_add(1) };
        if let Some(earlier) = self.idle_rounds.checked_sub(2) {
            self.boot_failures = earlier;
            let problem = "Its machines join and get no work; check that their memory, labels and images are as the \
                           pool's settings say";
            self.pause_growth(limits, problem.into());
        }
    }

    /// Takes in the provider's machines and the pool's nodes, and counts the time since the last pass.
    pub(super) fn observe(
        &mut self,
        limits: &PoolLimits,
        now: DateTime<Utc>,
        listed: &Machines,
        nodes: &[PoolNode],
        is_managed: bool,
    ) {
        self.count_use(limits, now, listed.names.len());
        let size_before = self.size();
        self.machines.retain(|name, _| listed.names.contains(name));
        for name in &listed.names {
            if !self.machines.contains_key(name) {
                self.requested = self.requested.saturating_sub(1);
                self.requested_at = now;
            }
            let new = MachineState {
                listed_at: now,
                has_joined: false,
                busy_at: now,
                evicted_at: None,
                terminated_at: None,
            };
            let machine = self.machines.entry(name.clone()).or_insert(new);
            if machine.terminated_at.take_if(|at| between(*at, now) >= limits.boot_time).is_some() {
                self.alerts.push(format!("The machine {name} is still listed after it was terminated"));
            }
            let Some(node) = nodes.iter().find(|node| node.name == *name) else { continue };
            self.has_worked |= node.has_worked && machine.terminated_at.is_none();
            machine.evicted_at = node.is_evicting.then(|| machine.evicted_at.unwrap_or(now));
            if !machine.has_joined && !node.is_outsider && (node.takes_work() || node.is_busy()) {
                machine.has_joined = true;
                machine.busy_at = now;
                self.boot_failures = 0;
                self.boot_problem = None;
                self.paused_until = now;
            } else if node.is_busy() {
                machine.busy_at = now;
            }
        }
        if let Some(target) = listed.target {
            self.set_requested(target.saturating_sub(self.live_machines().count() as u32));
        }
        if self.size() != size_before {
            let who = if is_managed { "The provider" } else { "The autoscaler" };
            self.changes.push((self.size(), format!("{who} has changed the number of machines")));
        }
    }

    fn set_requested(&mut self, requested: u32) {
        if self.requested == 0 {
            self.requested_at = self.observed_at;
        }
        self.requested = requested;
    }

    /// Nobody knows when a machine came or went between two passes, so it counts for all of that time.
    fn count_use(&mut self, limits: &PoolLimits, now: DateTime<Utc>, listed: usize) {
        let midnight = now.date_naive().and_time(NaiveTime::MIN).and_utc();
        let is_first = self.observed_at == DateTime::<Utc>::default();
        if self.observed_at < midnight {
            self.used_today = Duration::ZERO;
        }
        let was_spent = self.is_spent(limits);
        let elapsed = if is_first { Duration::ZERO } else { between(self.observed_at.max(midnight), now) };
        self.used_today += elapsed * listed.max(self.machines.len()) as u32;
        self.observed_at = now;
        if self.is_spent(limits) && !was_spent {
            let alert = "It has used up the day's node-hours, and stays empty until midnight UTC. Its unfinished \
                         backtests will start again from their beginning";
            self.alerts.push(alert.into());
        }
    }
}
