//! Pooled connections, and statements on one of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use deadpool::managed::{self, Metrics, Object, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use tokio::sync::watch;
use tokio_postgres::{Client, Row};

use super::statement::{Executor, Statement, sql};
use super::{Error, Result};
use crate::settings::DatabaseUrl;

/// A connection's cached plans are discarded after it has been borrowed this often. Otherwise a plan that was made for
/// a small table would be kept until autovacuum next analyses that table.
const USES_PER_PLAN: usize = 512;

/// A connection keeps buffers as large as the largest value that it has carried, so above this size it is closed.
pub(super) const LARGEST_KEPT_BUFFER: usize = 2 * cfleet_types::MIB;

/// What the listener's connection says about Postgres.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ConnectionState {
    pub is_up: bool,
    /// How often the connection has broken. A connection from before the latest break may be silently dead, or lead to
    /// a server that is no longer the writable one.
    pub breaks: u64,
}

/// Returns whether the connection leads to Postgres itself, and not to a pooler such as PgBouncer.
pub async fn is_direct(client: &Client, url: &DatabaseUrl) -> Result<bool> {
    // A pooler opens its server connections itself, and only then sets each client's name.
    sql!(
        "select from pg_settings where name = 'application_name' and source = 'client' and setting = left(@name, 63)",
        name = url.application_name(),
    )
    .exists(client)
    .await
}

/// Opens the connections of the pool, and decides which of them can be used again.
pub struct Manager {
    pub url: DatabaseUrl,
    pub state: watch::Receiver<ConnectionState>,
}

/// An open connection in the pool.
pub struct Connection {
    client: ClientWrapper,
    /// What [`ConnectionState::breaks`] was when this connection was opened.
    opened_after_breaks: u64,
    is_direct: bool,
}

impl managed::Manager for Manager {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        let opened_after_breaks = self.state.borrow().breaks;
        let (client, connection) = Box::pin(self.url.connect()).await?;
        let client = ClientWrapper::new(client, tokio::spawn(async move { drop(connection.await) }));
        let is_direct = is_direct(&client, &self.url).await?;
        // Postgres compiles a statement that it expects to be costly, which takes far longer than ours run. Behind a
        // pooler, the setting would stay with a server connection that others use.
        if is_direct {
            client.batch_execute("set jit = off").await?;
        }
        Ok(Connection { client, opened_after_breaks, is_direct })
    }

    async fn recycle(&self, connection: &mut Connection, metrics: &Metrics) -> RecycleResult<Error> {
        if connection.client.is_closed() || connection.opened_after_breaks != self.state.borrow().breaks {
            return Err(RecycleError::message("stale"));
        }
        if connection.is_direct && (metrics.recycle_count + 1).is_multiple_of(USES_PER_PLAN) {
            connection.client.batch_execute("discard plans").await.map_err(Error::from)?;
        }
        Ok(())
    }
}

/// A borrowed connection. Unless its work is known to have ended cleanly, it is closed instead of
/// going back to the pool, which also rolls back an abandoned transaction.
struct PooledConnection {
    connection: Option<Object<Manager>>,
    is_clean: AtomicBool,
    has_large_buffers: AtomicBool,
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        if !self.is_clean.load(Ordering::Relaxed) || self.has_large_buffers.load(Ordering::Relaxed) {
            self.connection.take().map(Object::take);
        }
    }
}

/// One connection, for the length of one try of a statement or a transaction.
#[derive(Clone)]
pub struct Session(Arc<PooledConnection>);

impl Session {
    pub(super) fn new(connection: Object<Manager>, sends_large_values: bool) -> Self {
        Self(Arc::new(PooledConnection {
            connection: Some(connection),
            is_clean: false.into(),
            has_large_buffers: sends_large_values.into(),
        }))
    }

    /// Lets the connection go back to the pool.
    pub(super) fn end_cleanly(self) {
        self.0.is_clean.store(true, Ordering::Relaxed);
    }

    fn connection(&self) -> &Connection {
        self.0.connection.as_ref().expect("the connection is only taken on drop")
    }

    pub(super) fn client(&self) -> &ClientWrapper {
        &self.connection().client
    }

    /// Behind a pooler nothing is prepared, because the next statement may go to another server connection.
    fn prepares(&self, statement: Statement<'_>) -> bool {
        statement.is_prepared && self.connection().is_direct
    }
}

impl Executor for Session {
    async fn rows(&self, statement: Statement<'_>) -> Result<Vec<Row>> {
        let client = self.client();
        let rows = if self.prepares(statement) {
            let (values, types): (Vec<_>, Vec<_>) = statement.typed_params().into_iter().unzip();
            client.query(&client.prepare_typed_cached(statement.text, &types).await?, &values).await?
        } else {
            client.rows(statement).await?
        };
        let is_large = |row: &Row| row.raw_size_bytes() > LARGEST_KEPT_BUFFER;
        self.0.has_large_buffers.fetch_or(rows.iter().any(is_large), Ordering::Relaxed);
        Ok(rows)
    }

    async fn changed_rows(&self, statement: Statement<'_>) -> Result<u64> {
        let client = self.client();
        if self.prepares(statement) {
            let (values, types): (Vec<_>, Vec<_>) = statement.typed_params().into_iter().unzip();
            Ok(client.execute(&client.prepare_typed_cached(statement.text, &types).await?, &values).await?)
        } else {
            client.changed_rows(statement).await
        }
    }
}

/// A bare connection, such as the listener's, neither prepares nor retries a statement.
impl Executor for Client {
    async fn rows(&self, statement: Statement<'_>) -> Result<Vec<Row>> {
        Ok(self.query_typed(statement.text, &statement.typed_params()).await?)
    }

    async fn changed_rows(&self, statement: Statement<'_>) -> Result<u64> {
        Ok(self.execute_typed(statement.text, &statement.typed_params()).await?)
    }
}
