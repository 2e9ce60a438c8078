//! The container init, which is the first process of a container.
//!
//! It runs the image's own command once, forwards signals to it and exits with its status. It records whether the
//! command ended by itself. That record can be lost with the agent's data folder, so the init never exits with 0 after
//! a request to stop.
//!
//! If the container has a lease and that runs out, the init sends SIGTERM, and at the final deadline it exits. The
//! kernel then kills every other process in the container, so the fence needs neither the agent nor Docker.

mod sys;

use std::fs::File;
use std::io::{self, Write};
use std::process::{Command, ExitCode};
use std::time::Duration;

use cfleet_container_init::{
    EndReason, LEASE_PATH, Lease, OWN_STOP_SIGNAL_VARIABLE, SELF_TEST_FLAG, VERDICT_PATH,
};

/// Sleeps do not count a suspend, so they are kept short while there is a lease.
const LONGEST_LEASED_SLEEP: Duration = Duration::from_millis(250);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
/// A command that goes on for longer after a request to stop has ignored that request.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(300);
// These are the exit statuses that a shell gives for SIGKILL, SIGTERM and a command that it cannot find.
const KILLED: u8 = 128 + 9;
const TERMINATED: u8 = 128 + 15;
const CANNOT_RUN: u8 = 127;

fn main() -> ExitCode {
    let is_self_test = std::env::args_os().nth(1).is_some_and(|argument| argument == SELF_TEST_FLAG);
    ExitCode::from(if is_self_test { self_test() } else { run() }.unwrap_or_else(cannot_run))
}

/// Acts as the command of the container that `cfleet-agent doctor` runs. It prints the file that its first argument
/// names, and copies that to each of the others.
fn self_test() -> io::Result<u8> {
    let mut paths = std::env::args_os().skip(2);
    let content = std::fs::read(paths.next().unwrap_or_default())?;
    paths.try_for_each(|path| std::fs::write(path, &content))?;
    io::stdout().write_all(&content)?;
    Ok(0)
}

/// Prints why the command cannot run, and returns the exit status for that.
fn cannot_run(error: io::Error) -> u8 {
    writeln!(io::stderr(), "[cfleet: cannot run the container's command: {error}]").ok();
    CANNOT_RUN
}

/// Runs the command, unless it has run before or its lease has expired. Returns the status to exit with.
fn run() -> io::Result<u8> {
    sys::refuse_tracing();
    sys::block_signals();
    let file = File::options().write(true).open(VERDICT_PATH)?;
    let record = |reason: EndReason| drop(file.set_len(reason.length()));
    // After `docker start` or `docker restart`, another attempt may have taken this one's place.
    match EndReason::from_length(file.metadata()?.len()) {
        None => {}
        Some(EndReason::Exited(status)) => return Ok(status),
        Some(_) => return Ok(KILLED),
    }
    // The first read may have caught a renewal half-way.
    let lease = read_lease().or_else(read_lease);
    let may_start = lease.as_ref().is_some_and(|lease| lease.allows_start_at(sys::boot_clock()));
    if std::fs::exists(LEASE_PATH)? && !may_start {
        record(EndReason::Fenced);
        return Ok(KILLED);
    }
    record(EndReason::Started);
    let outcome = match start_command() {
        Ok(child) => supervise(child, lease, record),
        Err(error) => Outcome::ByItself(cannot_run(error)),
    };
    Ok(match outcome {
        Outcome::OnRequest { status: 0, is_fenced } => {
            record(if is_fenced { EndReason::FencedCleanly } else { EndReason::SignalledCleanly });
            TERMINATED
        }
        Outcome::OnRequest { status, .. } => status,
        Outcome::ByItself(status) => {
            record(EndReason::Exited(status));
            status
        }
    })
}

fn read_lease() -> Option<Lease> {
    Lease::decode(&std::fs::read_to_string(LEASE_PATH).ok()?)
}

fn start_command() -> io::Result<sys::Pid> {
    let mut words = std::env::args_os().skip(1);
    let program = words.next().ok_or_else(|| io::Error::other("the image has no command"))?;
    let started = sys::spawn(Command::new(&program).args(words));
    started.map_err(|error| io::Error::other(format!("{}: {error}", program.display())))
}

/// How the command ended, with its status.
enum Outcome {
    ByItself(u8),
    OnRequest { status: u8, is_fenced: bool },
}

/// Forwards signals to the command and enforces the lease, until the command ends or the last deadline passes.
fn supervise(child: sys::Pid, lease: Option<Lease>, record: impl Fn(EndReason)) -> Outcome {
    let has_own_stop_signal = std::env::var_os(OWN_STOP_SIGNAL_VARIABLE).is_some();
    let is_stop =
        |signal: sys::Signal| signal.is_from_outside() && (signal.is_usual_stop() || has_own_stop_signal);
    let mut deadlines = lease.map(|lease| lease.deadlines);
    let mut is_fenced = false;
    let mut signalled_at = None;
    let mut sleep = Duration::ZERO;
    loop {
        let status = sys::reap(child);
        // A machine that shuts down signals every process, so the command can be dead before the init has looked.
        let signal = sys::next_signal(if status.is_some() { Duration::ZERO } else { sleep });
        let now = sys::boot_clock();
        if signal.is_some_and(is_stop) && !is_fenced {
            signalled_at = Some(now);
            record(EndReason::Signalled);
        }
        if let Some(status) = status {
            let was_asked =
                is_fenced || signalled_at.is_some_and(|at| now.saturating_sub(at) < LONGEST_SHUTDOWN);
            return if was_asked {
                Outcome::OnRequest { status, is_fenced }
            } else {
                Outcome::ByItself(status)
            };
        }
        if let Some(signal) = signal {
            sys::signal(child, signal.number);
        }
        let Some(deadlines) = &mut deadlines else {
            sleep = LONGEST_SLEEP;
            continue;
        };
        // A renewal that arrives after SIGTERM comes too late: the bot is already shutting down.
        if !is_fenced {
            *deadlines = read_lease().map_or(*deadlines, |lease| lease.deadlines);
        }
        if !is_fenced && now >= deadlines.term {
            is_fenced = true;
            sys::signal(child, sys::SIGTERM);
            record(EndReason::Fenced);
        }
        if now >= deadlines.kill {
            return Outcome::OnRequest { status: KILLED, is_fenced };
        }
        let next = if is_fenced { deadlines.kill } else { deadlines.term };
        sleep = next.saturating_sub(now).min(LONGEST_LEASED_SLEEP);
    }
}
