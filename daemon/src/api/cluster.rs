use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use cfleet_api::{Cluster, Event, EventFilter, Page, PageQuery, Version};
use cfleet_service::http::Query;
use utoipa_axum::routes;

use super::{Reply, Routes, Shared};
use crate::service::Caller;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(health))
        .routes(routes!(alive))
        .routes(routes!(version))
        .routes(routes!(metrics))
        .routes(routes!(events))
        .routes(routes!(cluster))
        .routes(routes!(hold))
        .routes(routes!(resume))
}

/// Readiness: whether this replica can reach Postgres.
#[utoipa::path(get, path = "/health", security(()), responses((status = OK, body = String)))]
async fn health(State(service): Shared) -> Reply<&'static str> {
    service.check_readiness().await?;
    Ok("Healthy")
}

/// Liveness: answers whatever the state of Postgres.
#[utoipa::path(get, path = "/alive", security(()), responses((status = OK, body = String)))]
async fn alive() -> &'static str {
    "Healthy"
}

#[utoipa::path(get, path = "/version", security(()), responses((status = OK, body = Version)))]
async fn version() -> Json<Version> {
    Json(Version {
        product_version: cfleet_service::VERSION.to_owned(),
        protocol_version: cfleet_protocol::VERSION,
    })
}

/// For Prometheus.
#[utoipa::path(get, path = "/metrics", security(()), responses((status = OK, body = String)))]
async fn metrics(State(service): Shared) -> impl IntoResponse {
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, content_type)], service.render_metrics().await)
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

/// Stops placing work. What runs keeps running.
#[utoipa::path(post, path = "/api/cluster/hold", responses((status = OK, body = Cluster)))]
async fn hold(State(service): Shared, caller: Caller) -> Reply<Json<Cluster>> {
    Ok(Json(service.set_held(&caller, true).await?))
}

#[utoipa::path(post, path = "/api/cluster/resume", responses((status = OK, body = Cluster)))]
async fn resume(State(service): Shared, caller: Caller) -> Reply<Json<Cluster>> {
    Ok(Json(service.set_held(&caller, false).await?))
}
