//! The routes for the destinations of a copy profile.

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use cfleet_api_types::{
    Destination, DestinationReport, EditQuery, NewDestination, Page, PreviewQuery, PreviewResult, ProfileId,
    ReportQuery, SettingsLock, SuggestionQuery, SymbolSheet,
};
use cfleet_copy_engine::symbols::{Sheet, Suggestion};
use cfleet_copy_engine::{DestinationId, Mode, Rules};
use cfleet_runtime::http::{Path, Query};
use utoipa_axum::routes;

use super::body::Input;
use super::extract::Key;
use super::{Reply, Routes, Shared};
use crate::service::Caller;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(destinations, add_destination))
        .routes(routes!(destination, set_rules, delete_destination))
        .routes(routes!(start_destination))
        .routes(routes!(pause_destination))
        .routes(routes!(flatten_destination))
        .routes(routes!(export_symbols))
        .routes(routes!(import_symbols))
        .routes(routes!(reset_guards))
        .routes(routes!(lock_settings))
        .routes(routes!(destination_report))
        .routes(routes!(suggest_symbols))
        .routes(routes!(preview))
}

/// Lists a profile's destinations, all on one page.
#[utoipa::path(
    get,
    path = "/api/copy/profiles/{id}/destinations",
    responses((status = OK, body = Page<Destination>))
)]
async fn destinations(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<ProfileId>,
) -> Reply<Json<Page<Destination>>> {
    Ok(Json(Page { items: service.profile(&caller, id).await?.destinations, next: None }))
}

/// Adds a destination to a profile.
///
/// Its rules are checked against both brokers. The reply has the rules as they were stored.
#[utoipa::path(
    post,
    path = "/api/copy/profiles/{id}/destinations",
    params(Key),
    request_body = NewDestination,
    responses((status = CREATED, body = Destination))
)]
async fn add_destination(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<ProfileId>,
    Key(key): Key,
    Input(request): Input<NewDestination>,
) -> Reply<(StatusCode, Json<Destination>)> {
    Ok((StatusCode::CREATED, Json(service.add_destination(&caller, id, request, key).await?)))
}

/// Replaces all of a destination's rules.
///
/// Open copies keep the proportion and the side that they were opened with.
#[utoipa::path(
    put,
    path = "/api/copy/profiles/{id}/destinations/{destination}",
    params(EditQuery),
    request_body = Rules,
    responses((status = OK, body = Destination))
)]
async fn set_rules(
    State(service): Shared,
    caller: Caller,
    Path((id, destination)): Path<(ProfileId, DestinationId)>,
    Query(query): Query<EditQuery>,
    Input(rules): Input<Rules>,
) -> Reply<Json<Destination>> {
    Ok(Json(service.set_rules(&caller, id, destination, rules, query.based_on).await?))
}

/// Removes a destination from its profile.
///
/// Its open copies are left as they are.
#[utoipa::path(
    delete,
    path = "/api/copy/profiles/{id}/destinations/{destination}",
    responses((status = NO_CONTENT))
)]
async fn delete_destination(
    State(service): Shared,
    caller: Caller,
    Path((id, destination)): Path<(ProfileId, DestinationId)>,
) -> Reply<StatusCode> {
    service.delete_destination(&caller, id, destination).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Returns one destination.
///
/// Its `rules` can be edited and sent back with PUT.
#[utoipa::path(
    get,
    path = "/api/copy/profiles/{id}/destinations/{destination}",
    responses((status = OK, body = Destination))
)]
async fn destination(
    State(service): Shared,
    caller: Caller,
    Path((id, destination)): Path<(ProfileId, DestinationId)>,
) -> Reply<Json<Destination>> {
    let (_, destination) = service.destination(&caller, id, destination).await?;
    Ok(Json(destination))
}

/// Makes a paused or flattened destination follow its profile again, from now on.
#[utoipa::path(
    post,
    path = "/api/copy/profiles/{id}/destinations/{destination}/start",
    responses((status = OK, body = Destination))
)]
async fn start_destination(
    State(service): Shared,
    caller: Caller,
    Path((id, destination)): Path<(ProfileId, DestinationId)>,
) -> Reply<Json<Destination>> {
    Ok(Json(service.set_destination_mode(&caller, id, destination, Mode::Running).await?))
}

/// Pauses one destination, so that it opens no new copies.
///
/// The source's closes and stops are still copied.
#[utoipa::path(
    post,
    path = "/api/copy/profiles/{id}/destinations/{destination}/pause",
    responses((status = OK, body = Destination))
)]
async fn pause_destination(
    State(service): Shared,
    caller: Caller,
    Path((id, destination)): Path<(ProfileId, DestinationId)>,
) -> Reply<Json<Destination>> {
    Ok(Json(service.set_destination_mode(&caller, id, destination, Mode::Paused).await?))
}

/// Closes this destination's copies, and blocks new ones until it is started.
#[utoipa::path(
    post,
    path = "/api/copy/profiles/{id}/destinations/{destination}/flatten",
    responses((status = OK, body = Destination))
)]
async fn flatten_destination(
    State(service): Shared,
    caller: Caller,
    Path((id, destination)): Path<(ProfileId, DestinationId)>,
) -> Reply<Json<Destination>> {
    Ok(Json(service.set_destination_mode(&caller, id, destination, Mode::Flattened).await?))
}

/// Returns a destination's symbol map and its multipliers as a CSV file.
#[utoipa::path(
    get,
    path = "/api/copy/profiles/{id}/destinations/{destination}/symbols.csv",
    responses((status = OK, body = String, content_type = "text/csv"))
)]
async fn export_symbols(
    State(service): Shared,
    caller: Caller,
    Path((id, destination)): Path<(ProfileId, DestinationId)>,
) -> Reply<impl IntoResponse> {
    let (_, destination) = service.destination(&caller, id, destination).await?;
    let sheet = Sheet::of(&destination.rules);
    Ok((
        [(header::CONTENT_TYPE, "text/csv; charset=utf-8"), (header::CONTENT_DISPOSITION, "attachment")],
        sheet.to_file(),
    ))
}

/// Replaces a destination's symbol map and its multipliers with those of a CSV file.
///
/// If any row is refused, nothing is changed.
#[utoipa::path(
    put,
    path = "/api/copy/profiles/{id}/destinations/{destination}/symbols",
    request_body = SymbolSheet,
    responses((status = OK, body = Destination))
)]
async fn import_symbols(
    State(service): Shared,
    caller: Caller,
    Path((id, destination)): Path<(ProfileId, DestinationId)>,
    Input(sheet): Input<SymbolSheet>,
) -> Reply<Json<Destination>> {
    Ok(Json(service.import_symbols(&caller, id, destination, &sheet.csv).await?))
}

/// Lifts a destination's lock-outs, and measures its peaks and its day from the present equity.
#[utoipa::path(
    post,
    path = "/api/copy/profiles/{id}/destinations/{destination}/reset-guards",
    responses((status = OK, body = Destination))
)]
async fn reset_guards(
    State(service): Shared,
    caller: Caller,
    Path((id, destination)): Path<(ProfileId, DestinationId)>,
) -> Reply<Json<Destination>> {
    Ok(Json(service.reset_guards(&caller, id, destination).await?))
}

/// Locks a destination's settings for a time.
///
/// Until the lock ends, nobody can change, reset or remove the destination. It can still be paused or flattened.
#[utoipa::path(
    post,
    path = "/api/copy/profiles/{id}/destinations/{destination}/lock",
    request_body = SettingsLock,
    responses((status = OK, body = Destination))
)]
async fn lock_settings(
    State(service): Shared,
    caller: Caller,
    Path((id, destination)): Path<(ProfileId, DestinationId)>,
    Input(lock): Input<SettingsLock>,
) -> Reply<Json<Destination>> {
    Ok(Json(service.lock_settings(&caller, id, destination, lock.duration).await?))
}

/// Returns a destination's latency, slippage and skipped trades over a recent period.
#[utoipa::path(
    get,
    path = "/api/copy/profiles/{id}/destinations/{destination}/report",
    params(ReportQuery),
    responses((status = OK, body = DestinationReport))
)]
async fn destination_report(
    State(service): Shared,
    caller: Caller,
    Path((id, destination)): Path<(ProfileId, DestinationId)>,
    Query(query): Query<ReportQuery>,
) -> Reply<Json<DestinationReport>> {
    Ok(Json(service.destination_report(&caller, id, destination, query.last).await?))
}

/// Suggests which of an account's symbols match those of the profile's source.
///
/// These are guesses from the two brokers' lists. None is used until it is put in a `symbolMap`.
#[utoipa::path(
    get,
    path = "/api/copy/profiles/{id}/symbol-suggestions",
    params(SuggestionQuery),
    responses((status = OK, body = Page<Suggestion>))
)]
async fn suggest_symbols(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<ProfileId>,
    Query(query): Query<SuggestionQuery>,
) -> Reply<Json<Page<Suggestion>>> {
    Ok(Json(Page { items: service.suggest_symbols(&caller, id, &query.account).await?, next: None }))
}

/// Says what each destination would do if the source made this trade now, and why.
///
/// No order is sent.
#[utoipa::path(
    get,
    path = "/api/copy/profiles/{id}/preview",
    params(PreviewQuery),
    responses((status = OK, body = Page<PreviewResult>))
)]
async fn preview(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<ProfileId>,
    Query(query): Query<PreviewQuery>,
) -> Reply<Json<Page<PreviewResult>>> {
    Ok(Json(Page { items: service.preview(&caller, id, query).await?, next: None }))
}
