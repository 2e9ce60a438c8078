//! The routes for links, which are the consents that give cfleet access to broker accounts.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cfleet_api_types::{Consent, ConsentQuery, Link, LinkId, NewLink, Page, PageQuery};
use cfleet_runtime::http::{Path, Query};
use utoipa_axum::routes;

use super::body::Input;
use super::extract::Key;
use super::{Reply, Routes, Shared};
use crate::service::Caller;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(consent))
        .routes(routes!(links, add_link))
        .routes(routes!(link, delete_link))
        .routes(routes!(refresh_link))
}

/// Returns the URL of cTrader's consent page.
///
/// This is the first step of linking accounts by OAuth. The page ends in a code, which `POST /api/copy/links` takes.
#[utoipa::path(
    get,
    path = "/api/copy/consent",
    params(ConsentQuery),
    responses((status = OK, body = Consent))
)]
async fn consent(
    State(service): Shared,
    caller: Caller,
    Query(query): Query<ConsentQuery>,
) -> Reply<Json<Consent>> {
    Ok(Json(service.consent(&caller, query.redirect_uri)?))
}

/// Lists the caller's links, with their broker accounts.
#[utoipa::path(get, path = "/api/copy/links", params(PageQuery), responses((status = OK, body = Page<Link>)))]
async fn links(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Link>>> {
    Ok(Json(service.links(&caller, &page).await?))
}

/// Links broker accounts for copy trading.
///
/// The body has either the code from the consent page, or an access token and a refresh token.
#[utoipa::path(
    post,
    path = "/api/copy/links",
    params(Key),
    request_body = NewLink,
    responses((status = CREATED, body = Link))
)]
async fn add_link(
    State(service): Shared,
    caller: Caller,
    Key(key): Key,
    Input(request): Input<NewLink>,
) -> Reply<(StatusCode, Json<Link>)> {
    Ok((StatusCode::CREATED, Json(service.add_link(&caller, request, key).await?)))
}

/// Returns one link, with its broker accounts.
#[utoipa::path(get, path = "/api/copy/links/{id}", responses((status = OK, body = Link)))]
async fn link(State(service): Shared, caller: Caller, Path(id): Path<LinkId>) -> Reply<Json<Link>> {
    Ok(Json(service.link(&caller, id).await?))
}

/// Deletes a link with its tokens.
///
/// It gets 409 while a profile uses one of the link's accounts.
#[utoipa::path(delete, path = "/api/copy/links/{id}", responses((status = NO_CONTENT)))]
async fn delete_link(State(service): Shared, caller: Caller, Path(id): Path<LinkId>) -> Reply<StatusCode> {
    service.delete_link(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Asks for a link's tokens to be refreshed now.
///
/// The reply comes at once, and `refreshedAt` changes when the refresh is done.
#[utoipa::path(post, path = "/api/copy/links/{id}/refresh", responses((status = ACCEPTED, body = Link)))]
async fn refresh_link(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<LinkId>,
) -> Reply<(StatusCode, Json<Link>)> {
    Ok((StatusCode::ACCEPTED, Json(service.refresh_link(&caller, id).await?)))
}
