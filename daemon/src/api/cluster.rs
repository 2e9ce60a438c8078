//! The routes for the cluster as a whole, and the probes of one replica's health.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use cfleet_api_types::{Cluster, ClusterStatus, Event, EventFilter, Page, PageQuery, Version};
use cfleet_runtime::http::{Query, Rejection};
use utoipa_axum::routes;

use super::{Reply, Routes, Shared};
use crate::service::Caller;

/// Returns the routes that need no token, and that `cfleetd mcp` serves too.
pub fn probes() -> Routes {
    Routes::new().routes(routes!(health)).routes(routes!(alive)).routes(routes!(version))
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(metrics))
        .routes(routes!(events))
        .routes(routes!(cluster))
        .routes(routes!(status))
        .routes(routes!(hold))
        .routes(routes!(resume))
}

/// Reports whether this replica is ready, which means that it can reach Postgres.
#[utoipa::path(get, path = "/health", security(()), responses((status = OK, body = String)))]
async fn health(State(service): Shared) -> Reply<&'static str> {
    service.check_readiness().await?;
    Ok("Healthy")
}

/// Reports whether this replica is alive.
///
/// It fails only if one of the replica's loops is stuck, whatever the state of Postgres.
#[utoipa::path(get, path = "/alive", security(()), responses((status = OK, body = String)))]
async fn alive(State(service): Shared) -> Reply<&'static str> {
    match service.stuck_loops().pop() {
        Some(name) => Err(Rejection::new(StatusCode::SERVICE_UNAVAILABLE, format!("The {name} is stuck"))),
        None => Ok("Healthy"),
    }
}

/// Returns the release of this replica, and the version of its node protocol.
#[utoipa::path(get, path = "/version", security(()), responses((status = OK, body = Version)))]
async fn version() -> Json<Version> {
    Json(Version {
        product_version: cfleet_runtime::VERSION.to_owned(),
        protocol_version: cfleet_protocol::VERSION,
    })
}

/// Returns the metrics of this replica and of the cluster, for Prometheus.
#[utoipa::path(get, path = "/metrics", security(()), responses((status = OK, body = String)))]
async fn metrics(State(service): Shared) -> impl IntoResponse {
    cfleet_runtime::metrics::reply(&service.gather_metrics().await)
}

/// Lists the events that the caller may see, newest first.
///
/// With `nodeId`, only the node's own events are listed.
#[utoipa::path(
    get,
    path = "/api/events",
    params(EventFilter, PageQuery),
    responses((status = OK, body = Page<Event>))
)]
async fn events(
    State(service): Shared,
    caller: Caller,
    Query(filter): Query<EventFilter>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Event>>> {
    Ok(Json(service.events(&caller, &filter, &page).await?))
}

/// Returns whether the cluster is held, and since when.
#[utoipa::path(get, path = "/api/cluster", responses((status = OK, body = Cluster)))]
async fn cluster(State(service): Shared, caller: Caller) -> Reply<Json<Cluster>> {
    Ok(Json(service.cluster(&caller).await?))
}

/// Returns the replicas, and the counts of nodes, instances and copy profiles.
///
/// Only admins and the owner may read this.
#[utoipa::path(get, path = "/api/status", responses((status = OK, body = ClusterStatus)))]
async fn status(State(service): Shared, caller: Caller) -> Reply<Json<ClusterStatus>> {
    Ok(Json(service.status(&caller).await?))
}

/// Holds the cluster, which stops the placing of work and all copying.
///
/// Containers keep running.
#[utoipa::path(post, path = "/api/cluster/hold", responses((status = OK, body = Cluster)))]
async fn hold(State(service): Shared, caller: Caller) -> Reply<Json<Cluster>> {
    Ok(Json(service.hold(&caller).await?))
}

/// Ends the hold, so that work is placed and trades are copied again.
#[utoipa::path(post, path = "/api/cluster/resume", responses((status = OK, body = Cluster)))]
async fn resume(State(service): Shared, caller: Caller) -> Reply<Json<Cluster>> {
    Ok(Json(service.resume(&caller).await?))
}
