use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use cfleet_api_types::{Cluster, ClusterStatus, Event, EventFilter, Page, PageQuery, Version};
use cfleet_runtime::http::{Query, Rejection};
use utoipa_axum::routes;

use super::{Reply, Routes, Shared};
use crate::service::Caller;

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

/// Readiness: whether this replica can reach Postgres.
#[utoipa::path(get, path = "/health", security(()), responses((status = OK, body = String)))]
async fn health(State(service): Shared) -> Reply<&'static str> {
    service.check_readiness().await?;
    Ok("Healthy")
}

/// Liveness: fails only if a loop is stuck, whatever the state of Postgres.
#[utoipa::path(get, path = "/alive", security(()), responses((status = OK, body = String)))]
async fn alive(State(service): Shared) -> Reply<&'static str> {
    let failure = |name| Rejection::new(StatusCode::SERVICE_UNAVAILABLE, format!("The {name} is stuck"));
    service.stuck_loops().pop().map(failure).map_or(Ok("Healthy"), Err)
}

#[utoipa::path(get, path = "/version", security(()), responses((status = OK, body = Version)))]
async fn version() -> Json<Version> {
    Json(Version {
        product_version: cfleet_runtime::VERSION.to_owned(),
        protocol_version: cfleet_protocol::VERSION,
    })
}

/// For Prometheus.
#[utoipa::path(get, path = "/metrics", security(()), responses((status = OK, body = String)))]
async fn metrics(State(service): Shared) -> impl IntoResponse {
    cfleet_runtime::metrics::reply(&service.gather_metrics().await)
}

/// Newest first. With `nodeId`, only the node's own events.
#[utoipa::path(get, path = "/api/events", params(EventFilter, PageQuery), responses((status = OK, body = Page<Event>)))]
async fn events(
    State(service): Shared,
    caller: Caller,
    Query(filter): Query<EventFilter>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Event>>> {
    Ok(Json(service.events(&caller, &filter, &page).await?))
}

#[utoipa::path(get, path = "/api/cluster", responses((status = OK, body = Cluster)))]
async fn cluster(State(service): Shared, caller: Caller) -> Reply<Json<Cluster>> {
    Ok(Json(service.cluster(&caller).await?))
}

#[utoipa::path(get, path = "/api/status", responses((status = OK, body = ClusterStatus)))]
async fn status(State(service): Shared, caller: Caller) -> Reply<Json<ClusterStatus>> {
    Ok(Json(service.status(&caller).await?))
}

/// Stops placing work, and all copying. Containers keep running.
#[utoipa::path(post, path = "/api/cluster/hold", responses((status = OK, body = Cluster)))]
async fn hold(State(service): Shared, caller: Caller) -> Reply<Json<Cluster>> {
    Ok(Json(service.set_held(&caller, true).await?))
}

#[utoipa::path(post, path = "/api/cluster/resume", responses((status = OK, body = Cluster)))]
async fn resume(State(service): Shared, caller: Caller) -> Reply<Json<Cluster>> {
    Ok(Json(service.set_held(&caller, false).await?))
}
