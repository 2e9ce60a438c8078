//! What the exit of a container means, by its cause, its log and its report.

use cfleet_ctrader_cli::{
    Ending, Reading, Summary, explain_early_end, explain_exit, explain_missing_report, has_timed_out,
    is_expired_token, is_login_failure,
};
use cfleet_protocol::{Exit, ExitCause};
use cfleet_types::{Kind, one_line};

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// The work came to its end by its own decision. A cBot backtest has a result.
    Finished(Option<BacktestResult>),
    /// Something outside the container stopped it, which may have been cfleet.
    Stopped,
    Failed(Failure),
}

#[derive(Debug, Clone, PartialEq)]
pub struct BacktestResult {
    pub summary: Summary,
    /// Why it did not reach the end of its dates.
    pub ended_early: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    pub reason: String,
    pub kind: FailureKind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FailureKind {
    Crash,
    /// A restart would only fail again, and might lock the account.
    Login,
    /// A second try of the backtest can work.
    Transient,
    /// A cBot exited with 0 and gave no sign why. It may have quit at its loss limit, so it must stay down.
    Unexplained,
}

impl Verdict {
    /// The backtest's node has lost its work folder, so its exit code says nothing about it.
    pub fn of_lost_folder() -> Self {
        fail(FailureKind::Transient, "Its node lost the work folder, and any report with it")
    }
}

/// What there is to go by, besides the exit.
pub enum Evidence<'a> {
    Plain {
        log: &'a str,
    },
    CbotRun {
        log: &'a str,
    },
    /// The error completes the sentence "The report …".
    CbotBacktest {
        log: &'a str,
        report: Result<Summary, String>,
    },
}

impl<'a> Evidence<'a> {
    /// For a container whose log and report cannot be read.
    pub fn unread(kind: Kind, is_cbot: bool) -> Self {
        match (is_cbot, kind) {
            (false, _) => Self::Plain { log: "" },
            (true, Kind::Run) => Self::CbotRun { log: "" },
            (true, Kind::Backtest) => Self::CbotBacktest { log: "", report: Err("cannot be read".into()) },
        }
    }
}

pub fn judge(exit: &Exit, evidence: Evidence) -> Verdict {
    // The agent has seen all of the log, and the coordinator may have got only a part.
    let ending = |kind, log| Reading::of(kind, log).ending().into_iter().chain(exit.ending).min();
    match evidence {
        Evidence::Plain { log } => by_cause(exit).unwrap_or_else(|| match exit.code {
            Some(0) => Verdict::Finished(None),
            Some(127) if let Some(notice) = guards_notice(log) => {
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

/// What the guard prints in place of a command that it cannot run.
fn guards_notice(log: &str) -> Option<&str> {
    log.trim_end()
        .strip_prefix("[cfleet: ")?
        .strip_suffix(']')
        .filter(|notice| notice.starts_with("cannot run"))
}

/// The verdict, unless the process ended by itself.
fn by_cause(exit: &Exit) -> Option<Verdict> {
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
            Verdict::Stopped
        }
    })
}

fn judge_run(exit: &Exit, ending: Option<Ending>, log: &str) -> Verdict {
    match (ending, by_cause(exit)) {
        (Some(Ending::StoppedItself), _) => Verdict::Finished(None),
        (_, Some(verdict)) => verdict,
        (Some(Ending::Signalled), None) => Verdict::Stopped,
        (None, None) if exit.code == Some(0) => {
            let reason = explain_exit(exit.code, log).unwrap_or_else(|| {
                "The cBot exited with code 0 and gave no reason. It may have quit at a limit of its own, so it is \
                 not started again"
                    .into()
            });
            fail(FailureKind::Unexplained, reason)
        }
        (None | Some(Ending::Crashed), None) => console_failure(exit, log),
    }
}

fn judge_backtest(
    exit: &Exit,
    ending: Option<Ending>,
    log: &str,
    report: Result<Summary, String>,
) -> Verdict {
    let verdict = by_cause(exit).or((ending == Some(Ending::Signalled)).then_some(Verdict::Stopped));
    match (report, verdict) {
        _ if has_timed_out(log) => fail(
            FailureKind::Transient,
            "cTrader aborted the backtest by timeout, as it may while it loads data for the first time",
        ),
        // A console that hangs after its report has to be stopped. The lifecycle knows whether that is why it was.
        (Ok(summary), verdict) if verdict.is_none() || exit.cause == ExitCause::Halted => {
            Verdict::Finished(Some(BacktestResult {
                summary,
                ended_early: explain_early_end(log).map(|cause| one_line(&cause)),
            }))
        }
        (_, Some(verdict)) => verdict,
        _ if is_expired_token(exit.code) => fail(FailureKind::Transient, "cTrader's login had expired"),
        _ if let Some(reason) = explain_missing_report(log) => fail(FailureKind::Crash, reason),
        (Err(flaw), None) if exit.code == Some(0) => {
            fail(FailureKind::Crash, explain_exit(exit.code, log).unwrap_or(format!("The report {flaw}")))
        }
        _ => console_failure(exit, log),
    }
}

fn console_failure(exit: &Exit, log: &str) -> Verdict {
    let kind = if is_login_failure(exit.code) { FailureKind::Login } else { FailureKind::Crash };
    fail(kind, explain_exit(exit.code, log).unwrap_or_else(|| describe(exit)))
}

fn fail(kind: FailureKind, reason: impl AsRef<str>) -> Verdict {
    Verdict::Failed(Failure { reason: one_line(reason.as_ref()), kind })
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
        Verdict::Failed(failure) => format!("{:?}", failure.kind),
        other => format!("{other:?}"),
    };
    assert_eq!(judged(ExitCause::Own, "cBot stopped itself"), "Finished(None)");
    assert_eq!(judged(ExitCause::Fenced, "cBot stopped itself"), "Finished(None)");
    assert_eq!(judged(ExitCause::Own, "Info | CBot instance [a, b, c] stopped by user."), "Stopped");
    assert_eq!(judged(ExitCause::Interrupted, ""), "Stopped");
    assert_eq!(judged(ExitCause::Own, "Error | CBot instance [a, b, c] crashed with error \"x\""), "Crash");
    assert_eq!(judged(ExitCause::Own, "Info | The day's loss limit is reached"), "Unexplained");
}
