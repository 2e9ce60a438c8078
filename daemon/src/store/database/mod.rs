//! Statements with a deadline, retried across restarts and failovers of Postgres.
//!
//! A commit's reply can be lost, so whatever runs through here must be safe to run twice.
//!
//! The futures are boxed. Otherwise the compiler proves them `Send` anew for every caller up to the
//! handlers, which doubles this crate's build time.

mod batcher;
mod connect;
mod error;
mod session;
mod statement;
mod values;

use std::sync::Arc;
use std::time::Duration;

use cfleet_types::{Backoff, HumanDuration};
use deadpool::managed::{self, QueueMode};
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_postgres::Row;

pub use self::batcher::QueryBatcher;
pub use self::error::{Error, Result};
pub use self::session::{ConnectionState, Session, is_direct};
use self::session::{LARGEST_KEPT_BUFFER, Manager};
pub(super) use self::statement::sql;
pub use self::statement::{Executor, Statement, Template};
pub(super) use self::values::from_row;
pub use self::values::{FromRow, Interval, Param, json, optional_json};
use crate::settings::DatabaseUrl;

const RETRIES: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), LONGEST_PAUSE).with_factor(3);
/// Begins a transaction. The timeout keeps a frozen replica from making others wait for its locks.
const BEGIN: &str = "begin; set local idle_in_transaction_session_timeout = '3s'";

/// A handle on a pool of connections. Its clones share the pool.
#[derive(Clone)]
pub struct Database {
    pool: managed::Pool<Manager>,
    /// How long one try may take, including the wait for a connection.
    deadline: Duration,
    /// Limits how many connections this handle and its clones use at once. Without it, they may use the whole pool.
    connection_limit: Option<Arc<Semaphore>>,
    /// Whether this handle's statements send so much that their connections are closed afterwards.
    sends_large_values: bool,
}

impl Executor for Database {
    async fn rows(&self, statement: Statement<'_>) -> Result<Vec<Row>> {
        self.boxed_rows(statement).await
    }

    async fn changed_rows(&self, statement: Statement<'_>) -> Result<u64> {
        self.boxed_changed_rows(statement).await
    }
}

impl Database {
    pub fn new(
        url: DatabaseUrl,
        size: usize,
        deadline: Duration,
        state: watch::Receiver<ConnectionState>,
    ) -> Self {
        // The connection that was used last has its statements prepared, and its caches warm.
        let pool = managed::Pool::builder(Manager { url, state }).max_size(size).queue_mode(QueueMode::Lifo);
        Self {
            pool: pool.build().expect("only timeouts need a runtime"),
            deadline,
            connection_limit: None,
            sends_large_values: false,
        }
    }

    /// Returns a handle that uses at most half of the pool. Waiting for that does not count against the deadline.
    pub fn half(&self) -> Self {
        let limit = Semaphore::new(self.status().max_size.div_ceil(2));
        Self { connection_limit: Some(Arc::new(limit)), ..self.clone() }
    }

    /// Returns a handle for statements that send this many bytes.
    pub fn for_bytes(&self, bytes: usize) -> Self {
        Self { sends_large_values: bytes > LARGEST_KEPT_BUFFER, ..self.clone() }
    }

    pub fn status(&self) -> deadpool::Status {
        self.pool.status()
    }

    fn boxed_rows<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<Vec<Row>>> {
        Box::pin(self.with_retries(move |session| async move { session.rows(statement).await }))
    }

    fn boxed_changed_rows<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<u64>> {
        Box::pin(self.with_retries(move |session| async move { session.changed_rows(statement).await }))
    }

    /// Runs `work` in a transaction, and runs it again from the start after a transient failure.
    pub fn transaction<'a, T: Send + 'a, F: Future<Output = Result<T>> + Send + 'a>(
        &'a self,
        work: impl Fn(Session) -> F + Send + Sync + 'a,
    ) -> BoxFuture<'a, Result<T>> {
        Box::pin(async move {
            let work = &work;
            self.with_retries(|session| async move {
                session.client().batch_execute(BEGIN).await?;
                let value = work(session.clone()).await?;
                session.client().batch_execute("commit").await?;
                Ok(value)
            })
            .await
        })
    }

    /// Returns once nothing that has been read can be lost in a synchronous failover.
    pub async fn await_standby(&self) -> Result<()> {
        await_standby(self).await
    }

    /// Fails unless a statement gets through on the first try.
    pub async fn ping(&self) -> Result<()> {
        self.try_once(|session| async move { sql!("select").execute(&session).await }).await
    }

    async fn with_retries<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Session) -> F) -> Result<T> {
        let work = &work;
        let mut pauses = BACKOFF.jittered_pauses(RETRIES);
        let mut may_have_committed = false;
        loop {
            let mut state = self.pool.manager().state.clone();
            state.mark_unchanged();
            let attempt = self.try_once(|session| async move {
                let value = work(session.clone()).await?;
                // This try may only have found what an earlier one committed, which the standby may not have yet.
                if may_have_committed {
                    await_standby(&session).await?;
                }
                Ok(value)
            });
            match (attempt.await, pauses.next()) {
                (Err(error), Some(pause)) if error.is_transient() => {
                    may_have_committed |= matches!(error, Error::Unavailable(_));
                    tracing::debug!("trying again: {error}");
                    // The pause ends early if the listener finds that Postgres is back.
                    let reconnected =
                        async { while state.changed().await.is_ok() && !state.borrow().is_up {} };
                    timeout(pause.min(LONGEST_PAUSE), reconnected).await.ok();
                }
                (outcome, _) => return outcome,
            }
        }
    }

    /// Runs `work` on a connection from the pool. It gives up at the deadline, or if the listener's connection breaks.
    async fn try_once<T, F: Future<Output = Result<T>>>(&self, work: impl FnOnce(Session) -> F) -> Result<T> {
        let _permit = OptionFuture::from(self.connection_limit.as_deref().map(Semaphore::acquire)).await;
        let Manager { url, state } = self.pool.manager();
        let mut state = state.clone();
        let breaks = state.borrow().breaks;
        let mut cancel_token = None;
        // Unboxed, this future would swell the futures around it, which are built on the stack.
        let attempt = Box::pin(async {
            let connection = self.pool.get().await.map_err(|error| match error {
                managed::PoolError::Backend(error) => error,
                other => Error::Unavailable(other.to_string()),
            })?;
            let session = Session::new(connection, self.sends_large_values);
            cancel_token = Some(session.client().cancel_token());
            let value = work(session.clone()).await?;
            session.end_cleanly();
            Ok(value)
        });
        let outcome = tokio::select! {
            outcome = timeout(self.deadline, attempt) => outcome,
            Ok(_) = state.wait_for(|state| state.breaks != breaks) => {
                Ok(Err(Error::Unavailable("the connection broke".into())))
            }
        };
        outcome.unwrap_or_else(|_| {
            // A server that is waiting for a lock does not notice that its client has left.
            if let Some(cancel_token) = cancel_token {
                let tls = url.tls();
                tokio::spawn(timeout(self.deadline, async move { cancel_token.cancel_query(tls).await }));
            }
            Err(Error::Unavailable(format!("no answer within {}", HumanDuration(self.deadline))))
        })
    }
}

/// A commit whose wait for the standby was cut short is visible, yet a failover would lose it. This writes an empty
/// record to the write-ahead log, so it returns only once everything before that record has been replicated.
async fn await_standby(executor: &impl Executor) -> Result<()> {
    sql!("select pg_logical_emit_message(true, 'cfleet', '')").execute(executor).await
}
