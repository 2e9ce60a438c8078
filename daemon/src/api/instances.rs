//! The routes for instances, which are runs and backtests, and for their output.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use cfleet_api_types::{
    BacktestComparison, Batch, BatchResult, ComparisonQuery, Force, Instance, InstanceFilter, NewInstance,
    OutputQuery, Page, PageQuery, Revision, WaitQuery,
};
use cfleet_protocol::{MAX_START_BYTES, ReportFormat};
use cfleet_runtime::http::{Path, Query};
use cfleet_types::InstanceId;
use tokio_util::io::ReaderStream;
use utoipa_axum::routes;

use super::body::Input;
use super::extract::Key;
use super::{Reply, Routes, Shared};
use crate::service::Caller;
use crate::store::OutputReader;

const CHUNK_BYTES: usize = 64 * 1024;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(instances, submit))
        .routes(routes!(instance))
        .routes(routes!(stop))
        .routes(routes!(start))
        .routes(routes!(act_on_batch))
        .routes(routes!(revisions))
        .routes(routes!(logs))
        .routes(routes!(home, reset_home))
        .routes(routes!(json_report))
        .routes(routes!(html_report))
        .routes(routes!(monte_carlo))
        .routes(routes!(comparison))
}

/// Lists the caller's instances, newest first.
#[utoipa::path(
    get,
    path = "/api/instances",
    params(InstanceFilter, PageQuery),
    responses((status = OK, body = Page<Instance>))
)]
async fn instances(
    State(service): Shared,
    caller: Caller,
    Query(filter): Query<InstanceFilter>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Instance>>> {
    Ok(Json(service.instances(&caller, &filter, &page).await?))
}

/// Queues a run or a backtest.
///
/// The reply comes as soon as the instance is queued, and `Location` says where to follow it.
#[utoipa::path(
    post,
    path = "/api/instances",
    params(Key),
    request_body = NewInstance,
    responses((status = CREATED, body = Instance))
)]
async fn submit(
    State(service): Shared,
    caller: Caller,
    Key(key): Key,
    Input(request): Input<NewInstance, MAX_START_BYTES>,
) -> Reply<impl IntoResponse> {
    let instance = service.submit(&caller, request, key).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/api/instances/{}", instance.id))], Json(instance)))
}

/// Returns one instance.
///
/// With `wait`, the reply is delayed until the instance has ended or has left `whileState`, or until that time is up.
#[utoipa::path(
    get,
    path = "/api/instances/{id}",
    params(WaitQuery),
    responses((status = OK, body = Instance))
)]
async fn instance(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<InstanceId>,
    Query(query): Query<WaitQuery>,
) -> Reply<Json<Instance>> {
    Ok(Json(service.instance_after(&caller, id, query).await?))
}

/// Stops an instance.
///
/// The reply comes at once. The instance is `stopping` until its container is dead.
#[utoipa::path(post, path = "/api/instances/{id}/stop", responses((status = OK, body = Instance)))]
async fn stop(State(service): Shared, caller: Caller, Path(id): Path<InstanceId>) -> Reply<Json<Instance>> {
    Ok(Json(service.stop(&caller, id).await?))
}

/// Starts an instance again, as a new attempt.
///
/// Unless it is forced, it gets 409 while the container of an earlier attempt may be alive.
#[utoipa::path(
    post,
    path = "/api/instances/{id}/start",
    request_body = Force,
    responses((status = OK, body = Instance))
)]
async fn start(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<InstanceId>,
    Input(Force { force }): Input<Force>,
) -> Reply<Json<Instance>> {
    Ok(Json(service.start_again(&caller, id, force).await?))
}

/// Stops, starts, archives or unarchives several instances.
///
/// The reply comes at once. It names each instance that is in no state for the action, and the others are acted on.
#[utoipa::path(
    post,
    path = "/api/instances/batch",
    request_body = Batch,
    responses((status = OK, body = BatchResult))
)]
async fn act_on_batch(
    State(service): Shared,
    caller: Caller,
    Input(batch): Input<Batch>,
) -> Reply<Json<BatchResult>> {
    Ok(Json(service.act_on_batch(&caller, batch).await?))
}

/// Lists a run's revisions, newest first, with their differences. Secret values are masked.
#[utoipa::path(
    get,
    path = "/api/instances/{id}/revisions",
    params(PageQuery),
    responses((status = OK, body = Page<Revision>))
)]
async fn revisions(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<InstanceId>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Revision>>> {
    Ok(Json(service.revisions(&caller, id, &page).await?))
}

/// Streams the log of an attempt, which is by default the latest one.
///
/// With `follow`, the reply goes on as the log grows, and into later attempts unless `attempt` names one.
#[utoipa::path(
    get,
    path = "/api/instances/{id}/logs",
    params(OutputQuery),
    responses((status = OK, body = String))
)]
async fn logs(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<InstanceId>,
    Query(query): Query<OutputQuery>,
) -> Reply<Response> {
    Ok(untrusted("text/plain; charset=utf-8", Body::from_stream(service.logs(caller, id, query).await?)))
}

/// Returns a backtest's report as JSON, as its container wrote it.
///
/// For a viewer or an operator, the values of secret parameters and of variables are masked.
#[utoipa::path(
    get,
    path = "/api/instances/{id}/report.json",
    params(OutputQuery),
    responses((status = OK, body = Object))
)]
async fn json_report(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<InstanceId>,
    Query(query): Query<OutputQuery>,
) -> Reply<Response> {
    Ok(report(ReportFormat::Json, service.report(&caller, id, query.attempt, ReportFormat::Json).await?))
}

/// Returns the result of the Monte Carlo test that a backtest asked cTrader for, as its container wrote it.
#[utoipa::path(
    get,
    path = "/api/instances/{id}/monte-carlo.json",
    params(OutputQuery),
    responses((status = OK, body = Object))
)]
async fn monte_carlo(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<InstanceId>,
    Query(query): Query<OutputQuery>,
) -> Reply<Response> {
    let format = ReportFormat::MonteCarlo;
    Ok(report(format, service.report(&caller, id, query.attempt, format).await?))
}

/// Sets completed cBot backtests side by side: their figures, what differs between them, and their curves.
#[utoipa::path(
    get,
    path = "/api/comparison",
    params(ComparisonQuery),
    responses((status = OK, body = BacktestComparison))
)]
async fn comparison(
    State(service): Shared,
    caller: Caller,
    Query(query): Query<ComparisonQuery>,
) -> Reply<Json<BacktestComparison>> {
    Ok(Json(service.compare(&caller, &query.ids().map_err(crate::service::Error::from)?).await?))
}

/// Returns a backtest's report as a web page, as its container wrote it.
///
/// For a viewer or an operator, the values of secret parameters and of variables are masked.
#[utoipa::path(
    get,
    path = "/api/instances/{id}/report.html",
    params(OutputQuery),
    responses((status = OK, body = String, content_type = "text/html"))
)]
async fn html_report(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<InstanceId>,
    Query(query): Query<OutputQuery>,
) -> Reply<Response> {
    Ok(report(ReportFormat::Html, service.report(&caller, id, query.attempt, ReportFormat::Html).await?))
}

/// Returns the latest copy of a run's home folder, as a gzipped tar archive.
///
/// It needs a login, or a token with the scope `trade`.
#[utoipa::path(
    get,
    path = "/api/instances/{id}/home",
    responses((status = OK, body = [u8], content_type = "application/gzip"))
)]
async fn home(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<InstanceId>,
) -> Reply<impl IntoResponse> {
    // A slow reader must not keep the archive in memory, so it is sent from a temporary file.
    let _turn = service.body_limits().on_disk.take(caller.user.id).await;
    let (archive, _memory) = service.home(&caller, id).await?;
    let length = archive.len().to_string();
    let file = super::body::temporary_copy(archive).await?;
    let name = format!("attachment; filename=\"home-{id}.tar.gz\"");
    let body = Body::from_stream(ReaderStream::with_capacity(file, CHUNK_BYTES));
    Ok((
        [(header::CONTENT_DISPOSITION, name), (header::CONTENT_LENGTH, length)],
        untrusted("application/gzip", body),
    ))
}

/// Empties the home folder of a run that has ended.
#[utoipa::path(delete, path = "/api/instances/{id}/home", responses((status = NO_CONTENT)))]
async fn reset_home(State(service): Shared, caller: Caller, Path(id): Path<InstanceId>) -> Reply<StatusCode> {
    service.reset_home(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn report(format: ReportFormat, output: OutputReader) -> Response {
    untrusted(
        format.content_type(),
        Body::from_stream(ReaderStream::with_capacity(output.content, CHUNK_BYTES)),
    )
}

/// Makes a reply of what a container wrote, so that a browser gives it none of this origin's rights.
fn untrusted(content_type: &'static str, body: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "sandbox allow-scripts"),
        // nginx would otherwise keep back the lines of a followed log.
        (header::HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, body).into_response()
}
