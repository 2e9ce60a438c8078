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

#[utoipa::path(get, path = "/api/users", params(PageQuery), responses((status = OK, body = Page<User>)))]
async fn users(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<User>>> {
    Ok(Json(service.users(&caller, &page).await?))
}

#[utoipa::path(post, path = "/api/users", params(Key), request_body = NewUser, responses((status = CREATED, body = User)))]
async fn add_user(
    State(service): Shared,
    caller: Caller,
    Key(key): Key,
    Input(request): Input<NewUser>,
) -> Reply<(StatusCode, Json<User>)> {
    Ok((StatusCode::CREATED, Json(service.add_user(&caller, request, key).await?)))
}

#[utoipa::path(get, path = "/api/users/{id}", responses((status = OK, body = User)))]
async fn user(State(service): Shared, caller: Caller, Path(id): Path<UserId>) -> Reply<Json<User>> {
    Ok(Json(service.user(&caller, id).await?))
}

#[utoipa::path(patch, path = "/api/users/{id}", request_body = UserChange, responses((status = OK, body = User)))]
async fn change_user(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<UserId>,
    Input(change): Input<UserChange>,
) -> Reply<Json<User>> {
    Ok(Json(service.change_user(&caller, id, change).await?))
}

/// Stops the user's instances and profiles, and cancels their sweeps. Positions stay open.
#[utoipa::path(post, path = "/api/users/{id}/stop-work", responses((status = NO_CONTENT)))]
async fn stop_work(State(service): Shared, caller: Caller, Path(id): Path<UserId>) -> Reply<StatusCode> {
    service.stop_work_of(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Newest first. Admins read everyone's, and others their own.
#[utoipa::path(get, path = "/api/audit", params(AuditFilter, PageQuery), responses((status = OK, body = Page<AuditEntry>)))]
async fn audit_trail(
    State(service): Shared,
    caller: Caller,
    Query(filter): Query<AuditFilter>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<AuditEntry>>> {
    Ok(Json(service.audit_trail(&caller, filter.user_id, &page).await?))
}
