//! One attempt on this node, from its start request until a coordinator has collected it.
//!
//! One task drives each attempt: [`launch`] gets the container started, and [`supervise`] watches it
//! to its end. Everyone else only asks for a halt and reads the progress.

mod cause;
mod launch;
mod pulse;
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
use crate::fence;
use crate::layout::AttemptFolder;
use crate::log::{Console, Spool};
use crate::machine::Machine;

pub struct Attempt {
    pub id: AttemptId,
    /// The container's name.
    pub name: String,
    pub folder: AttemptFolder,
    pub spool: Arc<Spool>,
    console: Option<Console>,
    pub machine: Arc<Machine>,
    record: Mutex<Record>,
    /// Why the latest look at the container did not find it running or dead.
    doubt: Mutex<Option<String>>,
    progress: watch::Sender<Progress>,
    halt: CancellationToken,
    lease_granted: Notify,
    /// Rung when a listing disagrees with the progress.
    pub recheck: Notify,
}

impl Attempt {
    /// `progress` is `Unknown` for a resumed attempt, until Docker has said what became of it.
    pub fn new(machine: Arc<Machine>, id: AttemptId, record: Record, progress: Progress) -> Arc<Self> {
        let folder = machine.layout.attempt(id);
        Arc::new(Self {
            id,
            name: container_name(record.kind, id),
            spool: Arc::new(Spool::open(folder.log())),
            console: record
                .console
                .as_ref()
                .map(|options| Console::new(record.kind, options, record.has_lost_secrets)),
            folder,
            machine,
            record: Mutex::new(record),
            doubt: Mutex::default(),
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
        self.machine.news.notify_one();
    }

    pub fn record(&self) -> Record {
        lock(&self.record).clone()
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

    /// The progress for a coordinator. A person may stop a run for good even after its container has died.
    pub fn report(&self) -> Progress {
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

    /// Why the container may not be as the progress has it.
    pub fn unconfirmed(&self) -> Option<String> {
        if self.progress().is_over() {
            return None;
        }
        self.machine.blindness().or_else(|| lock(&self.doubt).clone())
    }

    fn set_doubt(&self, doubt: Option<String>) {
        let is_in_doubt = doubt.is_some();
        if std::mem::replace(&mut *lock(&self.doubt), doubt).is_some() != is_in_doubt {
            self.machine.news.notify_one();
        }
    }

    pub async fn progress_once(&self, reached: impl FnMut(&Progress) -> bool) -> Progress {
        self.progress.subscribe().wait_for(reached).await.map(drop).ok();
        self.progress()
    }

    /// Calls off the start, or stops the container. Its log and reports stay.
    pub fn halt(&self) {
        self.halt.cancel();
    }

    pub fn grant(&self, deadlines: Deadlines) {
        match fence::renew(&self.folder, deadlines) {
            Ok(()) => self.lease_granted.notify_waiters(),
            // The attempt has not reached its launch yet, or this agent adopted it without its files.
            Err(error) => tracing::debug!(container = self.name, %error, "cannot renew the lease"),
        }
    }

    fn preparing(&self, note: String) {
        self.progress.send_replace(Progress::Preparing { note });
    }
}
