//! The routes for sharing a desk with colleagues.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cfleet_api_types::{NewShare, Page, PageQuery, Share, ShareChange, ShareId};
use cfleet_runtime::http::{Path, Query};
use utoipa_axum::routes;

use super::body::Input;
use super::{Reply, Routes, Shared};
use crate::service::Caller;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(shares, share)).routes(routes!(change_share, delete_share))
}

/// Lists the shares that the caller has given or been given.
#[utoipa::path(get, path = "/api/shares", params(PageQuery), responses((status = OK, body = Page<Share>)))]
async fn shares(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Share>>> {
    Ok(Json(service.shares(&caller, &page).await?))
}

/// Shares the caller's own desk with a colleague, or changes that colleague's role.
///
/// This needs a login, and an API token is refused.
#[utoipa::path(post, path = "/api/shares", request_body = NewShare, responses((status = OK, body = Share)))]
async fn share(
    State(service): Shared,
    caller: Caller,
    Input(request): Input<NewShare>,
) -> Reply<Json<Share>> {
    Ok(Json(service.share(&caller, request).await?))
}

/// Turns on or off the notifications of a desk that is shared with the caller.
#[utoipa::path(patch, path = "/api/shares/{id}", request_body = ShareChange, responses((status = OK, body = Share)))]
async fn change_share(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<ShareId>,
    Input(change): Input<ShareChange>,
) -> Reply<Json<Share>> {
    Ok(Json(service.change_share(&caller, id, change).await?))
}

/// Ends a share. Either of its users may do so.
#[utoipa::path(delete, path = "/api/shares/{id}", responses((status = NO_CONTENT)))]
async fn delete_share(State(service): Shared, caller: Caller, Path(id): Path<ShareId>) -> Reply<StatusCode> {
    service.delete_share(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
