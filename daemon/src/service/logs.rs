//! Streams logs: live from the node while the container exists, and from Postgres afterwards.
//!
//! Both count bytes from the start of the attempt's log, so a reader moves between them, and across broken
//! connections, without a gap or a repeat.

use std::sync::Arc;
use std::time::Duration;

use async_compression::tokio::bufread::GzipDecoder;
use bytes::Bytes;
use cfleet_api_types::{AttemptNumber, ContainerState, OutputQuery};
use cfleet_protocol::dropped_log_notice;
use cfleet_types::InstanceId;
use futures_util::{Stream, TryStreamExt, stream};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::io::ReaderStream;

use super::instances::INSTANCE_POLL;
use super::{Caller, Error, Result, Service};
use crate::agents::{self, Agent, LogRead, LogStream};
use crate::store::{self, OutputName, Signal, TrackedAttempt};

/// How long a node may take to answer a request that does not follow the log.
const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
/// A legacy agent never ends a live log, so a snapshot of one is what arrives in this time.
const SNAPSHOT_TIME: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
/// A stored log is unpacked only as fast as it is read, so a slow reader costs little memory.
const PIECE_BYTES: usize = 32 * 1024;

impl Service {
    /// Streams an instance's log. If the log is cut short, the stream fails and does not just end.
    pub async fn logs(
        self: Arc<Self>,
        caller: Caller,
        id: InstanceId,
        query: OutputQuery,
    ) -> Result<impl Stream<Item = Result<Bytes>>> {
        let (state, latest) = self.instance_state(&caller, id).await?;
        let follow = query.follow == Some(true);
        let first = match query.attempt {
            Some(number) if !(1..=latest.0).contains(&number.0) => {
                return Err(Error::no_such("attempt", number));
            }
            Some(number) => number,
            None if follow && state == cfleet_api_types::State::Queued => AttemptNumber(latest.0 + 1),
            None => latest,
        };
        let follows_later_attempts = follow && query.attempt.is_none();
        let (sender, mut receiver) = mpsc::channel(4);
        let changes = self.store.signals.instance(id);
        let mut reader = Reader {
            service: self,
            caller,
            id,
            follow,
            follows_later_attempts,
            sender: sender.clone(),
            changes,
            offset: 0,
        };
        tokio::spawn(async move {
            let shutdown = reader.service.context.shutdown.clone();
            let stopping = || store::Error::Unavailable("the replica is stopping".into());
            let outcome = tokio::select! {
                outcome = reader.read_from(first) => outcome,
                () = shutdown.cancelled() => Err(stopping().into()),
                () = sender.closed() => Ok(()),
            };
            if let Err(error) = outcome {
                sender.send(Err(error)).await.ok();
            }
        });
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)))
    }

    /// Returns the log that was collected from an attempt, which is empty if there is none.
    pub(super) async fn stored_log(&self, id: InstanceId, number: AttemptNumber) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        if let Some(mut log) = self.store.open_output(id, number, OutputName::Log).await? {
            log.content.read_to_end(&mut text).await.map_err(unreadable)?;
        }
        Ok(text)
    }
}

fn unreadable(error: std::io::Error) -> store::Error {
    error.downcast().unwrap_or_else(|error| store::Error::Failed(format!("a stored log is damaged: {error}")))
}

/// The task that reads logs for one request, and sends them to its response.
struct Reader {
    service: Arc<Service>,
    caller: Caller,
    id: InstanceId,
    /// Whether to wait for more of the log until the attempt ends.
    follow: bool,
    /// Whether to go on to the next attempt's log when this one's ends.
    follows_later_attempts: bool,
    sender: mpsc::Sender<Result<Bytes>>,
    changes: Signal,
    /// How much of the current attempt's log has been passed on.
    offset: u64,
}

impl Reader {
    async fn read_from(&mut self, first: AttemptNumber) -> Result<()> {
        self.read_attempt(first).await?;
        let mut number = first;
        while self.follows_later_attempts
            && self.service.store.numbered_attempt(self.id, number).await?.is_some()
        {
            number.0 += 1;
            self.read_attempt(number).await?;
        }
        Ok(())
    }

    /// Passes on one attempt's log. With `follow`, it waits for the attempt if the instance may yet have it.
    async fn read_attempt(&mut self, number: AttemptNumber) -> Result<()> {
        self.offset = 0;
        loop {
            let Some((attempt, endpoint)) = self.service.store.numbered_attempt(self.id, number).await?
            else {
                match self.service.instance_state(&self.caller, self.id).await? {
                    (_, latest) if (1..=latest.0).contains(&number.0) => {}
                    (state, _) if state.has_ended() || !self.follow => return Ok(()),
                    _ => self.changes.wait(INSTANCE_POLL).await,
                }
                continue;
            };
            if !attempt.container.may_be_alive() {
                return self.read_stored(&attempt).await;
            }
            let is_last_try = !self.follow || attempt.state.has_ended();
            let agent = self.service.context.agents.at(endpoint);
            let outcome = match attempt.container {
                _ if !attempt.is_reachable => Err(agents::Error::NotSent("it is unreachable".into())),
                ContainerState::Pending => Ok(()),
                _ if is_last_try => self.read_live(&agent, &attempt, LogRead::Snapshot).await,
                _ => {
                    let service = self.service.clone();
                    let id = self.id;
                    tokio::select! {
                        outcome = self.read_live(&agent, &attempt, LogRead::Follow) => outcome,
                        given_up = until_given_up(&service, id, number) => given_up.map(Ok)?,
                    }
                }
            };
            match outcome {
                Ok(()) if is_last_try => return Ok(()),
                Err(error) if is_last_try => return self.read_stored_and_explain(&attempt, error).await,
                Ok(()) => self.changes.wait(INSTANCE_POLL).await,
                Err(_) => self.changes.wait(RECONNECT_PAUSE).await,
            }
        }
    }

    async fn read_live(
        &mut self,
        agent: &Agent,
        attempt: &TrackedAttempt,
        mode: LogRead,
    ) -> agents::Result<()> {
        let container = attempt.container_name();
        let opening = agent.log(&container, self.offset, mode);
        let LogStream { mut offset, mut body } = match mode {
            LogRead::Follow => opening.await?,
            LogRead::Snapshot => timeout(OPENING_TIMEOUT, opening)
                .await
                .map_err(|_| agents::Error::Unanswered("timed out".into()))??,
        };
        let cut_off = sleep(SNAPSHOT_TIME);
        tokio::pin!(cut_off);
        loop {
            let chunk = match mode {
                LogRead::Follow => body.chunk().await?,
                LogRead::Snapshot if attempt.agent_id.is_some() => agents::next_chunk(&mut body).await?,
                LogRead::Snapshot => tokio::select! {
                    chunk = body.chunk() => chunk?,
                    () = &mut cut_off => None,
                },
            };
            let Some(chunk) = chunk else { return Ok(()) };
            let length = chunk.len() as u64;
            self.pass_on(offset, chunk).await;
            offset += length;
        }
    }

    /// Reads the log that was collected, and then any pieces that were saved while it ran and reach further.
    async fn read_stored(&mut self, attempt: &TrackedAttempt) -> Result<()> {
        let store = self.service.store.clone();
        if let Some(log) = store.open_output(self.id, attempt.number, OutputName::Log).await? {
            self.pass_on_all(log.span.start, log.content).await?;
        }
        let mut last_start = None;
        loop {
            let pieces = store.log_pieces(attempt.id, last_start).await?;
            let Some(last) = pieces.last() else { return Ok(()) };
            last_start = Some(last.span.start);
            for piece in pieces {
                self.pass_on_all(piece.span.start, GzipDecoder::new(&piece.gzipped[..])).await?;
            }
        }
    }

    /// Falls back on the stored log after the node has failed, and says that the rest is missing. It says nothing if
    /// the container has been collected since the attempt was read, because the stored log is then complete.
    async fn read_stored_and_explain(
        &mut self,
        attempt: &TrackedAttempt,
        error: agents::Error,
    ) -> Result<()> {
        let number = attempt.number;
        let now = self.service.store.attempt(attempt.id).await?;
        self.read_stored(attempt).await?;
        if now.is_some_and(|(attempt, _)| attempt.container.may_be_alive()) {
            let notice = format!(
                "[cfleet: the rest of the log of attempt {number} is kept on its node, \
                 which cannot be read now: {error}]\n"
            );
            self.send(notice.into()).await;
        }
        Ok(())
    }

    async fn pass_on_all(&mut self, mut start: u64, text: impl AsyncRead + Unpin) -> Result<()> {
        let mut chunks = ReaderStream::with_capacity(text, PIECE_BYTES);
        while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
            let length = chunk.len() as u64;
            self.pass_on(start, chunk).await;
            start += length;
            // Skipping what a follower has seen already never waits, so other tasks must be given a turn here.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Passes on what is new in `bytes`, which begin at `start`.
    async fn pass_on(&mut self, start: u64, bytes: Bytes) {
        if start > self.offset {
            self.send(dropped_log_notice(start - self.offset).into()).await;
            self.offset = start;
        }
        let end = start + bytes.len() as u64;
        if end > self.offset {
            self.send(bytes.slice((self.offset - start) as usize..)).await;
            self.offset = end;
        }
    }

    async fn send(&self, bytes: Bytes) {
        self.sender.send(Ok(bytes)).await.ok();
    }
}

/// Returns once the attempt's node is unreachable, or its container is removed. A stream has no timeout, so this is
/// what ends one from a node that has gone silent.
async fn until_given_up(service: &Service, id: InstanceId, number: AttemptNumber) -> Result<()> {
    let mut changes = service.store.signals.instance(id);
    loop {
        changes.wait(INSTANCE_POLL).await;
        let attempt = service.store.numbered_attempt(id, number).await?;
        if attempt
            .is_none_or(|(attempt, _)| !attempt.is_reachable || attempt.container == ContainerState::Removed)
        {
            return Ok(());
        }
    }
}
