//! The routes for second factors. They all need a login, and refuse an API token.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cfleet_api_types::{
    Cluster, NewSecondFactor, RecoveryCodes, SecondFactorCode, SecondFactorKey, SecondFactorRemoval,
    SecondFactorRule,
};
use utoipa_axum::routes;

use super::body::Input;
use super::extract::Unenrolled;
use super::{Reply, Routes, Shared};
use crate::service::Caller;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(begin_second_factor))
        .routes(routes!(confirm_second_factor))
        .routes(routes!(remove_second_factor))
        .routes(routes!(require_second_factor))
}

/// Makes a key for the caller's authenticator app.
///
/// Logins need no code until the same login has confirmed the key.
#[utoipa::path(
    post,
    path = "/api/auth/second-factor",
    request_body = NewSecondFactor,
    responses((status = OK, body = SecondFactorKey))
)]
async fn begin_second_factor(
    State(service): Shared,
    Unenrolled(caller): Unenrolled,
    Input(request): Input<NewSecondFactor>,
) -> Reply<Json<SecondFactorKey>> {
    Ok(Json(service.begin_second_factor(&caller, request).await?))
}

/// Turns the second factor on, and returns its recovery codes.
///
/// This ends the user's other logins. Their API tokens stay valid.
#[utoipa::path(
    post,
    path = "/api/auth/second-factor/confirm",
    request_body = SecondFactorCode,
    responses((status = OK, body = RecoveryCodes))
)]
async fn confirm_second_factor(
    State(service): Shared,
    Unenrolled(caller): Unenrolled,
    Input(request): Input<SecondFactorCode>,
) -> Reply<Json<RecoveryCodes>> {
    Ok(Json(service.confirm_second_factor(&caller, request).await?))
}

/// Removes the caller's second factor, with its recovery codes.
#[utoipa::path(
    post,
    path = "/api/auth/second-factor/remove",
    request_body = SecondFactorRemoval,
    responses((status = NO_CONTENT))
)]
async fn remove_second_factor(
    State(service): Shared,
    caller: Caller,
    Input(request): Input<SecondFactorRemoval>,
) -> Reply<StatusCode> {
    service.remove_second_factor(&caller, request).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Sets whether every user must have a second factor.
///
/// Only the owner may do this. API tokens keep working either way.
#[utoipa::path(
    put,
    path = "/api/cluster/second-factor",
    request_body = SecondFactorRule,
    responses((status = OK, body = Cluster))
)]
async fn require_second_factor(
    State(service): Shared,
    caller: Caller,
    Input(rule): Input<SecondFactorRule>,
) -> Reply<Json<Cluster>> {
    Ok(Json(service.require_second_factor(&caller, rule).await?))
}
