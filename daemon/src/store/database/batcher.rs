//! Lets callers who come while a statement is running share the next one. A lone caller waits for nobody.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use cfleet_runtime::lock;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio_postgres::Row;
use uuid::Uuid;

use super::{Database, Error, Result};

const MAX_BATCH_SIZE: usize = 128;

/// Runs one statement for many ids. It yields at most one row for each, with that id in the column `id`.
type BatchQuery = for<'a> fn(&'a Database, &'a [Uuid]) -> BoxFuture<'a, Result<Vec<Row>>>;

type Reply = oneshot::Sender<Result<Option<Row>>>;

/// Gathers concurrent requests for single rows into batches. It has no task of its own: one of the waiting callers
/// runs each batch.
pub struct QueryBatcher {
    query: BatchQuery,
    waiting: Mutex<VecDeque<(Uuid, Reply)>>,
    /// The caller that has this lock runs the next batch.
    leader: tokio::sync::Mutex<()>,
}

impl QueryBatcher {
    pub fn new(query: BatchQuery) -> Self {
        Self { query, waiting: Mutex::default(), leader: tokio::sync::Mutex::default() }
    }

    /// Returns the row that the query yields for this id, if it yields one.
    pub async fn row(&self, db: &Database, id: Uuid) -> Result<Option<Row>> {
        let (reply, mut answer) = oneshot::channel();
        lock(&self.waiting).push_back((id, reply));
        loop {
            tokio::select! {
                biased;
                answer = &mut answer => {
                    // The reply is dropped unsent if the caller that ran the batch was cancelled.
                    return answer.unwrap_or_else(|_| Err(Error::Unavailable("the statement was abandoned".into())));
                }
                _leader = self.leader.lock() => Box::pin(self.run_next_batch(db)).await,
            }
        }
    }

    /// Returns once the callers that are waiting now have been served.
    pub async fn caught_up(&self) {
        drop(self.leader.lock().await);
    }

    async fn run_next_batch(&self, db: &Database) {
        let waiting = std::iter::from_fn(|| lock(&self.waiting).pop_front());
        let (ids, replies): (Vec<_>, Vec<_>) = waiting.take(MAX_BATCH_SIZE).unzip();
        let mut rows = self.rows_by_id(db, &ids).await;
        for (id, reply) in ids.iter().zip(replies) {
            let row = match &mut rows {
                Ok(rows) => Ok(rows.remove(id)),
                Err(error) => Err(error.clone()),
            };
            reply.send(row).ok();
        }
    }

    async fn rows_by_id(&self, db: &Database, ids: &[Uuid]) -> Result<HashMap<Uuid, Row>> {
        let rows = (self.query)(db, ids).await?;
        rows.into_iter().map(|row| Ok((row.try_get("id")?, row))).collect()
    }
}
