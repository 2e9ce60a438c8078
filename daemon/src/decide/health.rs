//! Whether a container that is running is doing its work.
//!
//! It is judged only by the activity that its agent has just reported, so an outage of the coordinators ends no
//! backtest.

use std::time::Duration;

use cfleet_protocol::ActivityReport;
use cfleet_types::{Activity, AttemptId, HumanDuration, InstanceId, Kind};

use super::lifecycle::{HUNG_AFTER_REPORT, LifecycleInput, Loss};
use crate::settings::{HealthThresholds, Timers};

/// What is known of a running attempt.
pub struct HealthInput {
    pub kind: Kind,
    pub running_for: Duration,
    pub time_limit: Option<HumanDuration>,
    /// Whether the run has been marked as unhealthy already.
    pub is_unhealthy: bool,
    /// The cBot's activity as its agent reports it. It is absent for a plain container, and under a legacy agent.
    pub pulse: Option<ActivityReport>,
}

/// What a review of a running attempt has found.
#[derive(Debug)]
pub enum HealthResult {
    /// No deadline is running.
    Fine,
    /// The attempt is fine for this long, if its activity stays as it is.
    DueIn(Duration),
    /// The attempt is overdue, unhealthy or healthy again, and the lifecycle must get this input.
    Found(Box<LifecycleInput>),
}

/// What happens to an attempt if nothing changes, and how soon.
struct Deadline {
    left: Duration,
    input: LifecycleInput,
}

/// Judges an attempt by the nearer of two deadlines: its time limit, and the one that its activity sets.
pub fn review(attempt: &HealthInput, thresholds: HealthThresholds) -> HealthResult {
    let deadlines = [time_limit_deadline(attempt), activity_deadline(attempt, thresholds)];
    match deadlines.into_iter().flatten().min_by_key(|deadline| deadline.left) {
        None => HealthResult::Fine,
        Some(deadline) if deadline.left.is_zero() => HealthResult::Found(deadline.input.into()),
        Some(deadline) => HealthResult::DueIn(deadline.left),
    }
}

fn time_limit_deadline(attempt: &HealthInput) -> Option<Deadline> {
    let limit = attempt.time_limit?;
    let reason = format!("The backtest ran into its time limit of {limit}");
    Some(Deadline {
        left: limit.0.saturating_sub(attempt.running_for),
        input: LifecycleInput::Overdue(reason),
    })
}

fn activity_deadline(attempt: &HealthInput, thresholds: HealthThresholds) -> Option<Deadline> {
    let report = attempt.pulse.as_ref()?;
    let unchanged_for = report.unchanged_for.0.min(attempt.running_for);
    let after = |limit: Duration, input| Some(Deadline { left: limit.saturating_sub(unchanged_for), input });
    let doing = report.activity().in_words();
    match (attempt.kind, report.activity()) {
        (Kind::Run, Activity::Ended) => {
            let reason = "The cBot has ended, but the cTrader CLI did not exit";
            after(thresholds.report_grace, LifecycleInput::Overdue(reason.into()))
        }
        (Kind::Run, Activity::Trading) if attempt.is_unhealthy => {
            after(Duration::ZERO, LifecycleInput::Recovered)
        }
        (Kind::Run, Activity::Trading) => None,
        (Kind::Run, _) if attempt.is_unhealthy => None,
        (Kind::Run, _) => {
            let limit = thresholds.unhealthy_after;
            let reason = format!("The cBot has not been trading for {}: it is {doing}", HumanDuration(limit));
            after(limit, LifecycleInput::Unhealthy(reason))
        }
        (Kind::Backtest, Activity::Reported) => {
            after(thresholds.report_grace, LifecycleInput::Overdue(HUNG_AFTER_REPORT.into()))
        }
        (Kind::Backtest, _) => {
            let limit = thresholds.stall_after;
            let at = report.percent.map(|percent| format!(" at {percent}%")).unwrap_or_default();
            let reason =
                format!("The backtest stalled: no progress for {} while {doing}{at}", HumanDuration(limit));
            after(limit, LifecycleInput::Overdue(reason))
        }
    }
}

/// An attempt whose container its node cannot see, or could not until now.
pub struct Unconfirmed {
    pub id: AttemptId,
    pub instance_id: InstanceId,
    pub is_run: bool,
    /// Why the node cannot see the container. It is absent if the node sees it again.
    pub reason: Option<String>,
    /// How long that has lasted. It counts up to the node's latest report, so an outage of the coordinators adds
    /// nothing.
    pub lasted: Duration,
    /// Whether the container ends by itself when its lease does.
    pub is_fenced: bool,
    pub has_lease_ended: bool,
}

impl Unconfirmed {
    /// Decides whether to give the attempt up, to alert its user, or to note that it is seen again.
    ///
    /// A run without a lease is never given up, since its node can still restart or stop it once it sees it again.
    pub fn review(&self, alert_after: Duration, timers: Timers) -> Option<LifecycleInput> {
        let Some(reason) = &self.reason else { return Some(LifecycleInput::KnownAgain) };
        let may_be_given_up = self.is_fenced || !self.is_run;
        if self.has_lease_ended || (may_be_given_up && self.lasted >= timers.reclaim_after()) {
            Some(LifecycleInput::Lost(Loss::ContainerUnconfirmed))
        } else if self.is_run && self.lasted >= alert_after {
            Some(LifecycleInput::Unknown(reason.clone()))
        } else {
            None
        }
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
        let pulse = Some(ActivityReport::new(activity, Some(7), HumanDuration(seconds(unchanged_for))));
        let time_limit = time_limit.map(|limit| HumanDuration(seconds(limit)));
        let attempt = HealthInput { kind, running_for: seconds(100), time_limit, is_unhealthy, pulse };
        format!("{:?}", review(&attempt, thresholds))
    };
    for (result, expected) in [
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
        assert!(result.contains(expected), "{result} is not {expected}");
    }
}
