//! Whether a container that has exited did its work.

use cfleet_ctrader::{Summary, explain_abort, explain_exit, is_login_failure};
use cfleet_protocol::{Exit, ExitCause};
use cfleet_service::replies::one_line;

/// A cBot backtest's success comes with its summary.
pub type Verdict = Result<Option<Summary>, Failure>;

#[derive(Debug, Clone)]
pub struct Failure {
    pub reason: String,
    /// A restart would only fail again, and might lock the account.
    pub is_permanent: bool,
}

/// What there is to go by, besides the exit.
pub enum Evidence<'a> {
    Plain,
    CbotRun {
        log: &'a str,
    },
    /// The error completes the sentence "The report …".
    CbotBacktest {
        log: &'a str,
        report: Result<Summary, String>,
    },
}

pub fn judge(exit: &Exit, evidence: Evidence) -> Verdict {
    let fail = |reason: &str| Err(Failure { reason: one_line(reason), is_permanent: false });
    match exit.cause {
        ExitCause::OutOfMemory => {
            return fail("The container ran out of memory; raise its limit with `memoryMib` (--memory-mib)");
        }
        ExitCause::Vanished => {
            return fail("The container was removed from its node by something other than cfleet");
        }
        ExitCause::Own | ExitCause::Halted | ExitCause::Fenced => {}
    }
    let (log, report) = match evidence {
        Evidence::Plain if exit.code == Some(0) => return Ok(None),
        Evidence::Plain => return fail(&describe(exit)),
        Evidence::CbotRun { log } => (log, None),
        Evidence::CbotBacktest { log, report } => (log, Some(report)),
    };
    match (exit.code, report.as_ref().and(explain_abort(log)), report) {
        (_, Some(abort), _) => fail(abort),
        (Some(0), _, None) => Ok(None),
        // A console that hangs after its report has to be killed.
        (code, _, Some(Ok(summary))) if code == Some(0) || exit.cause == ExitCause::Halted => {
            Ok(Some(summary))
        }
        (Some(0), _, Some(Err(flaw))) => {
            fail(&explain_exit(exit.code, log).unwrap_or(format!("The report {flaw}")))
        }
        (code, _, _) => Err(Failure {
            reason: one_line(&explain_exit(code, log).unwrap_or_else(|| describe(exit))),
            is_permanent: is_login_failure(code),
        }),
    }
}

fn describe(exit: &Exit) -> String {
    match exit.code {
        Some(code @ 129..=192) => format!("The container exited with code {code} (signal {})", code - 128),
        Some(code) => format!("The container exited with code {code}"),
        None => "The container ended without an exit code".to_owned(),
    }
}
