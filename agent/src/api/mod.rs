//! The node protocol's routes, and the checks and replies that they share.

mod containers;
mod node;
mod outputs;
mod preload;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, head, post};
use axum::{Json, Router};
use cfleet_protocol::{VERSION, VERSION_HEADER, token};
use cfleet_runtime::http::{Rejection, bearer};
use cfleet_types::Image;

use crate::node::Node;

type Shared = State<Arc<Node>>;
type Reply<T = Response> = Result<T, Rejection>;

pub fn routes(node: Arc<Node>) -> Router {
    Router::new()
        .route("/api/info", get(node::info))
        .route("/api/containers", post(containers::start))
        .route("/api/containers/{id}/status", get(containers::status))
        .route("/api/containers/{id}/report", get(outputs::json_report))
        .route("/api/containers/{id}/report-html", get(outputs::html_report))
        .route("/api/containers/{id}/monte-carlo", get(outputs::monte_carlo))
        .route("/api/containers/{id}/logs", get(outputs::logs))
        .route("/api/containers/{id}/home", get(outputs::home_archive))
        .route("/api/containers/{id}/halt", post(containers::halt))
        .route("/api/containers/{id}/stop", post(containers::stop))
        .route("/api/files/{digest}", head(preload::touch_file).put(preload::keep_file))
        .route("/api/images", post(preload::prefetch))
        .route("/api/node/stats", get(node::machine_stats))
        .route("/api/node/loops", get(node::loops))
        .route("/api/node/clean", post(node::clean))
        .route_layer(middleware::from_fn_with_state(node.clone(), authorize))
        // The routes from here on need no token.
        .route("/health", get(Json("Healthy")))
        .route("/metrics", get(node::metrics))
        .with_state(node)
}

/// Lets a request through only if it has the right protocol version and a valid token.
async fn authorize(State(node): Shared, request: Request, next: Next) -> Reply {
    let version = request.headers().get(VERSION_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
    if version != Some(VERSION) {
        let detail =
            format!("This agent speaks node protocol {VERSION}; send X-Node-Protocol-Version: {VERSION}");
        return Err(Rejection::new(StatusCode::UPGRADE_REQUIRED, detail));
    }
    let verified = match bearer(request.headers()) {
        Some(bearer) => token::verify(bearer.expose(), &node.credentials.accepted()),
        None => Err(token::TokenError::Invalid),
    };
    match verified {
        Ok(()) => Ok(next.run(request).await),
        Err(rejected) => Err(Rejection::new(StatusCode::UNAUTHORIZED, rejected)),
    }
}

/// Refuses an image that the node's operator has not allowed.
fn check_image(node: &Node, image: &Image) -> Reply<()> {
    if node.settings.image_prefixes.iter().any(|prefix| prefix.allows(image)) {
        return Ok(());
    }
    let detail = format!("The image {image} is outside this node's `allowed_image_prefix`");
    Err(Rejection::new(StatusCode::FORBIDDEN, detail))
}

/// Turns a failure of this node into a 503 reply, which invites the caller to try again.
fn unavailable(error: impl std::fmt::Display) -> Rejection {
    Rejection::new(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
}
