//! Why a container ended. Its exit code alone cannot say, since a bot that is told to stop may exit with 0.

use cfleet_container_init::EndReason;
use cfleet_protocol::{Exit, ExitCause};

/// What Docker reports of a process that was killed, or that it lost track of.
const KILLED_CODES: [i32; 3] = [137, 143, 255];

#[derive(Default)]
pub struct Evidence {
    pub verdict: Option<EndReason>,
    /// It is absent if the container was removed.
    pub code: Option<i32>,
    pub is_out_of_memory: bool,
    pub was_halted: bool,
    pub has_rebooted: bool,
}

pub fn exit(evidence: Evidence) -> Exit {
    let Evidence { verdict, code, is_out_of_memory, was_halted, has_rebooted } = evidence;
    // The guard knows the code even when Docker was not there to see it.
    let code = if let Some(EndReason::Exited(status)) = verdict { Some(status.into()) } else { code };
    let is_out_of_memory = is_out_of_memory && code != Some(0);
    let cause = match verdict {
        Some(EndReason::Fenced) => ExitCause::Fenced,
        Some(EndReason::Exited(_)) if is_out_of_memory => ExitCause::OutOfMemory,
        Some(EndReason::Exited(_)) => ExitCause::Own,
        _ if was_halted => ExitCause::Halted,
        Some(EndReason::Signalled) => ExitCause::Interrupted,
        _ if is_out_of_memory => ExitCause::OutOfMemory,
        None if has_rebooted => ExitCause::Interrupted,
        // A power cut can lose the guard's last word, so `Started` alone does not prove that it was killed.
        _ if code.is_none_or(|code| KILLED_CODES.contains(&code)) => ExitCause::Interrupted,
        _ => ExitCause::Own,
    };
    Exit::new(code, cause)
}

#[test]
fn the_guards_word_goes_before_the_exit_code() {
    use ExitCause::*;
    let cause =
        |verdict, code, was_halted| exit(Evidence { verdict, code, was_halted, ..Evidence::default() }).cause;
    assert_eq!(cause(Some(EndReason::Signalled), Some(0), false), Interrupted);
    assert_eq!(cause(Some(EndReason::Signalled), Some(0), true), Halted);
    assert_eq!(cause(Some(EndReason::Started), Some(255), false), Interrupted);
    assert_eq!(cause(Some(EndReason::Started), Some(0), false), Own);
    assert_eq!(cause(Some(EndReason::Exited(0)), Some(255), true), Own);
    assert_eq!(cause(Some(EndReason::Exited(137)), None, false), Own);
    assert_eq!(cause(None, None, false), Interrupted);
}
