use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cfleet_api::{Credentials, Token, User};
use cfleet_service::http::Input;
use utoipa_axum::routes;

use super::extract::Address;
use super::{Reply, Routes, Shared};
use crate::service::Caller;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(log_in, log_out)).routes(routes!(me))
}

/// Exchanges a password for a token.
#[utoipa::path(post, path = "/api/auth/token", security(()), request_body = Credentials, responses((status = OK, body = Token)))]
async fn log_in(
    State(service): Shared,
    Address(from): Address,
    Input(credentials): Input<Credentials>,
) -> Reply<Json<Token>> {
    Ok(Json(service.log_in(credentials, from).await?))
}

/// Revokes the token that this request carries.
#[utoipa::path(delete, path = "/api/auth/token", responses((status = NO_CONTENT)))]
async fn log_out(State(service): Shared, caller: Caller) -> Reply<StatusCode> {
    service.log_out(&caller).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The token's user.
#[utoipa::path(get, path = "/api/auth/me", responses((status = OK, body = User)))]
async fn me(caller: Caller) -> Json<User> {
    Json(caller.user)
}
