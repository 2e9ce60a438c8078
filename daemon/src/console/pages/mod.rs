//! The pages, a file for each subject.

mod account;
mod accounts;
mod attention;
mod bots;
mod cbots;
mod compare;
mod destination;
mod instance;
mod instances;
mod journal;
mod linked;
mod login;
mod nodes;
mod notifications;
mod overview;
mod parameters;
mod pools;
mod preview;
mod profiles;
mod rollouts;
mod rules;
mod run_money;
mod second_factor;
mod selection;
mod sharing;
mod start;
mod start_fields;
mod sweep;
mod sweep_findings;
mod sweeps;
#[cfg(test)]
mod tests;
mod tokens;
mod update;
mod users;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use cfleet_api_types::PageQuery;
use cfleet_runtime::http::Rejection;

use super::layout::Section;
use super::view::{SECOND_FACTOR_PAGE, View};
use crate::service::{Error, Service};
use crate::settings::NodesUi;

/// The largest page of a list, for the lists that the console shows whole.
const ALL: &PageQuery = &PageQuery::LARGEST;

/// The page of a list of which the overview shows only the latest.
const FEW: &PageQuery = &PageQuery { limit: Some(8), cursor: None };

/// Answers an unknown address with a page for a browser, and with the API's JSON error for a program.
async fn unknown(headers: HeaderMap, view: Result<View, Response>) -> Response {
    let is_browser =
        headers.get(header::ACCEPT).is_some_and(|types| types.as_bytes().starts_with(b"text/html"));
    match view {
        Ok(view) if is_browser => {
            view.page(Section::Overview, Err(Error::NotFound("There is no such page".into()))).await
        }
        _ => Rejection::from(Error::NotFound("There is no such route".into())).into_response(),
    }
}

pub fn routes(nodes_ui: NodesUi) -> Router<Arc<Service>> {
    let pages = Router::new()
        .route("/", get(overview::page))
        .route("/login", get(login::page))
        .route("/instances", get(instances::page))
        .route("/instances/new", get(start::instance))
        .route("/instances/{id}", get(instance::page))
        .route("/rollouts", get(rollouts::list))
        .route("/rollouts/new", get(update::page))
        .route("/rollouts/{id}", get(rollouts::one))
        .route("/sweeps", get(sweeps::page))
        .route("/sweeps/new", get(start::sweep))
        .route("/sweeps/{id}", get(sweep::page))
        .route("/sweeps/{id}/members/{number}", get(sweeps::member))
        .route("/compare", get(compare::page))
        .route("/cbots", get(cbots::page))
        .route("/accounts", get(accounts::page))
        .route("/trading-accounts/{login}", get(account::page))
        .route("/copy", get(profiles::list))
        .route("/copy/{id}", get(profiles::one))
        .route("/copy/{id}/destinations/{destination}", get(destination::page))
        .route("/copy/{id}/preview", get(preview::page))
        .route("/notifications", get(notifications::page))
        .route("/users", get(users::list))
        .route("/users/{id}", get(users::one))
        .route("/audit", get(users::audit))
        .route("/settings", get(tokens::page))
        .route(SECOND_FACTOR_PAGE, get(second_factor::page))
        .route("/sharing", get(sharing::page))
        .route("/{*unknown}", any(unknown));
    match nodes_ui {
        NodesUi::Hidden => pages,
        _ => pages.route("/nodes", get(nodes::list)).route("/nodes/{id}", get(nodes::one)),
    }
}
