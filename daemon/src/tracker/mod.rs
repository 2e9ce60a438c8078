//! Sees attempts through, from their start until their container is removed.
//!
//! Each attempt has a task of its own, so one hung node delays no other. A task keeps nothing that
//! matters: every step begins by reading the attempt, so any replica can carry on from any point.

mod collect;
mod dispatch;
mod ends;
mod home;
mod log;
mod step;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use cfleet_runtime::lock;
use cfleet_types::{AttemptId, Backoff, Fingerprint, InstanceId, NodeId};
use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;
use tracing::{Instrument, Span, field};

pub use self::home::FIRST_RELEASE_IS_RUNNING;
use self::step::{Next, Step};
use crate::agents::{self, Agents};
use crate::limits::{Collections, KeyedSemaphore, MemoryBudget};
use crate::settings::Settings;
use crate::store::{self, Store, TrackedAttempt};

const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(4));
/// An attempt counts as stuck once this many steps in a row have failed.
const STUCK_AFTER: u32 = 2;
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("calling its node: {0}")]
    Agent(#[from] agents::Error),
}

type Result<T> = std::result::Result<T, Error>;

/// What one attempt's task carries from step to step.
#[derive(Default)]
struct Task {
    /// Wakes the task when something about its attempt may have changed.
    wake: Notify,
    /// How many steps in a row have failed.
    failures: AtomicU32,
    /// When collecting what the container left was first tried.
    collecting_since: OnceLock<Instant>,
    /// How often that collection has failed.
    failed_collections: AtomicU32,
    /// Whether a legacy agent has been asked to stop and remove the container.
    has_sent_stop: AtomicBool,
    /// The attempt's instance, once the attempt has been read.
    instance: OnceLock<InstanceId>,
}

impl Task {
    /// Adds the instance to the span that the task runs in, the first time that it is known.
    fn record_instance(&self, instance: InstanceId) {
        if self.instance.set(instance).is_ok() {
            Span::current().record("instance", field::display(instance));
        }
    }
}

/// Runs an attempt's task in a span of its own, since it outlives the request or the loop that asked for it.
fn spawn_in_span(attempt: AttemptId, work: impl Future<Output = ()> + Send + 'static) {
    let span = tracing::error_span!(parent: None, "attempt", %attempt, instance = field::Empty);
    tokio::spawn(work.instrument(span));
}

/// The attempts that have a task on this replica.
pub struct TrackedAttempts {
    pub progressing: Vec<AttemptId>,
    /// The attempts whose steps keep failing.
    pub stuck: Vec<AttemptId>,
}

/// Runs the tasks of the attempts that this replica has placed or claimed.
pub struct Tracker {
    store: Store,
    agents: Arc<Agents>,
    settings: Arc<Settings>,
    tasks: Mutex<HashMap<AttemptId, Arc<Task>>>,
    /// The starts that are being sent, which a shutdown waits for.
    dispatches: TaskTracker,
    /// Keeps one file from being uploaded to one node twice at once.
    uploads: KeyedSemaphore<(NodeId, Fingerprint), 1>,
    collections: Collections,
    memory: MemoryBudget,
}

impl Tracker {
    pub fn new(
        store: Store,
        agents: Arc<Agents>,
        settings: Arc<Settings>,
        memory: MemoryBudget,
    ) -> Arc<Self> {
        Arc::new(Self {
            memory,
            store,
            agents,
            settings,
            tasks: Mutex::default(),
            dispatches: TaskTracker::new(),
            uploads: KeyedSemaphore::default(),
            collections: Collections::default(),
        })
    }

    /// Places the queued work that fits, and returns how many attempts that made. It first waits for earlier starts,
    /// so that placing never runs far ahead of them.
    pub async fn place(self: &Arc<Self>) -> store::Result<usize> {
        self.store.catch_up_with_starts().await;
        let placed = self.store.place(self.settings.user_limits).await?;
        for attempt in &placed {
            self.start(*attempt);
        }
        Ok(placed.len())
    }

    /// Starts the task of a newly placed attempt, which begins by sending the start.
    fn start(self: &Arc<Self>, id: AttemptId) {
        let Some(task) = self.register(id) else { return };
        let tracker = self.clone();
        spawn_in_span(id, async move {
            // The two futures are boxed separately, so that each takes memory only while it runs.
            match tracker.dispatches.track_future(Box::pin(tracker.dispatch(id, &task))).await {
                Ok(Next::Done) if tracker.unregister(id, &task.wake) => return,
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!("the start is in doubt, and will be looked up: {error}")
                }
            }
            Box::pin(tracker.track(id, &task)).await;
        });
    }

    /// Makes the attempt's task take a step as soon as possible, and starts a task if there is none.
    pub fn check(self: &Arc<Self>, id: AttemptId) {
        let Some(task) = self.register(id) else { return };
        let tracker = self.clone();
        spawn_in_span(id, async move { tracker.track(id, &task).await });
    }

    /// Returns the attempts that have a task, divided by whether they are making progress.
    pub fn tracked(&self) -> TrackedAttempts {
        let tasks = lock(&self.tasks);
        let (progressing, stuck) =
            tasks.keys().partition(|id| tasks[id].failures.load(Relaxed) < STUCK_AFTER);
        TrackedAttempts { progressing, stuck }
    }

    /// Lets starts in flight finish, and leaves all attempts for other replicas to claim at once.
    pub async fn hand_over(&self) {
        self.dispatches.close();
        timeout(HAND_OVER_TIMEOUT, self.dispatches.wait()).await.ok();
        timeout(HAND_OVER_TIMEOUT, self.store.extend_claims(&self.tracked().progressing, Duration::ZERO))
            .await
            .ok();
    }

    /// Returns whether a heartbeat will report the container's exit, so that it need not be polled.
    fn heartbeat_reports_exit(&self, attempt: &TrackedAttempt) -> bool {
        attempt.reports_exits && self.settings.discovery.enabled
    }

    /// Registers a new task for the attempt. If it has a task already, that one is woken and `None` is returned.
    fn register(&self, id: AttemptId) -> Option<Arc<Task>> {
        match lock(&self.tasks).entry(id) {
            Entry::Vacant(place) => Some(place.insert(Arc::default()).clone()),
            Entry::Occupied(task) => {
                task.get().wake.notify_one();
                None
            }
        }
    }

    /// Removes the attempt's task, and returns true. It returns false if the task has been woken since its last step,
    /// and so must take another.
    fn unregister(&self, id: AttemptId, wake: &Notify) -> bool {
        let mut tasks = lock(&self.tasks);
        let was_woken = wake.notified().now_or_never().is_some();
        if was_woken {
            return false;
        }
        tasks.remove(&id).is_some()
    }

    /// Takes steps until nothing is left to do, and backs off after failures.
    async fn track(&self, id: AttemptId, task: &Task) {
        loop {
            let failures = task.failures.load(Relaxed);
            let next = match self.store.attempt(id).await {
                Ok(Some((attempt, endpoint))) => {
                    task.record_instance(attempt.instance_id);
                    let step = Step { tracker: self, agent: self.agents.at(endpoint), attempt, task };
                    match step.take().await {
                        Err(Error::Agent(error)) if failures + 1 >= STUCK_AFTER => {
                            step.report_failure(&error).await.and(Err(error.into()))
                        }
                        next => next,
                    }
                }
                Ok(None) => Ok(Next::Done),
                Err(error) => Err(error.into()),
            };
            let pause = match &next {
                Ok(Next::Done) if self.unregister(id, &task.wake) => return,
                Ok(Next::Done | Next::Again) => Duration::ZERO,
                Ok(Next::After(pause)) => *pause,
                Err(error) => {
                    if failures == 0 {
                        tracing::warn!("the attempt will be looked at again: {error}");
                    }
                    RETRY_BACKOFF.pause(failures)
                }
            };
            task.failures.store(if next.is_ok() { 0 } else { failures + 1 }, Relaxed);
            if !pause.is_zero() {
                timeout(pause, task.wake.notified()).await.ok();
            }
        }
    }
}
