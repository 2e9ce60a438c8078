//! The first process of a failover container.
//!
//! It runs the image's own command, forwards signals to it and exits with its status. When the
//! lease runs out it sends SIGTERM, and at the final deadline it exits. The kernel then kills
//! every other process in the container, so the fence needs neither the agent nor Docker.

mod sys;

use std::fs::File;
use std::io::{self, Write};
use std::process::{Command, ExitCode};
use std::time::Duration;

use cfleet_guard::{Deadlines, LEASE_PATH, VERDICT_PATH, boot_id};

/// Sleeps do not count a suspend, so they are kept short.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);
const KILLED: u8 = 128 + 9;
const CANNOT_RUN: u8 = 127;

fn main() -> ExitCode {
    ExitCode::from(guard().unwrap_or_else(|error| {
        writeln!(io::stderr(), "[cfleet: cannot run the container's command: {error}]").ok();
        CANNOT_RUN
    }))
}

fn guard() -> io::Result<u8> {
    sys::refuse_tracing();
    let boot_id = boot_id()?;
    let read_lease = || Deadlines::decode(&std::fs::read_to_string(LEASE_PATH).ok()?, &boot_id);
    let verdict = File::options().write(true).open(VERDICT_PATH)?;
    // Setting the length needs no free space, and cannot block as writing to stderr could.
    let record_fencing = || verdict.set_len(1).ok();

    let Some(mut lease) = read_lease().or_else(read_lease).filter(|lease| sys::boot_clock() < lease.term)
    else {
        record_fencing();
        return Ok(KILLED);
    };
    let mut words = std::env::args_os().skip(1);
    let program = words.next().ok_or_else(|| io::Error::other("the image has no command"))?;
    let child = sys::spawn_with_signals_held(Command::new(program).args(words))?;

    let mut fenced = false;
    loop {
        if let Some(status) = sys::reap(child) {
            return Ok(status);
        }
        // A renewal that arrives after SIGTERM comes too late: the bot is already shutting down.
        if !fenced {
            lease = read_lease().unwrap_or(lease);
        }
        let now = sys::boot_clock();
        if !fenced && now >= lease.term {
            fenced = true;
            sys::signal(child, sys::SIGTERM);
            record_fencing();
        }
        if now >= lease.kill {
            return Ok(KILLED);
        }
        let deadline = if fenced { lease.kill } else { lease.term };
        if let Some(signal) = sys::next_signal(deadline.saturating_sub(now).min(LONGEST_SLEEP)) {
            sys::signal(child, signal);
        }
    }
}
