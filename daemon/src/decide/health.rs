//! Whether a container that is running is doing its work.
//!
//! It is judged only by a pulse just taken, so an outage of the coordinators ends no backtest.

use std::time::Duration;

use cfleet_protocol::Pulse;
use cfleet_types::{Activity, AttemptId, HumanDuration, InstanceId, Kind};

use super::lifecycle::{HUNG, LifecycleInput, Loss};
use crate::settings::{HealthThresholds, Timers};

pub struct HealthInput {
    pub kind: Kind,
    pub running_for: Duration,
    pub time_limit: Option<HumanDuration>,
    pub is_unhealthy: bool,
    /// Absent for a plain container, and under protocol 1 alone.
    pub pulse: Option<Pulse>,
}

#[derive(Debug)]
pub enum HealthResult {
    Fine,
    /// It is fine for this long, if its pulse stays as it is.
    DueIn(Duration),
    Found(Box<LifecycleInput>),
}

pub fn review(patient: &HealthInput, thresholds: HealthThresholds) -> HealthResult {
    let time_limit = patient.time_limit.map(|limit| {
        let reason = format!("The backtest ran into its time limit of {limit}");
        (limit.0.saturating_sub(patient.running_for), LifecycleInput::Overdue(reason))
    });
    let by_pulse = patient.pulse.as_ref().and_then(|pulse| {
        let (activity, percent, unchanged_for) = (pulse.activity(), pulse.percent, pulse.unchanged_for);
        let (doing, at) =
            (activity.in_words(), percent.map(|percent| format!(" at {percent}%")).unwrap_or_default());
        let (limit, happening) = match (patient.kind, activity, patient.is_unhealthy) {
            (Kind::Run, Activity::Ended, _) => (
                thresholds.report_grace,
                LifecycleInput::Overdue("The cBot has ended, but its console did not exit".into()),
            ),
            (Kind::Run, Activity::Trading, true) => (Duration::ZERO, LifecycleInput::Recovered),
            (Kind::Run, Activity::Trading, false) | (Kind::Run, _, true) => return None,
            (Kind::Run, ..) => {
                let limit = thresholds.unhealthy_after;
                (
                    limit,
                    LifecycleInput::Unhealthy(format!(
                        "The cBot has not been trading for {}: it is {doing}",
                        HumanDuration(limit)
                    )),
                )
            }
            (Kind::Backtest, Activity::Reported, _) => {
                (thresholds.report_grace, LifecycleInput::Overdue(HUNG.into()))
            }
            (Kind::Backtest, ..) => {
                let limit = thresholds.stall_after;
                (
                    limit,
                    LifecycleInput::Overdue(format!(
                        "The backtest stalled: no progress for {} while {doing}{at}",
                        HumanDuration(limit)
                    )),
                )
            }
        };
        Some((limit.saturating_sub(unchanged_for.0.min(patient.running_for)), happening))
    });
    match time_limit.into_iter().chain(by_pulse).min_by_key(|(left, _)| *left) {
        None => HealthResult::Fine,
        Some((Duration::ZERO, happening)) => HealthResult::Found(happening.into()),
        Some((left, _)) => HealthResult::DueIn(left),
    }
}

/// An attempt whose container its node cannot see, or could not until now.
pub struct Unconfirmed {
    pub id: AttemptId,
    pub instance_id: InstanceId,
    pub is_run: bool,
    /// It is absent if the node sees the container again.
    pub reason: Option<String>,
    /// This counts up to the node's latest word, so an outage of the coordinators adds nothing.
    pub lasted: Duration,
    pub is_fenced: bool,
    pub has_lease_ended: bool,
}

impl Unconfirmed {
    /// A run without a lease is never given up, since its node can still restart or stop it once it sees it again.
    pub fn review(&self, alert_after: Duration, timers: Timers) -> Option<LifecycleInput> {
        let Some(reason) = &self.reason else { return Some(LifecycleInput::KnownAgain) };
        if self.has_lease_ended || self.lasted >= timers.reclaim_after() && (self.is_fenced || !self.is_run) {
            return Some(LifecycleInput::Lost(Loss::ContainerUnconfirmed));
        }
        (self.is_run && self.lasted >= alert_after).then(|| LifecycleInput::Unknown(reason.clone()))
    }
}

#[test]
fn the_nearest_deadline_decides() {
    let seconds = Duration::from_secs;
    let thresholds = HealthThresholds {
        unhealthy_after: seconds(30),
        stall_after: seconds(60),
        report_grace: seconds(10),
    };
    let judge = |kind, activity, unchanged_for, is_unhealthy, time_limit: Option<u64>| {
        let pulse = Some(Pulse::new(activity, Some(7), HumanDuration(seconds(unchanged_for))));
        let time_limit = time_limit.map(|limit| HumanDuration(seconds(limit)));
        format!(
            "{:?}",
            review(
                &HealthInput { kind, running_for: seconds(100), time_limit, is_unhealthy, pulse },
                thresholds
            )
        )
    };
    for (verdict, expected) in [
        (judge(Kind::Run, Activity::Trading, 99, false, None), "Fine"),
        (judge(Kind::Run, Activity::Reconnecting, 10, false, None), "DueIn(20s)"),
        (judge(Kind::Run, Activity::FailingLogin, 30, false, None), "failing to log in"),
        (judge(Kind::Run, Activity::FailingLogin, 90, true, None), "Fine"),
        (judge(Kind::Run, Activity::Trading, 0, true, None), "Recovered"),
        (judge(Kind::Backtest, Activity::Loading, 50, false, Some(105)), "DueIn(5s)"),
        (judge(Kind::Backtest, Activity::Loading, 0, false, Some(100)), "time limit"),
        (judge(Kind::Backtest, Activity::Backtesting, 60, false, None), "backtesting at 7%"),
        (judge(Kind::Backtest, Activity::Reported, 10, false, None), "hung"),
    ] {
        assert!(verdict.contains(expected), "{verdict} is not {expected}");
    }
}
