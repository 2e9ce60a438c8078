//! The few system calls that `std` lacks, for 64-bit Linux.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long, c_ulong};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

const SIGINT: c_int = 2;
const SIGQUIT: c_int = 3;
pub const SIGTERM: c_int = 15;
const SIGCHLD: c_int = 17;
const SIG_SETMASK: c_int = 2;
const WNOHANG: c_int = 1;
const CLOCK_BOOTTIME: c_int = 7;
const PR_SET_DUMPABLE: c_int = 4;

/// The C library's `sigset_t`.
#[repr(C)]
struct SignalSet([u64; 16]);

const ALL_SIGNALS: SignalSet = SignalSet([u64::MAX; 16]);
const NO_SIGNALS: SignalSet = SignalSet([0; 16]);

/// The C library's `timespec`.
#[repr(C)]
struct Timespec {
    seconds: c_long,
    nanos: c_long,
}

/// The C library's `siginfo_t`.
#[derive(Default)]
#[repr(C, align(8))]
struct SignalInfo {
    header: [c_int; 4],
    sender: c_int,
    rest: [c_int; 27],
}

unsafe extern "C" {
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    safe fn waitpid(pid: c_int, status: &mut c_int, options: c_int) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut Timespec) -> c_int;
    safe fn sigprocmask(how: c_int, set: &SignalSet, old: Option<&mut SignalSet>) -> c_int;
    safe fn sigtimedwait(set: &SignalSet, info: &mut SignalInfo, timeout: &Timespec) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
}

/// The id of a process that [`spawn`] has started.
#[derive(Clone, Copy)]
pub struct Pid(c_int);

/// A signal that this process has received.
#[derive(Clone, Copy)]
pub struct Signal {
    pub number: c_int,
    /// The id of the process that sent it, which is zero for a process outside the container.
    sender: c_int,
}

impl Signal {
    pub fn is_from_outside(self) -> bool {
        self.sender == 0
    }

    /// Whether this is one of the signals that commonly ask a process to stop.
    pub fn is_usual_stop(self) -> bool {
        [SIGTERM, SIGINT, SIGQUIT].contains(&self.number)
    }
}

/// Returns the time since the machine booted, including any time that it was suspended.
pub fn boot_clock() -> Duration {
    let mut time = Timespec { seconds: 0, nanos: 0 };
    match clock_gettime(CLOCK_BOOTTIME, &mut time) {
        0 => Duration::new(time.seconds as u64, time.nanos as u32),
        // Without a clock no lease can be trusted.
        _ => Duration::MAX,
    }
}

/// Keeps the container's other processes from attaching to this one and stopping it.
pub fn refuse_tracing() {
    // SAFETY: this option takes one integer and touches no memory.
    unsafe { prctl(PR_SET_DUMPABLE, 0 as c_ulong) };
}

/// Blocks all signals, so that from here on this process receives them only through [`next_signal`].
pub fn block_signals() {
    sigprocmask(SIG_SETMASK, &ALL_SIGNALS, None);
}

/// Starts a process that receives signals as usual, although this one has blocked them.
pub fn spawn(command: &mut Command) -> io::Result<Pid> {
    let unblock = || {
        sigprocmask(SIG_SETMASK, &NO_SIGNALS, None);
        Ok(())
    };
    // SAFETY: `sigprocmask` is async-signal-safe.
    let child = unsafe { command.pre_exec(unblock) }.spawn()?;
    Ok(Pid(child.id() as c_int))
}

/// Waits for a signal to pass on. Also returns early, with `None`, when a process has exited.
pub fn next_signal(timeout: Duration) -> Option<Signal> {
    let timeout = Timespec { seconds: timeout.as_secs() as c_long, nanos: timeout.subsec_nanos().into() };
    let mut info = SignalInfo::default();
    let number = sigtimedwait(&ALL_SIGNALS, &mut info, &timeout);
    (number > 0 && number != SIGCHLD).then_some(Signal { number, sender: info.sender })
}

pub fn signal(process: Pid, signal: c_int) {
    kill(process.0, signal);
}

/// Collects exited processes, orphans included. Returns the shell-style status once `child` is one.
pub fn reap(child: Pid) -> Option<u8> {
    let mut raw = 0;
    // The number of tries is bounded, so that a stream of exiting orphans cannot keep the init from its deadline.
    let mut exited = (0..64).map(|_| waitpid(-1, &mut raw, WNOHANG)).take_while(|pid| *pid > 0);
    exited.find(|pid| *pid == child.0)?;
    let status = ExitStatus::from_raw(raw);
    status.code().or(status.signal().map(|signal| 128 + signal)).map(|code| code as u8)
}
