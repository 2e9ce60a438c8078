//! Why a container ended. Its exit code alone cannot say, since a bot that is told to stop may exit with 0.

use cfleet_container_init::EndReason;
use cfleet_protocol::{Exit, ExitCause};

/// The exit codes that Docker reports for a process that was killed, or that it lost track of.
const KILLED_CODES: [i32; 3] = [137, 143, 255];

/// What is known about the end of a container.
#[derive(Default)]
pub struct Evidence {
    /// What the container init has recorded, if anything.
    pub end_reason: Option<EndReason>,
    /// The exit code that Docker reports, which is absent if the container was removed.
    pub code: Option<i32>,
    pub is_out_of_memory: bool,
    /// Whether the agent had asked Docker to stop the container.
    pub was_halted: bool,
    /// Whether the machine is known to have booted since the start. Only a lease can show that.
    pub has_rebooted: bool,
    /// Whether it is a run whose work folder has gone. A backtest reports that loss when its report is asked for.
    pub is_run_without_files: bool,
}

/// Decides why a container ended. The container init's record counts for more than Docker's exit code.
pub fn exit(evidence: Evidence) -> Exit {
    let Evidence { end_reason, code, is_out_of_memory, was_halted, has_rebooted, is_run_without_files } =
        evidence;
    // Docker may not have been there to see the code, and it sees only that of the container init.
    let code = match end_reason {
        Some(EndReason::Exited(status)) => Some(status.into()),
        Some(EndReason::FencedCleanly | EndReason::SignalledCleanly) => Some(0),
        _ => code,
    };
    let is_out_of_memory = is_out_of_memory && code != Some(0);
    let cause = match end_reason {
        Some(EndReason::Fenced | EndReason::FencedCleanly) => ExitCause::Fenced,
        Some(EndReason::Exited(_)) if is_out_of_memory => ExitCause::OutOfMemory,
        Some(EndReason::Exited(_)) => ExitCause::Own,
        _ if was_halted => ExitCause::Halted,
        Some(EndReason::Signalled | EndReason::SignalledCleanly) => ExitCause::Interrupted,
        _ if is_out_of_memory => ExitCause::OutOfMemory,
        None if has_rebooted => ExitCause::Interrupted,
        // The failure is the node's. After an exit with 0, the bot may have quit at a limit, and must stay down.
        None if is_run_without_files && code != Some(0) => ExitCause::Interrupted,
        // A power cut can lose the init's last record, so `Started` alone does not prove that it was killed.
        _ if code.is_none_or(|code| KILLED_CODES.contains(&code)) => ExitCause::Interrupted,
        _ => ExitCause::Own,
    };
    Exit::new(code, cause)
}

#[test]
fn the_recorded_end_reason_overrides_the_exit_code() {
    use ExitCause::*;
    let cause = |end_reason, code| exit(Evidence { end_reason, code, ..Evidence::default() }).cause;
    let cause_after_halt =
        |end_reason, code| exit(Evidence { end_reason, code, was_halted: true, ..Evidence::default() }).cause;
    assert_eq!(cause(Some(EndReason::Signalled), Some(0)), Interrupted);
    assert_eq!(cause_after_halt(Some(EndReason::Signalled), Some(0)), Halted);
    assert_eq!(cause(Some(EndReason::Started), Some(255)), Interrupted);
    assert_eq!(cause(Some(EndReason::Started), Some(0)), Own);
    assert_eq!(cause_after_halt(Some(EndReason::Exited(0)), Some(255)), Own);
    assert_eq!(cause(Some(EndReason::Exited(137)), None), Own);
    assert_eq!(cause(None, None), Interrupted);
    let fenced =
        Evidence { end_reason: Some(EndReason::FencedCleanly), code: Some(143), ..Evidence::default() };
    assert_eq!(exit(fenced), Exit::new(Some(0), Fenced));
}
