//! The web console. Pages are rendered here and only read; their forms call the public API.
//!
//! A page is made of parts. The script asks for the same URL again to renew those that are live, so
//! no replica keeps anything about a browser.

mod chart;
mod forms;
mod layout;
mod money;
mod pages;
mod view;
mod widgets;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderName, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::service::Service;
use crate::settings::Colour;

/// The headers of every page and asset. The policy allows no inline script or style, and nothing from other sites.
const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; \
         base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Returns the routes of the console's pages and assets.
pub fn routes(service: Arc<Service>) -> Router {
    pages::routes(service.settings().branding.nodes_ui)
        .route(
            "/assets/console.js",
            get(([(header::CONTENT_TYPE, "text/javascript")], include_str!("assets/console.js"))),
        )
        .route("/assets/console.css", get(styles))
        .route("/assets/icon.svg", get(icon))
        .route_layer(map_response(async |response: Response| (HEADERS, response)))
        .with_state(service)
}

async fn styles(State(service): State<Arc<Service>>) -> impl IntoResponse {
    let accent = &service.settings().branding.accent;
    let styles = format!(
        ":root {{ --accent: {accent}; --on-accent: {}; }}\n{}",
        text_colour_on(accent),
        include_str!("assets/console.css")
    );
    ([(header::CONTENT_TYPE, "text/css")], styles)
}

async fn icon(State(service): State<Arc<Service>>) -> impl IntoResponse {
    let accent = &service.settings().branding.accent;
    let icon = maud::html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32" {
            rect width="32" height="32" rx="8" fill=(accent) {}
            path d="M7 21l6-7 5 4 7-8" fill="none" stroke=(text_colour_on(accent))
                stroke-width="3" stroke-linecap="round" stroke-linejoin="round" {}
        }
    };
    ([(header::CONTENT_TYPE, "image/svg+xml")], icon.into_string())
}

/// Returns black or white, whichever is easier to read on the colour.
fn text_colour_on(colour: &Colour) -> &'static str {
    let channels = hex::decode(&colour.as_str()[1..]).unwrap_or_default();
    let luminance: f64 = channels
        .into_iter()
        .zip([0.2126, 0.7152, 0.0722])
        .map(|(level, weight)| weight * (f64::from(level) / 255.0).powf(2.2))
        .sum();
    if luminance > 0.18 { "#000" } else { "#fff" }
}
