//! The routes for logging in, passwords and API tokens.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use cfleet_api_types::{
    ApiToken, Credentials, NewApiToken, Page, PageQuery, PasswordChange, Token, TokenId, User,
};
use cfleet_runtime::http::{Path, Query, Rejection};
use utoipa_axum::routes;

use super::body::Input;
use super::extract::{Address, Unenrolled};
use super::{Reply, Routes, Shared, session};
use crate::service::Caller;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(log_in, log_out))
        .routes(routes!(open_session, close_session))
        .routes(routes!(me))
        .routes(routes!(change_password))
        .routes(routes!(api_tokens, add_api_token))
        .routes(routes!(revoke_api_token))
}

/// Exchanges an e-mail address and a password for a bearer token.
///
/// A user with a second factor must also send `code`. Without it, the reply is a 401 whose detail starts with `code:`.
#[utoipa::path(
    post,
    path = "/api/auth/token",
    security(()),
    request_body = Credentials,
    responses((status = OK, body = Token))
)]
async fn log_in(
    State(service): Shared,
    Address(from): Address,
    Input(credentials): Input<Credentials>,
) -> Reply<Json<Token>> {
    Ok(Json(service.log_in(credentials, from, service.settings().token_ttl).await?))
}

/// Revokes the token that this request carries.
#[utoipa::path(delete, path = "/api/auth/token", responses((status = NO_CONTENT)))]
async fn log_out(State(service): Shared, Unenrolled(caller): Unenrolled) -> Reply<StatusCode> {
    service.log_out(&caller).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Exchanges an e-mail address and a password for a session cookie.
///
/// The request needs the header `X-CSRF-Token`, with any value.
#[utoipa::path(
    post,
    path = "/api/auth/session",
    security(()),
    request_body = Credentials,
    responses((status = NO_CONTENT))
)]
async fn open_session(
    State(service): Shared,
    Address(from): Address,
    headers: HeaderMap,
    Input(credentials): Input<Credentials>,
) -> Reply<impl IntoResponse> {
    // Another site's form could otherwise log a visitor in as someone else.
    if !headers.contains_key(session::CSRF_HEADER) {
        return Err(Rejection::new(StatusCode::FORBIDDEN, "Send the header X-CSRF-Token"));
    }
    let Token { token, .. } = service.log_in(credentials, from, service.settings().session_ttl).await?;
    Ok((StatusCode::NO_CONTENT, session::set_cookie(Some(&token), service.settings())))
}

/// Ends the session, and deletes its cookie.
#[utoipa::path(delete, path = "/api/auth/session", responses((status = NO_CONTENT)))]
async fn close_session(State(service): Shared, Unenrolled(caller): Unenrolled) -> Reply<impl IntoResponse> {
    service.log_out(&caller).await?;
    Ok((StatusCode::NO_CONTENT, session::set_cookie(None, service.settings())))
}

/// Returns the user that the token belongs to.
#[utoipa::path(get, path = "/api/auth/me", responses((status = OK, body = User)))]
async fn me(Unenrolled(caller): Unenrolled) -> Json<User> {
    Json(caller.user)
}

/// Changes the caller's password.
///
/// This ends the user's other logins. Their API tokens stay valid.
#[utoipa::path(
    put,
    path = "/api/auth/password",
    request_body = PasswordChange,
    responses((status = NO_CONTENT))
)]
async fn change_password(
    State(service): Shared,
    caller: Caller,
    Input(change): Input<PasswordChange>,
) -> Reply<StatusCode> {
    service.change_password(&caller, change).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lists the caller's API tokens, without their secrets.
#[utoipa::path(get, path = "/api/tokens", params(PageQuery), responses((status = OK, body = Page<ApiToken>)))]
async fn api_tokens(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<ApiToken>>> {
    Ok(Json(service.api_tokens(&caller, &page).await?))
}

/// Creates an API token.
///
/// The token is shown only in this reply. A repeated request gets 409, since the name is then taken.
#[utoipa::path(
    post,
    path = "/api/tokens",
    request_body = NewApiToken,
    responses((status = CREATED, body = Token))
)]
async fn add_api_token(
    State(service): Shared,
    caller: Caller,
    Input(request): Input<NewApiToken>,
) -> Reply<(StatusCode, Json<Token>)> {
    Ok((StatusCode::CREATED, Json(service.add_api_token(&caller, request).await?)))
}

/// Revokes one of the caller's API tokens.
#[utoipa::path(delete, path = "/api/tokens/{id}", responses((status = NO_CONTENT)))]
async fn revoke_api_token(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<TokenId>,
) -> Reply<StatusCode> {
    service.revoke_api_token(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
