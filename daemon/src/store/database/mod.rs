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
use postgres_types::FromSqlOwned;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_postgres::Row;

pub use self::batcher::QueryBatcher;
pub use self::error::{Error, Result};
use self::session::{LARGEST_KEPT_BUFFER, Manager, Sql};
pub use self::session::{Session, is_direct, prepared};
pub(super) use self::statement::sql;
pub use self::statement::{Executor, Statement, Template};
pub(super) use self::values::from_row;
pub use self::values::{FromRow, Interval, Param, json, optional_json};
use crate::settings::DatabaseUrl;

const RETRIES: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), LONGEST_PAUSE).with_factor(3);
/// A frozen replica must not keep others waiting for its locks.
const BEGIN: &str = "begin; set local idle_in_transaction_session_timeout = '3s'";

/// A commit whose wait for the standby was cut short is visible, yet a failover would lose it. This
/// writes an empty record to the log, so it returns only once all before it is replicated.
const AWAIT_STANDBY: &str = "select pg_logical_emit_message(true, 'cfleet', '')";

/// What the listener's connection says about Postgres.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ConnectionState {
    pub is_up: bool,
    /// A connection from before the latest break may be silently dead, or lead to a former writer.
    pub breaks: u64,
}

#[derive(Clone)]
pub struct Database {
    pool: managed::Pool<Manager>,
    deadline: Duration,
    /// How much of the pool this handle and its clones may use at once.
    allowance: Option<Arc<Semaphore>>,
    /// Whether this handle's statements send so much that their connections are closed afterwards.
    sends_much: bool,
}

impl Executor for Database {
    async fn rows(&self, statement: Statement<'_>) -> Result<Vec<Row>> {
        self.rows(statement.sql(), statement.params).await
    }

    async fn changed_rows(&self, statement: Statement<'_>) -> Result<u64> {
        self.execute(statement.sql(), statement.params).await
    }
}

impl Database {
    pub fn new(
        url: DatabaseUrl,
        size: usize,
        deadline: Duration,
        link: watch::Receiver<ConnectionState>,
    ) -> Self {
        // The connection that was used last has its statements prepared, and its caches warm.
        let pool = managed::Pool::builder(Manager { url, link }).max_size(size).queue_mode(QueueMode::Lifo);
        Self {
            pool: pool.build().expect("only timeouts need a runtime"),
            deadline,
            allowance: None,
            sends_much: false,
        }
    }

    /// A handle that uses at most half of the pool. Waiting for that does not count against the deadline.
    pub fn half(&self) -> Self {
        Self { allowance: Some(Semaphore::new(self.status().max_size.div_ceil(2)).into()), ..self.clone() }
    }

    /// A handle for statements that send this many bytes.
    pub fn for_bytes(&self, bytes: usize) -> Self {
        Self { sends_much: bytes > LARGEST_KEPT_BUFFER, ..self.clone() }
    }

    pub fn status(&self) -> deadpool::Status {
        self.pool.status()
    }

    pub async fn all<T: FromRow>(&self, sql: impl Into<Sql<'_>>, params: &[&dyn Param]) -> Result<Vec<T>> {
        self.rows(sql.into(), params).await?.iter().map(T::from_row).collect()
    }

    fn rows<'a>(&'a self, sql: Sql<'a>, params: &'a [&dyn Param]) -> BoxFuture<'a, Result<Vec<Row>>> {
        Box::pin(self.retried(move |session| async move { session.rows(sql, params).await }))
    }

    pub async fn first<T: FromRow>(
        &self,
        sql: impl Into<Sql<'_>>,
        params: &[&dyn Param],
    ) -> Result<Option<T>> {
        Ok(self.all(sql, params).await?.into_iter().next())
    }

    /// The first column of each row.
    pub async fn column<T: FromSqlOwned>(
        &self,
        sql: impl Into<Sql<'_>>,
        params: &[&dyn Param],
    ) -> Result<Vec<T>> {
        Ok(self.all(sql, params).await?.into_iter().map(|(value,)| value).collect())
    }

    /// For a statement that always yields a row.
    pub async fn one<T: FromRow>(&self, sql: impl Into<Sql<'_>>, params: &[&dyn Param]) -> Result<T> {
        self.first(sql, params).await?.ok_or_else(|| Error::Failed("a statement yielded no row".into()))
    }

    /// Returns how many rows the last try changed.
    pub fn execute<'a>(
        &'a self,
        sql: impl Into<Sql<'a>>,
        params: &'a [&dyn Param],
    ) -> BoxFuture<'a, Result<u64>> {
        let sql = sql.into();
        Box::pin(self.retried(move |session| async move { session.execute(sql, params).await }))
    }

    /// Runs `work` in a transaction, and runs it again from the start if that fails in passing.
    pub fn transaction<'a, T: Send + 'a, F: Future<Output = Result<T>> + Send + 'a>(
        &'a self,
        work: impl Fn(Session) -> F + Send + Sync + 'a,
    ) -> BoxFuture<'a, Result<T>> {
        Box::pin(async move {
            let work = &work;
            self.retried(|session| async move {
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
        self.execute(AWAIT_STANDBY, &[]).await.map(drop)
    }

    /// Whether a statement gets through at once.
    pub async fn ping(&self) -> Result<()> {
        self.once(|session| async move { session.execute("select", &[]).await.map(drop) }).await
    }

    async fn retried<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Session) -> F) -> Result<T> {
        let mut pauses = BACKOFF.jittered_pauses(RETRIES);
        let (work, mut is_in_doubt) = (&work, false);
        loop {
            let mut link = self.pool.manager().link.clone();
            link.mark_unchanged();
            let attempt = self.once(|session| async move {
                let value = work(session.clone()).await?;
                // This try may only have found what an earlier one committed.
                if is_in_doubt {
                    session.execute(AWAIT_STANDBY, &[]).await?;
                }
                Ok(value)
            });
            match (attempt.await, pauses.next()) {
                (Err(error), Some(pause)) if error.is_transient() => {
                    is_in_doubt |= matches!(error, Error::Unavailable(_));
                    tracing::debug!("trying again: {error}");
                    let reconnected = async { while link.changed().await.is_ok() && !link.borrow().is_up {} };
                    timeout(pause.min(LONGEST_PAUSE), reconnected).await.ok();
                }
                (outcome, _) => return outcome,
            }
        }
    }

    async fn once<T, F: Future<Output = Result<T>>>(&self, work: impl FnOnce(Session) -> F) -> Result<T> {
        let _turn = OptionFuture::from(self.allowance.as_deref().map(Semaphore::acquire)).await;
        let Manager { url, link } = self.pool.manager();
        let (mut link, breaks) = (link.clone(), link.borrow().breaks);
        let mut running = None;
        // Unboxed, it would swell the futures around it, which are built on the stack.
        let attempt = Box::pin(async {
            let connection = self.pool.get().await.map_err(|error| match error {
                managed::PoolError::Backend(error) => error,
                other => Error::Unavailable(other.to_string()),
            })?;
            let session = Session::on(connection, self.sends_much);
            running = Some(session.client().cancel_token());
            let value = work(session.clone()).await?;
            session.end_cleanly();
            Ok(value)
        });
        let outcome = tokio::select! {
            outcome = timeout(self.deadline, attempt) => outcome,
            Ok(_) = link.wait_for(|link| link.breaks != breaks) => Ok(Err(Error::Unavailable("the connection broke".into()))),
        };
        outcome.unwrap_or_else(|_| {
            // A server that is waiting for a lock does not notice that its client has left.
            if let (Some(statement), tls) = (running, url.tls()) {
                tokio::spawn(timeout(self.deadline, async move { statement.cancel_query(tls).await }));
            }
            Err(Error::Unavailable(format!("no answer within {}", HumanDuration(self.deadline))))
        })
    }
}
