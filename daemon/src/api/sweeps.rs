//! The routes for sweeps and their results.

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use cfleet_api_types::{
    CsvQuery, Instance, Member, MemberFilter, MemberRun, NewSweep, Page, PageQuery, ParameterSet,
    RankingQuery, Sweep, SweepExtension, SweepFilter, SweepId, SweepSize, SweepVerdict, WalkForwardResult,
};
use cfleet_runtime::http::{Path, Query};
use cfleet_sweep::{Analysis, MemberNumber};
use cfleet_types::MIB;
use utoipa_axum::routes;

use super::body::Input;
use super::extract::Key;
use super::{Reply, Routes, Shared};
use crate::service::{Caller, ExportFormat};
use crate::store::SweepCommand;

const MAX_SWEEP_BYTES: usize = 2 * MIB;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(sweeps, add_sweep))
        .routes(routes!(check_sweep))
        .routes(routes!(sweep))
        .routes(routes!(pause_sweep))
        .routes(routes!(resume_sweep))
        .routes(routes!(retry_sweep))
        .routes(routes!(cancel_sweep))
        .routes(routes!(extend_sweep))
        .routes(routes!(verdict))
        .routes(routes!(analysis))
        .routes(routes!(ranking))
        .routes(routes!(csv_ranking))
        .routes(routes!(json_ranking))
        .routes(routes!(walk_forward))
        .routes(routes!(members))
        .routes(routes!(member_parameters))
        .routes(routes!(run_member))
}

/// Lists the caller's sweeps, newest first.
#[utoipa::path(
    get,
    path = "/api/sweeps",
    params(SweepFilter, PageQuery),
    responses((status = OK, body = Page<Sweep>))
)]
async fn sweeps(
    State(service): Shared,
    caller: Caller,
    Query(filter): Query<SweepFilter>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Sweep>>> {
    Ok(Json(service.sweeps(&caller, filter.search.as_ref(), &page).await?))
}

/// Starts a sweep, which backtests one cBot with many sets of parameters.
///
/// For a version of a cBot that is new, this waits up to a minute for its metadata, and then gives 409.
#[utoipa::path(
    post,
    path = "/api/sweeps",
    params(Key),
    request_body = NewSweep,
    responses((status = CREATED, body = Sweep))
)]
async fn add_sweep(
    State(service): Shared,
    caller: Caller,
    Key(key): Key,
    Input(request): Input<NewSweep, MAX_SWEEP_BYTES>,
) -> Reply<impl IntoResponse> {
    let sweep = service.add_sweep(&caller, request, key).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/api/sweeps/{}", sweep.id))], Json(sweep)))
}

/// Checks a sweep and returns its size, without starting it.
#[utoipa::path(
    post,
    path = "/api/sweeps/check",
    request_body = NewSweep,
    responses((status = OK, body = SweepSize))
)]
async fn check_sweep(
    State(service): Shared,
    caller: Caller,
    Input(request): Input<NewSweep, MAX_SWEEP_BYTES>,
) -> Reply<Json<SweepSize>> {
    Ok(Json(service.check_sweep(&caller, &request).await?))
}

/// Returns one sweep, with its progress.
#[utoipa::path(get, path = "/api/sweeps/{id}", responses((status = OK, body = Sweep)))]
async fn sweep(State(service): Shared, caller: Caller, Path(id): Path<SweepId>) -> Reply<Json<Sweep>> {
    Ok(Json(service.sweep(&caller, id).await?))
}

/// Pauses a sweep, so that no more of its members start.
///
/// Members that have started carry on.
#[utoipa::path(post, path = "/api/sweeps/{id}/pause", responses((status = OK, body = Sweep)))]
async fn pause_sweep(State(service): Shared, caller: Caller, Path(id): Path<SweepId>) -> Reply<Json<Sweep>> {
    Ok(Json(service.control_sweep(&caller, id, SweepCommand::Pause).await?))
}

/// Resumes a paused sweep.
#[utoipa::path(post, path = "/api/sweeps/{id}/resume", responses((status = OK, body = Sweep)))]
async fn resume_sweep(State(service): Shared, caller: Caller, Path(id): Path<SweepId>) -> Reply<Json<Sweep>> {
    Ok(Json(service.control_sweep(&caller, id, SweepCommand::Resume).await?))
}

/// Runs a sweep's failed members again, and resumes the sweep if it is paused.
#[utoipa::path(post, path = "/api/sweeps/{id}/retry", responses((status = OK, body = Sweep)))]
async fn retry_sweep(State(service): Shared, caller: Caller, Path(id): Path<SweepId>) -> Reply<Json<Sweep>> {
    Ok(Json(service.control_sweep(&caller, id, SweepCommand::RetryFailures).await?))
}

/// Stops a sweep's members for good, and keeps the results so far.
#[utoipa::path(post, path = "/api/sweeps/{id}/cancel", responses((status = OK, body = Sweep)))]
async fn cancel_sweep(State(service): Shared, caller: Caller, Path(id): Path<SweepId>) -> Reply<Json<Sweep>> {
    Ok(Json(service.control_sweep(&caller, id, SweepCommand::Cancel).await?))
}

/// Raises a guided sweep's budget, and has it run again if it was paused or complete.
#[utoipa::path(
    post,
    path = "/api/sweeps/{id}/extend",
    request_body = SweepExtension,
    responses((status = OK, body = Sweep))
)]
async fn extend_sweep(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<SweepId>,
    Input(extension): Input<SweepExtension>,
) -> Reply<Json<Sweep>> {
    Ok(Json(service.extend_sweep(&caller, id, extension.budget).await?))
}

/// Says whether a sweep's best member looks robust, doubtful or overfitted, and why.
#[utoipa::path(get, path = "/api/sweeps/{id}/verdict", responses((status = OK, body = SweepVerdict)))]
async fn verdict(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<SweepId>,
) -> Reply<Json<SweepVerdict>> {
    Ok(Json(service.verdict(&caller, id).await?))
}

/// Returns how a sweep's best result has risen, and which parameters matter.
#[utoipa::path(
    get,
    path = "/api/sweeps/{id}/analysis",
    params(RankingQuery),
    responses((status = OK, body = Analysis))
)]
async fn analysis(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<SweepId>,
    Query(query): Query<RankingQuery>,
) -> Reply<Json<Analysis>> {
    Ok(Json(service.analysis(&caller, id, &query).await?))
}

/// Lists a sweep's completed members, best first.
///
/// While the sweep runs, members move between pages.
#[utoipa::path(
    get,
    path = "/api/sweeps/{id}/ranking",
    params(RankingQuery, PageQuery),
    responses((status = OK, body = Page<Member>))
)]
async fn ranking(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<SweepId>,
    Query(query): Query<RankingQuery>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Member>>> {
    Ok(Json(service.ranking(&caller, id, &query, &page).await?))
}

/// Returns a sweep's whole ranking as a CSV file.
#[utoipa::path(
    get,
    path = "/api/sweeps/{id}/ranking.csv",
    params(RankingQuery, CsvQuery),
    responses((status = OK, body = String, content_type = "text/csv"))
)]
async fn csv_ranking(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<SweepId>,
    Query(query): Query<RankingQuery>,
    Query(columns): Query<CsvQuery>,
) -> Reply<impl IntoResponse> {
    let has_ratios = columns.ratios.unwrap_or(!caller.is_of_first_version());
    Ok((
        [(header::CONTENT_TYPE, "text/csv; charset=utf-8")],
        service.export(&caller, id, &query, ExportFormat::Csv { has_ratios }).await?,
    ))
}

/// Returns a sweep's whole ranking as one JSON array.
#[utoipa::path(
    get,
    path = "/api/sweeps/{id}/ranking.json",
    params(RankingQuery),
    responses((status = OK, body = Vec<Member>))
)]
async fn json_ranking(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<SweepId>,
    Query(query): Query<RankingQuery>,
) -> Reply<impl IntoResponse> {
    Ok((
        [(header::CONTENT_TYPE, "application/json")],
        service.export(&caller, id, &query, ExportFormat::Json).await?,
    ))
}

/// Returns a walk-forward sweep's winner for each fold, with its results on the training and the test dates.
///
/// A holdout counts as one window. A sweep that has neither gets 404.
#[utoipa::path(
    get,
    path = "/api/sweeps/{id}/walk-forward",
    responses((status = OK, body = WalkForwardResult))
)]
async fn walk_forward(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<SweepId>,
) -> Reply<Json<WalkForwardResult>> {
    Ok(Json(service.walk_forward(&caller, id).await?))
}

/// Lists the members of a sweep that have been queued so far, the highest number first.
#[utoipa::path(
    get,
    path = "/api/sweeps/{id}/members",
    params(MemberFilter, PageQuery),
    responses((status = OK, body = Page<Member>))
)]
async fn members(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<SweepId>,
    Query(filter): Query<MemberFilter>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Member>>> {
    Ok(Json(service.members(&caller, id, &filter, &page).await?))
}

/// Returns all of a member's parameters but the secret ones.
#[utoipa::path(
    get,
    path = "/api/sweeps/{id}/members/{number}/parameters",
    responses((status = OK, body = ParameterSet))
)]
async fn member_parameters(
    State(service): Shared,
    caller: Caller,
    Path((id, number)): Path<(SweepId, MemberNumber)>,
) -> Reply<Json<ParameterSet>> {
    Ok(Json(service.member_parameters(&caller, id, number).await?))
}

/// Starts a live run with a member's parameters.
#[utoipa::path(
    post,
    path = "/api/sweeps/{id}/members/{number}/run",
    params(Key),
    request_body = MemberRun,
    responses((status = CREATED, body = Instance))
)]
async fn run_member(
    State(service): Shared,
    caller: Caller,
    Key(key): Key,
    Path((id, number)): Path<(SweepId, MemberNumber)>,
    Input(run): Input<MemberRun>,
) -> Reply<(StatusCode, Json<Instance>)> {
    Ok((StatusCode::CREATED, Json(service.run_member(&caller, id, number, run, key).await?)))
}
