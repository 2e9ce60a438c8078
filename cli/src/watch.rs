//! Waiting for an instance, and what all commands that wait have in common.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use cfleet_api_types::{BatchAction, Instance, State, WaitQuery};
use cfleet_types::{Activity, HumanDuration, Kind};

use chrono::Utc;

use crate::client::Client;
use crate::describe;
use crate::output::{Output, short, warn};
use crate::progress::Progress;

/// How often the reason for a wait is refreshed.
pub const REFRESH: HumanDuration = HumanDuration(Duration::from_secs(2));
/// A cBot that cannot log in, or crashes as it starts, exits about this soon after its container starts.
const LOGIN_TIME: Duration = Duration::from_secs(5);
/// How long a cBot whose node reports what it is doing is given to start trading.
const START_TIME: Duration = Duration::from_secs(60);
const START_POLL: HumanDuration = HumanDuration(Duration::from_millis(250));

/// Whether a command waits for what it has asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    ForResult,
    Detach,
}

impl Wait {
    /// Reads the flag `--detach`.
    pub fn unless(detach: bool) -> Self {
        if detach { Self::Detach } else { Self::ForResult }
    }
}

/// The failure of the work that a command waited for, which decides the command's exit code.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct WorkFailed {
    reason: String,
    code: Option<i32>,
}

impl WorkFailed {
    pub fn exit_code(&self) -> ExitCode {
        self.code
            .and_then(|code| u8::try_from(code).ok())
            .filter(|code| *code != 0)
            .map_or(ExitCode::FAILURE, ExitCode::from)
    }

    /// Fails if the instance failed. A backtest that was stopped has not done its work either.
    pub fn check(instance: &Instance) -> Result<(), Self> {
        match (instance.state, instance.kind) {
            (State::Failed, _) => Err(Self {
                reason: instance.failure_reason.clone().unwrap_or_default(),
                code: instance.exit_code,
            }),
            (State::Stopped, Kind::Backtest) => {
                Err(Self { reason: "the backtest was stopped".into(), code: None })
            }
            _ => Ok(()),
        }
    }
}

/// Waits until a backtest has ended or a run is trading, and prints the result.
pub async fn wait_and_report(client: &Client, instance: Instance, wait: Wait, out: Output) -> Result<()> {
    let first_warnings = instance.warnings.clone();
    warn(&first_warnings);
    if wait == Wait::Detach {
        return out.show(&instance, instance.id);
    }
    let is_run = instance.kind == Kind::Run;
    let instance = if is_run {
        until_started(client, instance).await?
    } else {
        wait_until(client, instance, |_| false).await?
    };
    let mut new_warnings = instance.warnings.clone();
    new_warnings.retain(|warning| !first_warnings.contains(warning));
    warn(&new_warnings);
    report_result(&instance, out)
}

/// Waits for each instance to stop or to start, puts it in the list as it is then, and describes those that failed.
pub async fn wait_for_all(
    client: &Client,
    instances: &mut [Instance],
    action: BatchAction,
) -> Result<Vec<String>> {
    let mut failures = Vec::new();
    for instance in instances {
        *instance = match (action, instance.kind) {
            (BatchAction::Start, Kind::Run) => until_started(client, instance.clone()).await?,
            _ => wait_until(client, instance.clone(), |_| false).await?,
        };
        if instance.state == State::Failed {
            failures.push(format!(
                "{}: {}",
                instance.label(),
                instance.failure_reason.as_deref().unwrap_or("It failed")
            ));
        }
    }
    Ok(failures)
}

/// Waits until a run is trading, has ended, or is found to be outside its schedule.
async fn until_started(client: &Client, run: Instance) -> Result<Instance> {
    let run = wait_until(client, run, |run| run.state == State::Running || run.is_outside_schedule()).await?;
    if run.cbot.is_some() { until_trading(client, run).await } else { Ok(run) }
}

/// Watches a cBot's start, to catch an early failure. It gives up after a while, and then returns the run as it is.
async fn until_trading(client: &Client, mut instance: Instance) -> Result<Instance> {
    let progress = Progress::new();
    // Of several runs that were started together, the later ones have had their time while the first was watched.
    let started_at = instance.attempts.last().and_then(|attempt| attempt.started_at);
    let head_start = started_at.and_then(|start| (Utc::now() - start).to_std().ok()).unwrap_or_default();
    let began = Instant::now();
    loop {
        let time = match instance.activity {
            Some(Activity::Connecting | Activity::Starting | Activity::Ended) => START_TIME,
            Some(Activity::Trading) => LOGIN_TIME.saturating_sub(head_start),
            _ => LOGIN_TIME,
        };
        if instance.state != State::Running || instance.is_unhealthy || began.elapsed() >= time {
            return Ok(instance);
        }
        progress.set_message(format!("{}: watching the cBot's start", describe::status_line(&instance)));
        let query = WaitQuery { wait: Some(START_POLL), while_state: Some(State::Running) };
        instance = client.get(&format!("/api/instances/{}", instance.id), &query).await?;
    }
}

/// Prints the instance's result, and fails if its work did.
pub fn report_result(instance: &Instance, out: Output) -> Result<()> {
    out.show(instance, describe::result(instance))?;
    Ok(WorkFailed::check(instance)?)
}

/// Waits until the instance has ended, or `is_enough` accepts it. Ctrl-C ends only the wait.
pub async fn wait_until(
    client: &Client,
    mut instance: Instance,
    is_enough: impl Fn(&Instance) -> bool,
) -> Result<Instance> {
    let progress = Progress::new();
    let id = instance.id;
    let states = async {
        while !instance.state.has_ended() && !is_enough(&instance) {
            let doing = instance.activity.map(Activity::in_words);
            let reason = instance.wait_reason.as_deref().or(doing).map(|reason| format!(": {reason}"));
            progress.set_percent(instance.progress_percent.unwrap_or(0).unsigned_abs().into());
            progress.set_message(format!(
                "{}{}",
                describe::status_line(&instance),
                reason.unwrap_or_default()
            ));
            let query = WaitQuery { wait: Some(REFRESH), while_state: Some(instance.state) };
            instance = client.get(&format!("/api/instances/{id}"), &query).await?;
        }
        anyhow::Ok(instance)
    };
    let consequence =
        format!("the instance carries on. See `cfleet show {0}` and `cfleet stop {0}`", short(id));
    unless_interrupted(states, &consequence).await
}

/// Waits for `outcome`. At Ctrl-C it fails instead, with the exit code that shells use for that. `consequence` tells
/// the user what becomes of the work.
pub async fn unless_interrupted<T>(outcome: impl Future<Output = Result<T>>, consequence: &str) -> Result<T> {
    tokio::select! {
        outcome = outcome => outcome,
        _ = tokio::signal::ctrl_c() => {
            Err(WorkFailed { reason: format!("interrupted; {consequence}"), code: Some(130) }.into())
        }
    }
}
