//! Lets callers who come while a statement is running share the next one. A lone caller waits for nobody.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use cfleet_runtime::lock;
use tokio::sync::oneshot;
use tokio_postgres::Row;
use uuid::Uuid;

use super::{Database, Error, Result, prepared};

const MOST_AT_ONCE: usize = 128;

type Reply = oneshot::Sender<Result<Option<Row>>>;

pub struct QueryBatcher {
    /// Takes an array of ids, and yields at most one row for each, with that `id`.
    sql: String,
    waiting: Mutex<VecDeque<(Uuid, Reply)>>,
    lead: tokio::sync::Mutex<()>,
}

impl QueryBatcher {
    pub fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), waiting: Mutex::default(), lead: tokio::sync::Mutex::default() }
    }

    pub async fn row(&self, db: &Database, id: Uuid) -> Result<Option<Row>> {
        let (reply, mut answer) = oneshot::channel();
        lock(&self.waiting).push_back((id, reply));
        loop {
            tokio::select! {
                biased;
                answer = &mut answer => {
                    return answer.unwrap_or_else(|_| Err(Error::Unavailable("the statement was abandoned".into())));
                }
                _lead = self.lead.lock() => Box::pin(self.run_next(db)).await,
            }
        }
    }

    /// Returns once those who are waiting now have been served.
    pub async fn caught_up(&self) {
        drop(self.lead.lock().await);
    }

    async fn run_next(&self, db: &Database) {
        let next = std::iter::from_fn(|| lock(&self.waiting).pop_front());
        let (ids, replies): (Vec<_>, Vec<_>) = next.take(MOST_AT_ONCE).unzip();
        let by_id = |row: Row| Ok((row.try_get("id")?, row));
        let rows = db.all(prepared(&self.sql), &[&ids]).await;
        let mut rows: Result<HashMap<Uuid, Row>> =
            rows.and_then(|rows| rows.into_iter().map(by_id).collect());
        for (id, reply) in ids.iter().zip(replies) {
            reply.send(rows.as_mut().map(|rows| rows.remove(id)).map_err(|error| error.clone())).ok();
        }
    }
}
