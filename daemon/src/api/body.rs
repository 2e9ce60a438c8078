//! JSON request bodies, read so that no caller can use up the replica's memory.
//!
//! A large body goes to a temporary file as it arrives, so a slow sender costs only disk. It is then parsed and
//! handled within the replica's memory budget.

use std::io::{self, Read, Seek};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{BodyDataStream, Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use cfleet_runtime::http::Rejection;
use cfleet_runtime::{blocking, lock};
use cfleet_types::{MIB, UserId, parse_strictly};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio::time::timeout;

use super::Reply;
use super::json_shape::JsonShape;
use crate::service::{Error, Service};

/// A body up to this size stays in memory. It is also the most that a caller who has not logged in may send.
const SMALL_BODY_BYTES: usize = 16 * 1024;
/// How long a large body may wait behind others of the same user.
const TURN_TIMEOUT: Duration = Duration::from_secs(120);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(900);

/// A JSON request body of at most `LIMIT` bytes, without unknown fields. An empty body reads as `{}`.
pub struct Input<T, const LIMIT: usize = MIB>(pub T);

/// Keeps a large body's permits and its memory reservation until its handler has returned.
#[derive(Clone, Default)]
struct BodyPermits(Arc<Mutex<Option<Box<dyn Send>>>>);

/// The middleware that gives each request a place for the permits of its body.
pub async fn keep_permits_until_handled(mut request: Request, next: Next) -> Response {
    let permits = BodyPermits::default();
    request.extensions_mut().insert(permits.clone());
    next.run(request).await
}

impl<T: DeserializeOwned + Send + 'static, const LIMIT: usize> FromRequest<Arc<Service>> for Input<T, LIMIT> {
    type Rejection = Rejection;

    async fn from_request(request: Request, service: &Arc<Service>) -> Reply<Self> {
        let (parts, body) = request.into_parts();
        let user = parts.extensions.get::<UserId>().copied();
        let limit = if user.is_some() { LIMIT } else { SMALL_BODY_BYTES };
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large(limit));
        }
        let mut chunks = body.into_data_stream();
        let mut head = Vec::new();
        while head.len() <= SMALL_BODY_BYTES {
            match chunks.try_next().await.map_err(Rejection::bad_request)? {
                Some(chunk) => head.extend_from_slice(&chunk),
                None => return parse(head).map(Self),
            }
        }

        let user = user.ok_or_else(|| too_large(limit))?;
        let upload = timeout(TURN_TIMEOUT, service.body_limits().on_disk.take(user))
            .await
            .map_err(|_| Error::Throttled)?;
        let too_slow = |_| Rejection::new(StatusCode::REQUEST_TIMEOUT, "The body took too long to arrive");
        let (mut file, shape) =
            timeout(UPLOAD_TIMEOUT, spool(head, chunks, limit)).await.map_err(too_slow)??;
        let turn = service.body_limits().in_progress.take(user).await;
        let memory = service.body_limits().memory.reserve(shape.parsed_size()).await;
        // The permits move to the parsing thread, since that does not stop when the caller hangs up.
        let permits = (upload, turn, memory);
        let (parsed, permits) = blocking(move || {
            let mut bytes = Vec::with_capacity(shape.bytes);
            let read = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
            (read.map_err(no_room).and_then(|_| parse(bytes)), permits)
        })
        .await;
        if let Some(BodyPermits(slot)) = parts.extensions.get() {
            *lock(slot) = Some(Box::new(permits));
        }
        parsed.map(Self)
    }
}

/// Writes a body to a temporary file, and measures it on the way. `head` is the part that has been read already.
async fn spool(head: Vec<u8>, rest: BodyDataStream, limit: usize) -> Reply<(std::fs::File, JsonShape)> {
    let mut file = temporary_file()?;
    let mut shape = JsonShape::default();
    let mut chunks = stream::iter([Ok(Bytes::from(head))]).chain(rest);
    while let Some(chunk) = chunks.try_next().await.map_err(Rejection::bad_request)? {
        shape.extend(&chunk).map_err(Rejection::bad_request)?;
        if shape.bytes > limit {
            return Err(too_large(limit));
        }
        file.write_all(&chunk).await.map_err(no_room)?;
    }
    file.flush().await.map_err(no_room)?;
    Ok((file.into_std().await, shape))
}

fn temporary_file() -> Reply<tokio::fs::File> {
    // A container with a read-only root may have no other place to write.
    let file = tempfile::tempfile().or_else(|_| tempfile::tempfile_in("/dev/shm"));
    file.map(tokio::fs::File::from_std).map_err(no_room)
}

/// Moves a large reply to a temporary file, so that it takes no memory while it is being sent.
pub async fn temporary_copy(bytes: Vec<u8>) -> Reply<tokio::fs::File> {
    let mut file = temporary_file()?;
    file.write_all(&bytes).await.map_err(no_room)?;
    file.flush().await.and(file.rewind().await).map_err(no_room)?;
    Ok(file)
}

fn parse<T: DeserializeOwned>(bytes: Vec<u8>) -> Reply<T> {
    parse_strictly(if bytes.is_empty() { b"{}" } else { &bytes }).map_err(Rejection::bad_request)
}

fn too_large(limit: usize) -> Rejection {
    let limit = if limit < MIB { format!("{} KiB", limit / 1024) } else { format!("{} MiB", limit / MIB) };
    Rejection::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("The body is larger than this route's limit of {limit}"),
    )
}

fn no_room(error: io::Error) -> Rejection {
    tracing::error!("cannot keep a body in a temporary file: {error}");
    Rejection::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "The coordinator has no room for the body; its log says why",
    )
}
