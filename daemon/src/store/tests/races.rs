//! The means to stop a call of the store half-way, so that a test decides the order of events in a race.

use std::pin::Pin;

use tokio::time::{sleep, timeout};
use tokio_postgres::Client;

use super::observer::{POLL_INTERVAL, TIMEOUT, pause_trigger};
use super::scenario::Scenario;

/// A transaction on a connection of its own, whose locks keep the store waiting until it commits.
pub struct OpenTransaction(Client);

impl OpenTransaction {
    pub async fn commit(self) {
        self.0.batch_execute("commit").await.unwrap();
    }
}

impl Scenario {
    /// Runs the statements in a transaction, and leaves that open.
    pub async fn begin(&self, statements: &str) -> OpenTransaction {
        let client = self.fixture.connect().await;
        client.batch_execute(&format!("begin; {statements}")).await.unwrap();
        OpenTransaction(client)
    }

    /// Makes each statement that writes a row of the table wait, with all its locks, until the transaction commits.
    ///
    /// The wait comes after all the statement's writes, and before its commit.
    pub async fn pause_writes_to(&self, table: &str) -> OpenTransaction {
        self.execute(&pause_trigger(table)).await;
        self.begin("select pg_advisory_xact_lock(1)").await
    }

    /// Runs a call until it waits for a lock in Postgres, and returns the rest of it. Fails if the call ends first.
    pub async fn until_blocked<F: Future>(&self, call: F) -> Pin<Box<F>> {
        let waiting = self.waiting_connections().await;
        let mut call = Box::pin(call);
        tokio::select! {
            _ = &mut call => panic!("the call did not wait for a lock"),
            () = self.until_more_wait_than(waiting) => call,
        }
    }

    /// Runs a call to its end. Fails if it waits for a lock in Postgres.
    pub async fn without_blocking<F: Future>(&self, call: F) -> F::Output {
        let waiting = self.waiting_connections().await;
        tokio::select! {
            output = call => output,
            () = self.until_more_wait_than(waiting) => panic!("the call waited for a lock"),
        }
    }

    async fn until_more_wait_than(&self, waiting: i64) {
        let poll = async {
            while self.waiting_connections().await <= waiting {
                sleep(POLL_INTERVAL).await;
            }
        };
        timeout(TIMEOUT, poll).await.expect("the call neither ended nor waited for a lock");
    }

    async fn waiting_connections(&self) -> i64 {
        self.value("select count(distinct pid) from pg_locks where not granted").await
    }
}
