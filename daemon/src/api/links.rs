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

/// The first step of linking accounts by OAuth.
#[utoipa::path(get, path = "/api/copy/consent", params(ConsentQuery), responses((status = OK, body = Consent)))]
async fn consent(
    State(service): Shared,
    caller: Caller,
    Query(query): Query<ConsentQuery>,
) -> Reply<Json<Consent>> {
    Ok(Json(service.consent(&caller, query.redirect_uri)?))
}

#[utoipa::path(get, path = "/api/copy/links", params(PageQuery), responses((status = OK, body = Page<Link>)))]
async fn links(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Link>>> {
    Ok(Json(service.links(&caller, &page).await?))
}

#[utoipa::path(post, path = "/api/copy/links", params(Key), request_body = NewLink, responses((status = CREATED, body = Link)))]
async fn add_link(
    State(service): Shared,
    caller: Caller,
    Key(key): Key,
    Input(request): Input<NewLink>,
) -> Reply<(StatusCode, Json<Link>)> {
    Ok((StatusCode::CREATED, Json(service.add_link(&caller, request, key).await?)))
}

#[utoipa::path(get, path = "/api/copy/links/{id}", responses((status = OK, body = Link)))]
async fn link(State(service): Shared, caller: Caller, Path(id): Path<LinkId>) -> Reply<Json<Link>> {
    Ok(Json(service.link(&caller, id).await?))
}

#[utoipa::path(delete, path = "/api/copy/links/{id}", responses((status = NO_CONTENT)))]
async fn delete_link(State(service): Shared, caller: Caller, Path(id): Path<LinkId>) -> Reply<StatusCode> {
    service.delete_link(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Has its tokens refreshed now. `refreshedAt` changes once that is done.
#[utoipa::path(post, path = "/api/copy/links/{id}/refresh", responses((status = ACCEPTED, body = Link)))]
async fn refresh_link(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<LinkId>,
) -> Reply<(StatusCode, Json<Link>)> {
    Ok((StatusCode::ACCEPTED, Json(service.refresh_link(&caller, id).await?)))
}
