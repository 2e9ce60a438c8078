//! The routes for desk files. They all need a login, or a token with the scope `trade`.

use axum::Json;
use axum::extract::State;
use cfleet_api_types::{Applied, Apply, Export, Plan};
use cfleet_protocol::MAX_START_BYTES;
use utoipa_axum::routes;

use super::body::Input;
use super::{Reply, Routes, Shared};
use crate::service::Caller;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(export_desk)).routes(routes!(plan_desk)).routes(routes!(apply_desk))
}

/// Returns the caller's named runs and copy profiles as a desk file describes them, without any secret.
#[utoipa::path(get, path = "/api/desk", responses((status = OK, body = Export)))]
async fn export_desk(State(service): Shared, caller: Caller) -> Reply<Json<Export>> {
    Ok(Json(service.export_desk(&caller).await?))
}

/// Says what applying a desk file would do, and changes nothing.
///
/// The detail of a 400 has a line for each mistake, which starts with its entry, such as `run.trend-eu`.
#[utoipa::path(post, path = "/api/desk/plan", request_body = Apply, responses((status = OK, body = Plan)))]
async fn plan_desk(
    State(service): Shared,
    caller: Caller,
    Input(request): Input<Apply, MAX_START_BYTES>,
) -> Reply<Json<Plan>> {
    Ok(Json(service.plan_desk(&caller, &request).await?))
}

/// Makes the cluster match a desk file.
///
/// The whole file is checked before anything is changed. The reply comes once the runs that it prunes have ended, and
/// its rollout is stored. If the request is cut short, sending it again does what is left.
#[utoipa::path(post, path = "/api/desk/apply", request_body = Apply, responses((status = OK, body = Applied)))]
async fn apply_desk(
    State(service): Shared,
    caller: Caller,
    Input(request): Input<Apply, MAX_START_BYTES>,
) -> Reply<Json<Applied>> {
    Ok(Json(service.apply_desk(&caller, &request).await?))
}
