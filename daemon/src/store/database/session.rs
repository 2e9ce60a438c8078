//! Pooled connections, and statements on one of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use deadpool::managed::{self, Metrics, Object, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use tokio::sync::watch;
use tokio_postgres::{Client, Row};

use super::{ConnectionState, Error, Executor, FromRow, Param, Result, Statement};
use crate::settings::DatabaseUrl;

/// A plan that was made for a small table must not wait for autovacuum to be made again.
const LOANS_PER_PLAN: usize = 512;

/// A connection keeps buffers as large as the largest value that it has carried, so above this it is closed.
pub(super) const LARGEST_KEPT_BUFFER: usize = 2 * cfleet_types::MIB;
/// Whether the connection leads to Postgres itself, and not to a pooler.
pub async fn is_direct(client: &Client, url: &DatabaseUrl) -> Result<bool> {
    // A pooler opens its server connections itself, and only then sets each client's name.
    let sql = "
        select from pg_settings where name = 'application_name' and source = 'client' and setting = left($1, 63)";
    Ok(client.execute_typed(sql, &[url.application_name().typed()]).await? > 0)
}

#[derive(Clone, Copy)]
pub struct Sql<'a> {
    text: &'a str,
    is_hot: bool,
}

/// Has a statement prepared once for each connection, unless that leads to a pooler. One plan must
/// suit all its values. It must name its columns: with `*`, a migration that adds one would break it.
pub fn prepared(text: &str) -> Sql<'_> {
    Sql { text, is_hot: true }
}

impl<'a, T: AsRef<str> + ?Sized> From<&'a T> for Sql<'a> {
    fn from(text: &'a T) -> Self {
        Self { text: text.as_ref(), is_hot: false }
    }
}

pub struct Manager {
    pub url: DatabaseUrl,
    pub link: watch::Receiver<ConnectionState>,
}

pub struct Connection {
    client: ClientWrapper,
    opened_after_breaks: u64,
    is_direct: bool,
}

impl managed::Manager for Manager {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        let opened_after_breaks = self.link.borrow().breaks;
        let (client, connection) = Box::pin(self.url.connect()).await?;
        let client = ClientWrapper::new(client, tokio::spawn(async move { drop(connection.await) }));
        let is_direct = is_direct(&client, &self.url).await?;
        Ok(Connection { client, opened_after_breaks, is_direct })
    }

    async fn recycle(&self, connection: &mut Connection, metrics: &Metrics) -> RecycleResult<Error> {
        if connection.client.is_closed() || connection.opened_after_breaks != self.link.borrow().breaks {
            return Err(RecycleError::message("stale"));
        }
        if connection.is_direct && (metrics.recycle_count + 1).is_multiple_of(LOANS_PER_PLAN) {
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

/// One connection, for the length of one try.
#[derive(Clone)]
pub struct Session(Arc<PooledConnection>);

impl Executor for Session {
    async fn rows(&self, statement: Statement<'_>) -> Result<Vec<Row>> {
        self.rows(statement.sql(), statement.params).await
    }

    async fn changed_rows(&self, statement: Statement<'_>) -> Result<u64> {
        self.execute(statement.sql(), statement.params).await
    }
}

impl Session {
    pub(super) fn on(connection: Object<Manager>, sends_much: bool) -> Self {
        Self(Arc::new(PooledConnection {
            connection: Some(connection),
            is_clean: false.into(),
            has_large_buffers: sends_much.into(),
        }))
    }

    pub(super) fn end_cleanly(self) {
        self.0.is_clean.store(true, Ordering::Relaxed);
    }

    fn connection(&self) -> &Connection {
        self.0.connection.as_ref().expect("it is only taken on drop")
    }

    pub(super) fn client(&self) -> &ClientWrapper {
        &self.connection().client
    }

    pub async fn all<T: FromRow>(&self, sql: impl Into<Sql<'_>>, params: &[&dyn Param]) -> Result<Vec<T>> {
        self.rows(sql.into(), params).await?.iter().map(T::from_row).collect()
    }

    pub(super) async fn rows(&self, sql: Sql<'_>, params: &[&dyn Param]) -> Result<Vec<Row>> {
        let (client, params) = (self.client(), params.iter().map(|param| param.typed()));
        let rows = if sql.is_hot && self.connection().is_direct {
            let (values, types): (Vec<_>, Vec<_>) = params.unzip();
            client.query(&client.prepare_typed_cached(sql.text, &types).await?, &values).await?
        } else {
            client.query_typed(sql.text, &Vec::from_iter(params)).await?
        };
        let is_large = |row: &Row| row.raw_size_bytes() > LARGEST_KEPT_BUFFER;
        self.0.has_large_buffers.fetch_or(rows.iter().any(is_large), Ordering::Relaxed);
        Ok(rows)
    }

    pub async fn first<T: FromRow>(
        &self,
        sql: impl Into<Sql<'_>>,
        params: &[&dyn Param],
    ) -> Result<Option<T>> {
        Ok(self.all(sql, params).await?.into_iter().next())
    }

    /// Returns how many rows were changed.
    pub async fn execute(&self, sql: impl Into<Sql<'_>>, params: &[&dyn Param]) -> Result<u64> {
        let (client, sql) = (self.client(), sql.into());
        let params = params.iter().map(|param| param.typed());
        if sql.is_hot && self.connection().is_direct {
            let (values, types): (Vec<_>, Vec<_>) = params.unzip();
            Ok(client.execute(&client.prepare_typed_cached(sql.text, &types).await?, &values).await?)
        } else {
            Ok(client.execute_typed(sql.text, &Vec::from_iter(params)).await?)
        }
    }
}
