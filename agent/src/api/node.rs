//! The routes that concern the node as a whole.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use cfleet_protocol::{Info, VERSION};
use cfleet_runtime::blocking;
use cfleet_runtime::http::Query;
use cfleet_runtime::loops::LoopStatus;
use cfleet_types::UserId;
use serde::Deserialize;

use super::{Reply, Shared, unavailable};
use crate::stats;

pub async fn info(State(node): Shared) -> Json<Info> {
    Json(Info {
        product_version: node.version.to_string(),
        protocol_version: VERSION,
        cfleet: Some(node.profile()),
    })
}

pub async fn machine_stats(State(node): Shared) -> Reply {
    let stats = blocking(move || stats::measure(&node.machine.layout)).await.map_err(unavailable)?;
    Ok(Json(stats).into_response())
}

/// The query of `POST /api/node/clean`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CleanQuery {
    /// The user whose caches are to go. If it is absent, those of all users go.
    user_id: Option<UserId>,
}

/// Discards the caches of market data that no container is using.
pub async fn clean(State(node): Shared, Query(query): Query<CleanQuery>) -> Reply<()> {
    node.attempt_table.clean_caches(query.user_id, |_| true).await.map_err(unavailable)
}

/// Reports how the agent's loops are doing, for `doctor`.
pub async fn loops(State(node): Shared) -> Json<Vec<LoopStatus>> {
    Json(node.machine.loops.statuses())
}

/// Answers a Prometheus scrape.
pub async fn metrics(State(node): Shared) -> Response {
    cfleet_runtime::metrics::reply(&crate::metrics::gather(&node))
}
