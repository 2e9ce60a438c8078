//! One attempt on this node, from its start request until a coordinator has collected it.
//!
//! One task drives each attempt: [`launch`] gets the container started, and [`supervise`] watches it
//! to its end. Everyone else only asks for a halt and reads the progress.

mod activity;
mod cause;
mod launch;
mod record;
mod report;
mod supervise;
pub mod tombstone;

use std::sync::{Arc, Mutex};

use cfleet_container_init::Deadlines;
use cfleet_protocol::{Exit, ExitCause, Progress, Start, container_name};
use cfleet_runtime::lock;
use cfleet_types::AttemptId;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

pub use self::record::Record;
use crate::layout::AttemptFolder;
use crate::lease;
use crate::log::{CtraderOutput, Spool};
use crate::machine::Machine;

/// The state of one attempt, which its task shares with the routes and loops.
pub struct Attempt {
    pub id: AttemptId,
    /// The container's name.
    pub name: String,
    pub folder: AttemptFolder,
    pub spool: Arc<Spool>,
    /// How the output is read and masked. It is present if the container runs the cTrader CLI.
    ctrader: Option<CtraderOutput>,
    pub machine: Arc<Machine>,
    record: Mutex<Record>,
    /// Why the latest inspection did not find the container running or dead.
    unconfirmed_reason: Mutex<Option<String>>,
    progress: watch::Sender<Progress>,
    /// This is cancelled when someone asks for the attempt to stop.
    halt: CancellationToken,
    /// This is notified at each renewal of the lease.
    lease_granted: Notify,
    /// This is notified when Docker's list of containers disagrees with the progress.
    pub recheck: Notify,
}

impl Attempt {
    /// Creates the state, but starts nothing. `progress` is `Unknown` for a resumed attempt, until Docker has said what
    /// became of it.
    pub fn new(machine: Arc<Machine>, id: AttemptId, record: Record, progress: Progress) -> Arc<Self> {
        let folder = machine.layout.attempt(id);
        let ctrader = record
            .console
            .as_ref()
            .map(|options| CtraderOutput::new(record.kind, options, record.has_lost_secrets));
        Arc::new(Self {
            id,
            name: container_name(record.kind, id),
            spool: Arc::new(Spool::open(folder.log())),
            ctrader,
            folder,
            machine,
            record: Mutex::new(record),
            unconfirmed_reason: Mutex::default(),
            progress: watch::Sender::new(progress),
            halt: CancellationToken::new(),
            lease_granted: Notify::new(),
            recheck: Notify::new(),
        })
    }

    /// Drives the attempt to its end. Without `start`, it resumes one that was launched earlier.
    pub async fn drive(&self, start: Option<Start>) {
        let launched = match start {
            Some(start) => launch::launch(self, start).await,
            None => Ok(None),
        };
        let end = match launched {
            Ok(failure) => supervise::until_over(self, failure).await,
            Err(refusal) => Progress::Refused(refusal),
        };
        if let Progress::Refused(refusal) = &end {
            tracing::warn!(container = self.name, "not started: {}", refusal.reason);
        }
        self.spool.complete(None);
        self.progress.send_replace(end);
        self.machine.wake_heartbeat.notify_one();
    }

    pub fn record(&self) -> Record {
        lock(&self.record).clone()
    }

    /// Whether the container's work folder has gone with the agent's data folder.
    fn has_lost_folder(&self) -> bool {
        lock(&self.record).has_lost_folder || !self.folder.work().exists()
    }

    pub fn container_id(&self) -> Option<String> {
        lock(&self.record).container_id.clone()
    }

    fn set_container_id(&self, id: String) {
        lock(&self.record).container_id = Some(id);
    }

    pub fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    /// Returns the progress that a coordinator is given. It differs from [`Self::progress`] if a person has stopped the
    /// run for good, which is possible even after its container has died.
    pub fn reported_progress(&self) -> Progress {
        match self.progress() {
            Progress::Exited(exit) if self.folder.stop_mark().exists() => {
                Progress::Exited(Exit { cause: ExitCause::StoppedOnNode, ..exit })
            }
            Progress::Refused(_) if self.folder.stop_mark().exists() => {
                Progress::Exited(Exit::new(None, ExitCause::StoppedOnNode))
            }
            other => other,
        }
    }

    /// Says why the container may not be as the progress has it, or returns `None` if the agent is sure.
    pub fn unconfirmed(&self) -> Option<String> {
        if self.progress().is_over() {
            return None;
        }
        self.machine.visibility_problem().or_else(|| lock(&self.unconfirmed_reason).clone())
    }

    /// Sends an early heartbeat if the attempt has become unconfirmed, or confirmed again.
    fn set_unconfirmed(&self, reason: Option<String>) {
        let is_unconfirmed = reason.is_some();
        let was_unconfirmed = std::mem::replace(&mut *lock(&self.unconfirmed_reason), reason).is_some();
        if is_unconfirmed != was_unconfirmed {
            self.machine.wake_heartbeat.notify_one();
        }
    }

    /// Waits until the progress satisfies `reached`, and returns it.
    pub async fn wait_for_progress(&self, reached: impl FnMut(&Progress) -> bool) -> Progress {
        self.progress.subscribe().wait_for(reached).await.ok();
        self.progress()
    }

    /// Calls off the start, or stops the container. Its log and reports stay.
    pub fn halt(&self) {
        self.halt.cancel();
    }

    /// Extends the container's lease to these deadlines.
    pub fn grant(&self, deadlines: Deadlines) {
        match lease::renew(&self.folder, deadlines) {
            Ok(()) => self.lease_granted.notify_waiters(),
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                tracing::warn!(
                    container = self.name,
                    "cannot renew the lease, so the container will stop: {error}"
                );
            }
            // The attempt has not reached its launch yet, or this agent adopted it without its files.
            Err(error) => tracing::debug!(container = self.name, %error, "cannot renew the lease"),
        }
    }

    /// Publishes which step of the launch is under way.
    fn set_preparing(&self, note: String) {
        self.progress.send_replace(Progress::Preparing { note });
    }
}
