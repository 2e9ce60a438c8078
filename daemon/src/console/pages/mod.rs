//! The pages, a file for each subject.

mod accounts;
mod cbots;
mod instance;
mod instances;
mod login;
mod nodes;
mod notifications;
mod overview;
mod profiles;
mod rules;
mod start;
mod sweep;
mod sweeps;
mod tokens;
mod users;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use cfleet_api::PageQuery;

use crate::service::Service;
use crate::settings::NodesUi;

/// For what is chosen from, and not paged through.
const ALL: &PageQuery = &PageQuery { limit: Some(1000), cursor: None };

pub fn routes(nodes_ui: NodesUi) -> Router<Arc<Service>> {
    let pages = Router::new()
        .route("/", get(overview::page))
        .route("/login", get(login::page))
        .route("/instances", get(instances::page))
        .route("/instances/new", get(start::instance))
        .route("/instances/{id}", get(instance::page))
        .route("/sweeps", get(sweeps::page))
        .route("/sweeps/new", get(start::sweep))
        .route("/sweeps/{id}", get(sweep::page))
        .route("/sweeps/{id}/members/{number}", get(sweeps::member))
        .route("/cbots", get(cbots::page))
        .route("/accounts", get(accounts::page))
        .route("/copy", get(profiles::list))
        .route("/copy/{id}", get(profiles::one))
        .route("/copy/{id}/destinations/{destination}", get(rules::page))
        .route("/notifications", get(notifications::page))
        .route("/users", get(users::list))
        .route("/users/{id}", get(users::one))
        .route("/audit", get(users::audit))
        .route("/settings", get(tokens::page));
    match nodes_ui {
        NodesUi::Hidden => pages,
        _ => pages.route("/nodes", get(nodes::list)).route("/nodes/{id}", get(nodes::one)),
    }
}
