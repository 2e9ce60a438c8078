//! The routes for pools of nodes, and for the join tokens with which nodes enrol.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cfleet_api_types::{IssuedJoinToken, JoinToken, JoinTokenId, NewJoinToken, Page, PageQuery, Pool};
use cfleet_runtime::http::{Path, Query};
use utoipa_axum::routes;

use super::body::Input;
use super::{Reply, Routes, Shared};
use crate::service::Caller;
use crate::settings::NodesUi;

/// Returns the routes, which are hidden together with those of nodes.
pub fn routes(shown: NodesUi) -> Routes {
    if shown == NodesUi::Hidden {
        return Routes::new();
    }
    Routes::new()
        .routes(routes!(pools))
        .routes(routes!(join_tokens, add_join_token))
        .routes(routes!(revoke_join_token))
}

/// Lists the pools of disposable backtest nodes, each with its latest changes of size.
#[utoipa::path(get, path = "/api/pools", responses((status = OK, body = Page<Pool>)))]
async fn pools(State(service): Shared, caller: Caller) -> Reply<Json<Page<Pool>>> {
    Ok(Json(service.pools(&caller).await?))
}

/// Lists the join tokens that admins have made, newest first.
#[utoipa::path(get, path = "/api/join-tokens", params(PageQuery), responses((status = OK, body = Page<JoinToken>)))]
async fn join_tokens(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<JoinToken>>> {
    Ok(Json(service.join_tokens(&caller, &page).await?))
}

/// Makes a join token. The reply is the only place where it is ever shown.
#[utoipa::path(
    post,
    path = "/api/join-tokens",
    request_body = NewJoinToken,
    responses((status = CREATED, body = IssuedJoinToken))
)]
async fn add_join_token(
    State(service): Shared,
    caller: Caller,
    Input(request): Input<NewJoinToken>,
) -> Reply<(StatusCode, Json<IssuedJoinToken>)> {
    Ok((StatusCode::CREATED, Json(service.add_join_token(&caller, request).await?)))
}

/// Revokes a join token. The nodes that have enrolled with it stay.
#[utoipa::path(delete, path = "/api/join-tokens/{id}", responses((status = NO_CONTENT)))]
async fn revoke_join_token(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<JoinTokenId>,
) -> Reply<StatusCode> {
    service.revoke_join_token(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
