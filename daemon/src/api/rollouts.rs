//! The routes for rollouts, which update runs and roll them back.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cfleet_api_types::{NewRollout, Page, PageQuery, Plan, Rollout, RolloutId};
use cfleet_protocol::MAX_START_BYTES;
use cfleet_runtime::http::{Path, Query};
use utoipa_axum::routes;

use super::body::Input;
use super::extract::Key;
use super::{Reply, Routes, Shared};
use crate::decide::rollout::RolloutCommand;
use crate::service::Caller;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(rollouts, add_rollout))
        .routes(routes!(plan_rollout))
        .routes(routes!(rollout))
        .routes(routes!(pause_rollout))
        .routes(routes!(resume_rollout))
        .routes(routes!(cancel_rollout))
}

/// Lists the caller's rollouts, newest first.
#[utoipa::path(get, path = "/api/rollouts", params(PageQuery), responses((status = OK, body = Page<Rollout>)))]
async fn rollouts(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Rollout>>> {
    Ok(Json(service.rollouts(&caller, &page).await?))
}

/// Says what a rollout would do to each run, and changes nothing.
///
/// It needs a login, or a token with the scope `trade`.
#[utoipa::path(
    post,
    path = "/api/rollouts/plan",
    request_body = NewRollout,
    responses((status = OK, body = Plan))
)]
async fn plan_rollout(
    State(service): Shared,
    caller: Caller,
    Input(request): Input<NewRollout, MAX_START_BYTES>,
) -> Reply<Json<Plan>> {
    Ok(Json(service.plan_rollout(&caller, &request).await?))
}

/// Updates runs in place, or rolls them back.
///
/// The reply comes as soon as the rollout is stored. It gets 409 while a run is a part of another unfinished rollout.
#[utoipa::path(
    post,
    path = "/api/rollouts",
    params(Key),
    request_body = NewRollout,
    responses((status = CREATED, body = Rollout))
)]
async fn add_rollout(
    State(service): Shared,
    caller: Caller,
    Key(key): Key,
    Input(request): Input<NewRollout, MAX_START_BYTES>,
) -> Reply<(StatusCode, Json<Rollout>)> {
    Ok((StatusCode::CREATED, Json(service.add_rollout(&caller, request, key).await?)))
}

/// Returns one rollout, with the state of each of its runs.
#[utoipa::path(get, path = "/api/rollouts/{id}", responses((status = OK, body = Rollout)))]
async fn rollout(State(service): Shared, caller: Caller, Path(id): Path<RolloutId>) -> Reply<Json<Rollout>> {
    Ok(Json(service.rollout(&caller, id).await?))
}

/// Pauses a rollout.
///
/// It still watches the runs that it has restarted, and rolls back if one of them fails.
#[utoipa::path(post, path = "/api/rollouts/{id}/pause", responses((status = OK, body = Rollout)))]
async fn pause_rollout(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<RolloutId>,
) -> Reply<Json<Rollout>> {
    Ok(Json(service.control_rollout(&caller, id, RolloutCommand::Pause).await?))
}

/// Lets a paused rollout go on.
#[utoipa::path(post, path = "/api/rollouts/{id}/resume", responses((status = OK, body = Rollout)))]
async fn resume_rollout(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<RolloutId>,
) -> Reply<Json<Rollout>> {
    Ok(Json(service.control_rollout(&caller, id, RolloutCommand::Resume).await?))
}

/// Ends a rollout at once. Each run keeps the revision that it has.
#[utoipa::path(post, path = "/api/rollouts/{id}/cancel", responses((status = OK, body = Rollout)))]
async fn cancel_rollout(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<RolloutId>,
) -> Reply<Json<Rollout>> {
    Ok(Json(service.control_rollout(&caller, id, RolloutCommand::Cancel).await?))
}
