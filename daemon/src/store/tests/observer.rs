//! A second connection to a test's Postgres, which reads the tables and makes two calls of the store overlap.

use std::cell::Cell;
use std::time::Duration;

use cfleet_api_types::EventKind;
use postgres_types::FromSqlOwned;
use tokio::time::{Instant, sleep};
use tokio_postgres::Client;

use crate::settings::Settings;

pub const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A condition that takes longer than this to come true fails the test.
pub const TIMEOUT: Duration = Duration::from_secs(20);

/// Returns the statements that make each write to the table wait while another connection has advisory lock 1.
pub fn pause_trigger(table: &str) -> String {
    format!(
        "create function pause() returns trigger language plpgsql as
             'begin perform pg_advisory_xact_lock_shared(1); return null; end';
         create trigger pause after insert or update on {table} for each row execute function pause()"
    )
}

pub struct Observer(Client);

impl Observer {
    pub async fn connect(settings: &Settings) -> Self {
        let (client, connection) = settings.database.direct_url.connect().await.unwrap();
        tokio::spawn(connection);
        Self(client)
    }

    pub async fn run(&self, sql: &str) {
        self.0.batch_execute(sql).await.unwrap();
    }

    /// Returns the first column of each row.
    pub async fn column<T: FromSqlOwned>(&self, sql: &str) -> Vec<T> {
        self.0.query(sql, &[]).await.unwrap().iter().map(|row| row.get(0)).collect()
    }

    /// Returns the first column of the only row.
    pub async fn value<T: FromSqlOwned>(&self, sql: &str) -> T {
        self.0.query_one(sql, &[]).await.unwrap().get(0)
    }

    /// Returns the messages of the events of this kind, oldest first.
    pub async fn events(&self, kind: EventKind) -> Vec<String> {
        self.column(&format!(
            "select message from events where coalesce(exact_kind, kind) = '{kind}' order by id"
        ))
        .await
    }

    /// Runs `first` until it has written a row of `table`, and pauses it there, before its commit. It then runs
    /// `second` until that ends or waits for a lock, and only then lets `first` commit.
    ///
    /// Returns the results of both, or `None` if `first` ended without writing such a row.
    pub async fn overlap<A, B>(
        &self,
        table: &str,
        first: impl Future<Output = A>,
        second: impl Future<Output = B>,
    ) -> Option<(A, B)> {
        self.run(&format!("{}; select pg_advisory_lock(1)", pause_trigger(table))).await;
        let has_first_ended = Cell::new(false);
        let has_second_ended = Cell::new(false);
        let first = async {
            let result = first.await;
            has_first_ended.set(true);
            result
        };
        let second = async {
            until(async || has_first_ended.get() || self.lock_waits().await >= 1).await;
            let result = if has_first_ended.get() { None } else { Some(second.await) };
            has_second_ended.set(true);
            result
        };
        let resume = async {
            until(async || has_second_ended.get() || self.lock_waits().await >= 2).await;
            self.run("select pg_advisory_unlock(1)").await;
        };
        let (first, second, ()) = tokio::join!(first, second, resume);
        self.run("drop function pause cascade").await;
        Some((first, second?))
    }

    async fn lock_waits(&self) -> i64 {
        self.value("select count(*) from pg_locks where not granted").await
    }
}

/// Returns once the condition is true.
pub async fn until(condition: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition().await {
        assert!(Instant::now() < deadline, "a condition did not come true in time");
        sleep(POLL_INTERVAL).await;
    }
}
