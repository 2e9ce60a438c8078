//! The routes for a user's storage quota.

use axum::Json;
use axum::extract::State;
use cfleet_api_types::{ClearStorage, StorageUsage};
use utoipa_axum::routes;

use super::body::Input;
use super::{Reply, Routes, Shared};
use crate::service::Caller;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(storage)).routes(routes!(clear_storage))
}

/// Returns how much the caller stores, and their quota.
#[utoipa::path(get, path = "/api/storage", responses((status = OK, body = StorageUsage)))]
async fn storage(State(service): Shared, caller: Caller) -> Reply<Json<StorageUsage>> {
    Ok(Json(service.storage(&caller).await?))
}

/// Deletes the logs, reports and input files of the caller's instances that have ended.
///
/// Their figures and home folders are kept.
#[utoipa::path(
    post,
    path = "/api/storage/clear",
    request_body = ClearStorage,
    responses((status = OK, body = StorageUsage))
)]
async fn clear_storage(
    State(service): Shared,
    caller: Caller,
    Input(ClearStorage { older_than }): Input<ClearStorage>,
) -> Reply<Json<StorageUsage>> {
    Ok(Json(service.clear_storage(&caller, older_than).await?))
}
