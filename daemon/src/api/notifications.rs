//! The routes for a user's notifications and webhooks.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cfleet_api_types::{
    AddedWebhook, MarkRead, NewWebhook, Notification, Page, PageQuery, Webhook, WebhookId,
};
use cfleet_runtime::http::{Path, Query};
use utoipa_axum::routes;

use super::body::Input;
use super::extract::Key;
use super::{Reply, Routes, Shared};
use crate::service::Caller;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(notifications))
        .routes(routes!(mark_read))
        .routes(routes!(webhooks, add_webhook))
        .routes(routes!(delete_webhook))
        .routes(routes!(test_webhook))
}

/// Lists the caller's notifications, newest first.
#[utoipa::path(
    get,
    path = "/api/notifications",
    params(PageQuery),
    responses((status = OK, body = Page<Notification>))
)]
async fn notifications(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Notification>>> {
    Ok(Json(service.notifications(&caller, &page).await?))
}

/// Marks a notification, and all earlier ones, as read.
#[utoipa::path(
    post,
    path = "/api/notifications/read",
    request_body = MarkRead,
    responses((status = NO_CONTENT))
)]
async fn mark_read(
    State(service): Shared,
    caller: Caller,
    Input(request): Input<MarkRead>,
) -> Reply<StatusCode> {
    service.mark_read(&caller, request.up_to).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lists the caller's webhooks.
#[utoipa::path(
    get,
    path = "/api/webhooks",
    params(PageQuery),
    responses((status = OK, body = Page<Webhook>))
)]
async fn webhooks(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Webhook>>> {
    Ok(Json(service.webhooks(&caller, &page).await?))
}

/// Adds a webhook, which gets all of the caller's notifications from now on.
///
/// The reply has the secret with which its requests are signed.
#[utoipa::path(
    post,
    path = "/api/webhooks",
    params(Key),
    request_body = NewWebhook,
    responses((status = CREATED, body = AddedWebhook))
)]
async fn add_webhook(
    State(service): Shared,
    caller: Caller,
    Key(key): Key,
    Input(request): Input<NewWebhook>,
) -> Reply<(StatusCode, Json<AddedWebhook>)> {
    Ok((StatusCode::CREATED, Json(service.add_webhook(&caller, request, key).await?)))
}

/// Deletes a webhook.
#[utoipa::path(delete, path = "/api/webhooks/{id}", responses((status = NO_CONTENT)))]
async fn delete_webhook(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<WebhookId>,
) -> Reply<StatusCode> {
    service.delete_webhook(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Queues a test message for a webhook.
///
/// The list of webhooks shows the outcome a moment later.
#[utoipa::path(post, path = "/api/webhooks/{id}/test", responses((status = OK, body = Webhook)))]
async fn test_webhook(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<WebhookId>,
) -> Reply<Json<Webhook>> {
    Ok(Json(service.test_webhook(&caller, id).await?))
}
