//! The routes for users and the audit trail.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cfleet_api_types::{AuditEntry, AuditFilter, NewUser, Page, PageQuery, User, UserChange};
use cfleet_runtime::http::{Path, Query};
use cfleet_types::UserId;
use utoipa_axum::routes;

use super::body::Input;
use super::extract::Key;
use super::{Reply, Routes, Shared};
use crate::service::Caller;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(users, add_user))
        .routes(routes!(user, change_user))
        .routes(routes!(stop_work))
        .routes(routes!(audit_trail))
}

/// Lists all users.
///
/// Only admins and the owner may read this.
#[utoipa::path(get, path = "/api/users", params(PageQuery), responses((status = OK, body = Page<User>)))]
async fn users(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<User>>> {
    Ok(Json(service.users(&caller, &page).await?))
}

/// Creates a user, whose role must be lower than the caller's.
///
/// This needs a login, and an API token is refused.
#[utoipa::path(
    post,
    path = "/api/users",
    params(Key),
    request_body = NewUser,
    responses((status = CREATED, body = User))
)]
async fn add_user(
    State(service): Shared,
    caller: Caller,
    Key(key): Key,
    Input(request): Input<NewUser>,
) -> Reply<(StatusCode, Json<User>)> {
    Ok((StatusCode::CREATED, Json(service.add_user(&caller, request, key).await?)))
}

/// Returns one user.
///
/// Only admins and the owner may read this.
#[utoipa::path(get, path = "/api/users/{id}", responses((status = OK, body = User)))]
async fn user(State(service): Shared, caller: Caller, Path(id): Path<UserId>) -> Reply<Json<User>> {
    Ok(Json(service.user(&caller, id).await?))
}

/// Changes a user's role or password, or disables or enables the user.
///
/// The user's role must be lower than the caller's. Setting a password needs a login, and an API token is refused.
#[utoipa::path(
    patch,
    path = "/api/users/{id}",
    request_body = UserChange,
    responses((status = OK, body = User))
)]
async fn change_user(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<UserId>,
    Input(change): Input<UserChange>,
) -> Reply<Json<User>> {
    Ok(Json(service.change_user(&caller, id, change).await?))
}

/// Stops a user's instances and profiles, and cancels their sweeps.
///
/// Positions stay open. Any user may do this to their own work, and an admin to that of a user of a lower role.
#[utoipa::path(post, path = "/api/users/{id}/stop-work", responses((status = NO_CONTENT)))]
async fn stop_work(State(service): Shared, caller: Caller, Path(id): Path<UserId>) -> Reply<StatusCode> {
    service.stop_work_of(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lists the audit trail, newest first.
///
/// Admins read everyone's entries, and other users read their own and those of colleagues on their desk.
#[utoipa::path(
    get,
    path = "/api/audit",
    params(AuditFilter, PageQuery),
    responses((status = OK, body = Page<AuditEntry>))
)]
async fn audit_trail(
    State(service): Shared,
    caller: Caller,
    Query(filter): Query<AuditFilter>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<AuditEntry>>> {
    Ok(Json(service.audit_trail(&caller, filter.user_id, &page).await?))
}
