//! The routes of the kill switch.

use axum::Json;
use axum::extract::State;
use cfleet_api_types::{Flattening, FlatteningId, Page, PageQuery, Panic};
use cfleet_runtime::http::{Path, Query};
use cfleet_types::{InstanceId, Name};
use utoipa_axum::routes;

use super::{Reply, Routes, Shared};
use crate::service::Caller;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(flatten_account))
        .routes(routes!(flatten_run))
        .routes(routes!(flatten_all_accounts))
        .routes(routes!(flattenings))
        .routes(routes!(flattening))
        .routes(routes!(cancel_flattening))
}

/// Stops an account's bots and copying, cancels its orders, and closes all its positions.
///
/// The reply comes as soon as the flattening is stored. If the account is a source, its followers' copies are closed
/// too. While a flattening of the account is unfinished, asking again returns that one.
#[utoipa::path(post, path = "/api/trading-accounts/{login}/flatten", responses((status = OK, body = Flattening)))]
async fn flatten_account(
    State(service): Shared,
    caller: Caller,
    Path(login): Path<Name>,
) -> Reply<Json<Flattening>> {
    Ok(Json(service.flatten_account(&caller, login.as_str()).await?))
}

/// Stops a run, and then closes the positions that are attributed to it.
#[utoipa::path(post, path = "/api/instances/{id}/flatten", responses((status = OK, body = Flattening)))]
async fn flatten_run(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<InstanceId>,
) -> Reply<Json<Flattening>> {
    Ok(Json(service.flatten_run(&caller, id).await?))
}

/// Flattens all of the caller's linked accounts, and stops the cBots on all other accounts.
#[utoipa::path(post, path = "/api/panic", responses((status = OK, body = Panic)))]
async fn flatten_all_accounts(State(service): Shared, caller: Caller) -> Reply<Json<Panic>> {
    Ok(Json(service.panic(&caller).await?))
}

/// Lists the caller's flattenings, newest first.
#[utoipa::path(get, path = "/api/flattenings", params(PageQuery), responses((status = OK, body = Page<Flattening>)))]
async fn flattenings(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Flattening>>> {
    Ok(Json(service.flattenings(&caller, &page).await?))
}

/// Returns one flattening, with its progress.
#[utoipa::path(get, path = "/api/flattenings/{id}", responses((status = OK, body = Flattening)))]
async fn flattening(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<FlatteningId>,
) -> Reply<Json<Flattening>> {
    Ok(Json(service.flattening(&caller, id).await?))
}

/// Ends a flattening. The bots and the copying that it has stopped stay stopped.
#[utoipa::path(post, path = "/api/flattenings/{id}/cancel", responses((status = OK, body = Flattening)))]
async fn cancel_flattening(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<FlatteningId>,
) -> Reply<Json<Flattening>> {
    Ok(Json(service.cancel_flattening(&caller, id).await?))
}
