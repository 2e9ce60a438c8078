//! Whether a run works with the revision that it has been restarted for.

use std::time::Duration;

use cfleet_api_types::{RevisionNumber, State};
use cfleet_protocol::ActivityReport;
use cfleet_types::{Activity, HumanDuration, between};

use super::{Pace, START_TIMEOUT};
use crate::decide::snapshot::{Snapshot, Trial};

/// What has been found out about a step, each with a sentence for its user.
#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    Waiting(String),
    /// The step is waiting too, and that uses up no timeout: its container has just been seen running, or is to go on
    /// until it is flat.
    Running(String),
    Done(String),
    Failed(String),
}

/// What the node has just said about the run's new container. Nothing else counts as evidence that it works.
#[derive(Debug, Clone)]
pub enum Observed {
    /// The node has not been asked, has not answered, or cannot see the container running.
    Nothing,
    /// The container is running. It is a plain one, or its agent cannot tell what a cBot is doing.
    Running,
    /// The cBot is doing this. `crashed_before` says whether its handlers threw under the revision before, too.
    Cbot { report: ActivityReport, crashed_before: bool },
}

/// Judges a run that was given `revision`, or was last seen running with it, so long ago.
pub fn verify(
    run: &Snapshot,
    revision: RevisionNumber,
    observed: Observed,
    waited: Duration,
    pace: Pace,
) -> Progress {
    let instance = &run.instance;
    let attempt = run.attempt.as_ref().filter(|attempt| attempt.revision >= revision);
    let unverified =
        |cause| Progress::Done(format!("It has the new revision, but {cause} before that was verified"));

    if instance.trial == Some(Trial::Failed) || instance.state == State::Failed {
        let reason = instance.failure_reason.clone().or(attempt.and_then(|attempt| attempt.reason.clone()));
        return Progress::Failed(reason.unwrap_or("It failed".into()));
    } else if instance.state == State::Completed && attempt.is_some() {
        return Progress::Failed("The bot stopped itself, and is not started again".into());
    } else if instance.is_stopped() {
        return unverified("it was stopped");
    } else if instance.window.as_ref().is_some_and(|window| !window.contains(&run.now)) {
        return unverified("its schedule closed");
    }

    let Some(started_at) =
        attempt.filter(|attempt| attempt.state == State::Running).and_then(|attempt| attempt.started_at)
    else {
        return if waited < START_TIMEOUT {
            Progress::Waiting(format!("It is {}", instance.state))
        } else {
            let reason =
                attempt.and_then(|attempt| attempt.reason.as_ref()).map(|reason| format!(": {reason}"));
            let timeout = HumanDuration(START_TIMEOUT);
            Progress::Failed(format!(
                "It is still {} after {timeout}{}",
                instance.state,
                reason.unwrap_or_default()
            ))
        };
    };
    let running_for = between(started_at, run.now);
    let Pace { min_healthy, healthy_deadline, .. } = pace;
    match observed {
        Observed::Running if running_for >= min_healthy.0 => {
            Progress::Done(format!("It has been running for {min_healthy}"))
        }
        Observed::Running => Progress::Running(format!("It is running, and must do so for {min_healthy}")),
        Observed::Cbot { report, crashed_before } => verify_cbot(&report, crashed_before, running_for, pace),
        Observed::Nothing if waited < START_TIMEOUT + healthy_deadline.0 + min_healthy.0 => {
            Progress::Waiting("Waiting for its node to say what it is doing".into())
        }
        Observed::Nothing => Progress::Failed("Its node does not say what it is doing".into()),
    }
}

fn verify_cbot(report: &ActivityReport, crashed_before: bool, running_for: Duration, pace: Pace) -> Progress {
    let Pace { min_healthy, healthy_deadline, .. } = pace;
    let is_trading = report.activity() == Activity::Trading;
    let trading_for = if is_trading { report.unchanged_for.0 } else { Duration::ZERO };
    let doing = report.activity().in_words();

    if !crashed_before && let Some(crashes) = &report.handler_crashes {
        Progress::Failed(format!(
            "The cBot's event handlers crash: {}",
            cfleet_types::one_line(&crashes.latest)
        ))
    } else if is_trading && trading_for >= min_healthy.0 {
        Progress::Done(format!("It has been trading for {min_healthy}"))
    } else if running_for.saturating_sub(trading_for) > healthy_deadline.0 {
        let now = if is_trading { "has had breaks" } else { &format!("is {doing}") };
        Progress::Failed(format!(
            "The cBot did not start trading steadily within {healthy_deadline}: it {now}"
        ))
    } else if is_trading {
        Progress::Running(format!("It is trading, and must do so for {min_healthy}"))
    } else {
        Progress::Running(format!("It is {doing}"))
    }
}
