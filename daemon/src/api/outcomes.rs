//! Records in the audit trail what came of each request.

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use cfleet_api_types::AuditOutcome;
use cfleet_runtime::http::Rejection;

use super::Shared;
use crate::service::{OpenEntries, Service};

/// The middleware that gives a request's audit entries their outcome, before its reply is sent.
pub async fn record(State(service): Shared, mut request: Request, next: Next) -> Response {
    let entries = OpenEntries::default();
    request.extensions_mut().insert(entries.clone());
    let response = next.run(request).await;
    record_outcome(&service, &entries, response.extensions().get()).await;
    response
}

/// Records the outcome of a request that has ended with this rejection, or without one.
pub async fn record_outcome(service: &Service, entries: &OpenEntries, rejection: Option<&Rejection>) {
    let outcome = match rejection.map(|rejection| rejection.status) {
        None => AuditOutcome::Done,
        // Postgres has just failed, so the action may have been committed, and asking again would delay the reply.
        Some(axum::http::StatusCode::SERVICE_UNAVAILABLE) => return,
        Some(status) if status.is_server_error() => AuditOutcome::Unknown,
        Some(_) => AuditOutcome::Failed,
    };
    service.record_outcome(entries, outcome, rejection.map(|rejection| rejection.detail.as_str())).await;
}
