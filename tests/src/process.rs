//! Child processes that end with their handle.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::{eventually, until};

/// Runs a script that must succeed, and returns what it prints.
pub async fn shell(script: &str) -> String {
    let output = tokio::process::Command::new("sh").args(["-ec", script]).output().await.unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// Returns the environment variables that have been set for a command.
pub fn variables_of(command: &Command) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    command.get_envs().filter_map(|(key, value)| Some((key, value?)))
}

/// A child process that is ended when this is dropped.
pub struct Process {
    /// The command that [`Self::restart`] runs. A test may change it between two starts.
    pub command: Command,
    child: Child,
    log: PathBuf,
    /// The signal that ends the process when this is dropped.
    last_signal: Signal,
}

impl Process {
    /// Starts the command. Both of its outputs are appended to `log`, whose end is printed if the test fails.
    pub fn spawn(mut command: Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self { command, child, log: log.to_owned(), last_signal: Signal::KILL }
    }

    /// Has a drop send this signal in place of SIGKILL. A server that has children of its own to end needs that.
    pub fn ended_by(mut self, signal: Signal) -> Self {
        self.last_signal = signal;
        self
    }

    /// Suspends the process with SIGSTOP. Its connections stay open, and it answers nothing.
    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
    }

    /// Lets a frozen process go on.
    pub fn unfreeze(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Sends SIGKILL, and waits for the process to exit.
    pub async fn kill(&mut self) {
        self.end(Signal::KILL).await;
    }

    /// Sends SIGTERM, and waits for the process to exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.end(Signal::TERM).await
    }

    /// Sends the signal, and waits for the process to exit.
    pub async fn end(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.exit().await
    }

    /// Waits for the process to exit.
    pub async fn exit(&mut self) -> ExitStatus {
        eventually("a process exits", async || self.child.try_wait().unwrap()).await
    }

    /// Starts the same command again. The process must have exited.
    pub fn restart(&mut self) {
        assert!(!self.is_alive());
        self.child = self.command.spawn().unwrap();
    }

    /// Starts another program with the same arguments and variables. The process must have exited.
    pub fn restart_as(&mut self, program: &Path) {
        assert!(!self.is_alive());
        let mut command = Command::new(program);
        command.args(self.command.get_args()).env_clear().envs(variables_of(&self.command));
        *self = Self::spawn(command, &self.log);
    }

    /// Returns whether the process has yet to exit. A frozen process counts as alive.
    pub fn is_alive(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Returns a line for a report if the process has panicked or is no longer running.
    pub fn crash_report(&mut self) -> Option<String> {
        let has_failed = !self.is_alive() || self.log().contains("panicked");
        has_failed.then(|| format!("{:?} died or panicked", self.command.get_program()))
    }

    /// Returns all that the process has printed, over all of its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until the process has printed `text`.
    pub async fn until_logged(&self, text: &str) {
        until(&format!("{} has {text:?}", self.log.display()), async || self.log().contains(text)).await;
    }

    /// Returns the process id of the latest start.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal, unless the process has exited.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_alive() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(self.last_signal);
        self.signal(Signal::CONT);
        self.child.wait().ok();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {}\n{}", self.log.display(), lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}
