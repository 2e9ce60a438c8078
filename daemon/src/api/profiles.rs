//! The routes for copy profiles and their journals.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cfleet_api_types::{JournalEntry, JournalFilter, NewProfile, Page, PageQuery, Profile, ProfileId};
use cfleet_copy_engine::Mode;
use cfleet_runtime::http::{Path, Query};
use utoipa_axum::routes;

use super::body::Input;
use super::extract::Key;
use super::{Reply, Routes, Shared};
use crate::service::Caller;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(profiles, add_profile))
        .routes(routes!(profile, delete_profile))
        .routes(routes!(start_profile))
        .routes(routes!(pause_profile))
        .routes(routes!(stop_profile))
        .routes(routes!(flatten_profile))
        .routes(routes!(journal))
        .routes(routes!(resolve_entry))
}

/// Lists the caller's copy profiles.
#[utoipa::path(
    get,
    path = "/api/copy/profiles",
    params(PageQuery),
    responses((status = OK, body = Page<Profile>))
)]
async fn profiles(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Profile>>> {
    Ok(Json(service.profiles(&caller, &page).await?))
}

/// Creates a copy profile for a source account.
///
/// The profile begins stopped, and without destinations.
#[utoipa::path(
    post,
    path = "/api/copy/profiles",
    params(Key),
    request_body = NewProfile,
    responses((status = CREATED, body = Profile))
)]
async fn add_profile(
    State(service): Shared,
    caller: Caller,
    Key(key): Key,
    Input(request): Input<NewProfile>,
) -> Reply<(StatusCode, Json<Profile>)> {
    Ok((StatusCode::CREATED, Json(service.add_profile(&caller, request, key).await?)))
}

/// Returns one copy profile, with its destinations.
#[utoipa::path(get, path = "/api/copy/profiles/{id}", responses((status = OK, body = Profile)))]
async fn profile(State(service): Shared, caller: Caller, Path(id): Path<ProfileId>) -> Reply<Json<Profile>> {
    Ok(Json(service.profile(&caller, id).await?))
}

/// Deletes a stopped profile with its journal.
#[utoipa::path(delete, path = "/api/copy/profiles/{id}", responses((status = NO_CONTENT)))]
async fn delete_profile(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<ProfileId>,
) -> Reply<StatusCode> {
    service.delete_profile(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Starts a profile, so that the source's trades are copied to its destinations.
#[utoipa::path(post, path = "/api/copy/profiles/{id}/start", responses((status = OK, body = Profile)))]
async fn start_profile(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<ProfileId>,
) -> Reply<Json<Profile>> {
    Ok(Json(service.set_mode(&caller, id, Mode::Running).await?))
}

/// Pauses a profile, so that it opens no new copies.
///
/// The source's closes and stops are still copied.
#[utoipa::path(post, path = "/api/copy/profiles/{id}/pause", responses((status = OK, body = Profile)))]
async fn pause_profile(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<ProfileId>,
) -> Reply<Json<Profile>> {
    Ok(Json(service.set_mode(&caller, id, Mode::Paused).await?))
}

/// Stops a profile, so that nothing more is copied.
///
/// Its host releases the lease, and leaves all positions as they are.
#[utoipa::path(post, path = "/api/copy/profiles/{id}/stop", responses((status = OK, body = Profile)))]
async fn stop_profile(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<ProfileId>,
) -> Reply<Json<Profile>> {
    Ok(Json(service.set_mode(&caller, id, Mode::Stopped).await?))
}

/// Closes all of a profile's copies, and blocks new ones until it is started again.
#[utoipa::path(post, path = "/api/copy/profiles/{id}/flatten", responses((status = OK, body = Profile)))]
async fn flatten_profile(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<ProfileId>,
) -> Reply<Json<Profile>> {
    Ok(Json(service.set_mode(&caller, id, Mode::Flattened).await?))
}

/// Lists a profile's journal, which records what was copied or skipped, newest first.
#[utoipa::path(
    get,
    path = "/api/copy/profiles/{id}/journal",
    params(JournalFilter, PageQuery),
    responses((status = OK, body = Page<JournalEntry>))
)]
async fn journal(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<ProfileId>,
    Query(filter): Query<JournalFilter>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<JournalEntry>>> {
    Ok(Json(service.journal(&caller, id, &filter, &page).await?))
}

/// Gives up waiting for an order that is in doubt.
///
/// Only a partial close is sent again. A position that the order opened is adopted if it appears later.
#[utoipa::path(
    post,
    path = "/api/copy/profiles/{id}/journal/{entry}/resolve",
    responses((status = NO_CONTENT))
)]
async fn resolve_entry(
    State(service): Shared,
    caller: Caller,
    Path((id, entry)): Path<(ProfileId, i64)>,
) -> Reply<StatusCode> {
    service.resolve_entry(&caller, id, entry).await?;
    Ok(StatusCode::NO_CONTENT)
}
