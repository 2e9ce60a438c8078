//! The routes that bring images and files to the node ahead of a start.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use cfleet_protocol::{Prefetch, Prefetched};
use cfleet_runtime::http::{Input, Path, Rejection};
use cfleet_runtime::{blocking, disk};
use cfleet_types::{Blob, Fingerprint};

use super::{Reply, Shared, check_image, unavailable};
use crate::layout::touch;

pub async fn prefetch(
    State(node): Shared,
    Input(Prefetch { image }): Input<Prefetch>,
) -> Reply<Json<Prefetched>> {
    check_image(&node, &image)?;
    Ok(Json(node.prefetches.request(&node.machine, image).await))
}

/// Says whether the agent has a file. Asking counts as using it, so it is not pruned before the start that follows.
pub async fn touch_file(State(node): Shared, Path(digest): Path<Fingerprint>) -> Reply<()> {
    disk::if_found(touch(&node.machine.layout.kept_file(digest)))
        .map_err(unavailable)?
        .ok_or_else(|| Rejection::not_found("This agent has no such file"))
}

/// Stores a file under its digest, so that starts can name it without carrying it.
pub async fn keep_file(State(node): Shared, Path(digest): Path<Fingerprint>, body: Body) -> Reply<()> {
    let content = axum::body::to_bytes(body, Blob::MAX_LEN).await.map_err(Rejection::bad_request)?;
    blocking(move || {
        if Fingerprint::of(&content) != digest {
            return Err(Rejection::bad_request("The content has another digest"));
        }
        disk::save(&node.machine.layout.kept_file(digest), &content).map_err(unavailable)
    })
    .await
}
