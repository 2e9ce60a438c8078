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
use crate::store::{self, Store, Tracked};

const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(4));
/// So many failed steps in a row are more than a hiccup.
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
    news: Notify,
    /// How many steps in a row have failed.
    failures: AtomicU32,
    /// When collecting what the container left was first tried, and how often that has failed.
    collecting_since: OnceLock<Instant>,
    failed_collections: AtomicU32,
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

pub struct Tracker {
    store: Store,
    agents: Arc<Agents>,
    settings: Arc<Settings>,
    tasks: Mutex<HashMap<AttemptId, Arc<Task>>>,
    dispatches: TaskTracker,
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

    /// Places what fits, and returns how much that was. It never runs far ahead of the starts.
    pub async fn place(self: &Arc<Self>) -> store::Result<usize> {
        self.store.catch_up_with_starts().await;
        let placed = self.store.place(self.settings.user_limits).await?;
        placed.iter().for_each(|attempt| self.start(*attempt));
        Ok(placed.len())
    }

    fn start(self: &Arc<Self>, id: AttemptId) {
        let Some(task) = self.register(id) else { return };
        let tracker = self.clone();
        spawn_in_span(id, async move {
            // Boxed apart, each takes memory only while it runs.
            match tracker.dispatches.track_future(Box::pin(tracker.dispatch(id, &task))).await {
                Ok(Next::Done) if tracker.unregister(id, &task.news) => return,
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!("the start is in doubt, and will be looked up: {error}")
                }
            }
            Box::pin(tracker.track(id, &task)).await;
        });
    }

    /// Has the attempt looked at as soon as possible.
    pub fn check(self: &Arc<Self>, id: AttemptId) {
        let Some(task) = self.register(id) else { return };
        let tracker = self.clone();
        spawn_in_span(id, async move { tracker.track(id, &task).await });
    }

    /// The attempts that are making progress, and those whose steps keep failing.
    pub fn tracked(&self) -> (Vec<AttemptId>, Vec<AttemptId>) {
        let tasks = lock(&self.tasks);
        tasks.keys().partition(|id| tasks[id].failures.load(Relaxed) < STUCK_AFTER)
    }

    /// Lets starts in flight finish, and leaves all attempts for other replicas to claim at once.
    pub async fn hand_over(&self) {
        self.dispatches.close();
        timeout(HAND_OVER_TIMEOUT, self.dispatches.wait()).await.ok();
        timeout(HAND_OVER_TIMEOUT, self.store.defer(&self.tracked().0, Duration::ZERO)).await.ok();
    }

    /// Whether a heartbeat will say when the container exits.
    fn hears_exit_of(&self, attempt: &Tracked) -> bool {
        attempt.reports_exits && self.settings.discovery.enabled
    }

    /// `None` if the attempt has a task already, which is then told to look again.
    fn register(&self, id: AttemptId) -> Option<Arc<Task>> {
        match lock(&self.tasks).entry(id) {
            Entry::Vacant(place) => Some(place.insert(Arc::default()).clone()),
            Entry::Occupied(task) => {
                task.get().news.notify_one();
                None
            }
        }
    }

    /// Fails if news has come in since the last look.
    fn unregister(&self, id: AttemptId, news: &Notify) -> bool {
        let mut tasks = lock(&self.tasks);
        news.notified().now_or_never().is_none() && tasks.remove(&id).is_some()
    }

    async fn track(&self, id: AttemptId, task: &Task) {
        loop {
            let failures = task.failures.load(Relaxed);
            let next = match self.store.attempt(id).await {
                Ok(Some((attempt, endpoint))) => {
                    task.record_instance(attempt.instance_id);
                    let step = Step { tracker: self, agent: self.agents.at(endpoint), attempt, task };
                    match step.take().await {
                        Err(Error::Agent(error)) if failures + 1 >= STUCK_AFTER => {
                            step.say_why(&error).await.and(Err(error.into()))
                        }
                        next => next,
                    }
                }
                Ok(None) => Ok(Next::Done),
                Err(error) => Err(error.into()),
            };
            let pause = match &next {
                Ok(Next::Done) if self.unregister(id, &task.news) => return,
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
                timeout(pause, task.news.notified()).await.ok();
            }
        }
    }
}
