//! What the exit of a container means, by its cause, its log and its report.

use cfleet_ctrader_cli::{
    Ending, OutputState, Summary, explain_early_end, explain_exit, explain_missing_report, has_timed_out,
    is_expired_token, is_login_failure,
};
use cfleet_protocol::{Exit, ExitCause};
use cfleet_types::{Kind, one_line};

/// How a container ended, apart from what its instance's policy makes of that.
#[derive(Debug, Clone, PartialEq)]
pub enum ExitOutcome {
    /// The work came to its end by its own decision. A cBot backtest has a result.
    Finished(Option<BacktestResult>),
    /// Something outside the container stopped it, which may have been cfleet.
    Stopped,
    Failed(Failure),
}

#[derive(Debug, Clone, PartialEq)]
pub struct BacktestResult {
    pub summary: Box<Summary>,
    /// Why it did not reach the end of its dates.
    pub ended_early: Option<String>,
}

/// Why a container failed.
#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    /// The explanation for the user, on one line.
    pub reason: String,
    pub kind: FailureKind,
}

/// The kinds of failure, which differ in whether another attempt follows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FailureKind {
    /// The work failed. A run may be restarted by its policy.
    Crash,
    /// The login was refused. A restart would only fail again, and might lock the account.
    Login,
    /// A second try of the backtest can work.
    Transient,
    /// A cBot exited with 0 and gave no sign why. It may have quit at its loss limit, so it must stay down.
    Unexplained,
}

impl ExitOutcome {
    /// Returns the outcome for a backtest whose node has lost its work folder, so that its exit code says nothing
    /// about it.
    pub fn of_lost_folder() -> Self {
        fail(FailureKind::Transient, "Its node lost the work folder, and any report with it")
    }
}

/// What there is to go by, besides the exit.
pub enum Evidence<'a> {
    /// A plain container has only its log.
    Plain { log: &'a str },
    /// A cBot's run has the log of the cTrader CLI.
    CbotRun { log: &'a str },
    /// A cBot's backtest also has a report. The error completes the sentence "The report …".
    CbotBacktest { log: &'a str, report: Result<Box<Summary>, String> },
}

impl<'a> Evidence<'a> {
    /// Returns the evidence for a container whose log and report cannot be read.
    pub fn unread(kind: Kind, is_cbot: bool) -> Self {
        match kind {
            _ if !is_cbot => Self::Plain { log: "" },
            Kind::Run => Self::CbotRun { log: "" },
            Kind::Backtest => Self::CbotBacktest { log: "", report: Err("cannot be read".into()) },
        }
    }
}

/// Decides how a container ended. A cBot's exit code alone does not say, so its log and report count too.
pub fn judge(exit: &Exit, evidence: Evidence) -> ExitOutcome {
    // The agent has seen all of the log, and the coordinator may have got only a part.
    let ending = |kind, log| OutputState::of(kind, log).ending().into_iter().chain(exit.ending).min();
    match evidence {
        Evidence::Plain { log } => by_cause(exit).unwrap_or_else(|| match exit.code {
            Some(0) => ExitOutcome::Finished(None),
            Some(127) if let Some(notice) = container_init_notice(log) => {
                fail(FailureKind::Crash, format!("The node {notice}"))
            }
            _ => fail(FailureKind::Crash, describe(exit)),
        }),
        Evidence::CbotRun { log } => judge_run(exit, ending(Kind::Run, log), log),
        Evidence::CbotBacktest { log, report } => {
            judge_backtest(exit, ending(Kind::Backtest, log), log, report)
        }
    }
}

/// Returns what the container init printed in place of a command that it could not run.
fn container_init_notice(log: &str) -> Option<&str> {
    log.trim_end()
        .strip_prefix("[cfleet: ")?
        .strip_suffix(']')
        .filter(|notice| notice.starts_with("cannot run"))
}

/// Returns the outcome that follows from the exit's cause alone. There is none if the process ended by itself.
fn by_cause(exit: &Exit) -> Option<ExitOutcome> {
    Some(match exit.cause {
        ExitCause::Own => return None,
        ExitCause::OutOfMemory => fail(
            FailureKind::Crash,
            "The container ran out of memory; raise its limit with `memoryMib` (--memory-mib)",
        ),
        ExitCause::Vanished => {
            fail(FailureKind::Crash, "The container was removed from its node by something other than cfleet")
        }
        ExitCause::Halted | ExitCause::Fenced | ExitCause::Interrupted | ExitCause::StoppedOnNode => {
            ExitOutcome::Stopped
        }
    })
}

fn judge_run(exit: &Exit, ending: Option<Ending>, log: &str) -> ExitOutcome {
    match (ending, by_cause(exit)) {
        (Some(Ending::StoppedItself), _) => ExitOutcome::Finished(None),
        (_, Some(outcome)) => outcome,
        (Some(Ending::Signalled), None) => ExitOutcome::Stopped,
        (None, None) if exit.code == Some(0) => {
            let reason = explain_exit(exit.code, log).unwrap_or_else(|| {
                "The cBot exited with code 0 and gave no reason. It may have quit at a limit of its own, so it is \
                 not started again"
                    .into()
            });
            fail(FailureKind::Unexplained, reason)
        }
        (None | Some(Ending::Crashed), None) => cli_failure(exit, log),
    }
}

fn judge_backtest(
    exit: &Exit,
    ending: Option<Ending>,
    log: &str,
    report: Result<Box<Summary>, String>,
) -> ExitOutcome {
    let outcome = by_cause(exit).or((ending == Some(Ending::Signalled)).then_some(ExitOutcome::Stopped));
    match (report, outcome) {
        _ if has_timed_out(log) => fail(
            FailureKind::Transient,
            "cTrader aborted the backtest by timeout, as it may while it loads data for the first time",
        ),
        // If the cTrader CLI hangs after its report, it has to be halted. The lifecycle knows whether that was the
        // reason for the halt, and otherwise discards the report.
        (Ok(summary), outcome) if outcome.is_none() || exit.cause == ExitCause::Halted => {
            ExitOutcome::Finished(Some(BacktestResult {
                summary,
                ended_early: explain_early_end(log).map(|cause| one_line(&cause)),
            }))
        }
        (_, Some(outcome)) => outcome,
        _ if is_expired_token(exit.code) => fail(FailureKind::Transient, "cTrader's login had expired"),
        _ if let Some(reason) = explain_missing_report(log) => fail(FailureKind::Crash, reason),
        (Err(problem), None) if exit.code == Some(0) => {
            fail(FailureKind::Crash, explain_exit(exit.code, log).unwrap_or(format!("The report {problem}")))
        }
        _ => cli_failure(exit, log),
    }
}

/// Returns the outcome for a cTrader CLI that has failed, with the known reason if there is one.
fn cli_failure(exit: &Exit, log: &str) -> ExitOutcome {
    let kind = if is_login_failure(exit.code) { FailureKind::Login } else { FailureKind::Crash };
    fail(kind, explain_exit(exit.code, log).unwrap_or_else(|| describe(exit)))
}

fn fail(kind: FailureKind, reason: impl AsRef<str>) -> ExitOutcome {
    ExitOutcome::Failed(Failure { reason: one_line(reason.as_ref()), kind })
}

fn describe(exit: &Exit) -> String {
    match exit.code {
        Some(code @ 129..=192) => format!("The container exited with code {code} (signal {})", code - 128),
        Some(code) => format!("The container exited with code {code}"),
        None => "The container ended without an exit code".to_owned(),
    }
}

#[test]
fn an_exit_code_of_zero_alone_does_not_complete_a_cbot() {
    let judged = |cause, log| match judge(&Exit::new(Some(0), cause), Evidence::CbotRun { log }) {
        ExitOutcome::Failed(failure) => format!("{:?}", failure.kind),
        other => format!("{other:?}"),
    };
    assert_eq!(judged(ExitCause::Own, "cBot stopped itself"), "Finished(None)");
    assert_eq!(judged(ExitCause::Fenced, "cBot stopped itself"), "Finished(None)");
    assert_eq!(judged(ExitCause::Own, "Info | CBot instance [a, b, c] stopped by user."), "Stopped");
    assert_eq!(judged(ExitCause::Interrupted, ""), "Stopped");
    assert_eq!(judged(ExitCause::Own, "Error | CBot instance [a, b, c] crashed with error \"x\""), "Crash");
    assert_eq!(judged(ExitCause::Own, "Info | The day's loss limit is reached"), "Unexplained");
}
