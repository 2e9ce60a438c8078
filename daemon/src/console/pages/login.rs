//! The login page.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Html;
use cfleet_runtime::http::Query;
use maud::html;
use serde::Deserialize;

use crate::console::forms::{Form, InputKind, field};
use crate::console::layout::Frame;
use crate::service::Service;

/// The query that names the page to return to after the login.
#[derive(Deserialize)]
pub struct Next {
    next: Option<String>,
}

pub async fn page(
    State(service): State<Arc<Service>>,
    headers: HeaderMap,
    Query(Next { next }): Query<Next>,
) -> Html<String> {
    let form = Form::post("/api/auth/session")
        .then(next.as_deref().filter(|path| is_on_this_site(path)).unwrap_or("/"));
    let fields = html! {
        (field("email", "E-mail address", InputKind::Text).required())
        (field("password", "Password", InputKind::Password).required())
        (field("code", "Code", InputKind::Text).hint("Only with a second factor: your app's code, or a recovery code"))
    };
    let body = html! { section.card { h1 { "Log in" } (form.fields("Log in", fields)) } };
    Html(Frame::new(&service, &headers, "none".into()).bare("Log in", body).0)
}

/// Returns whether the path stays on this site. A browser takes `//x` and `/\x` for another site, also with a
/// tab in between.
fn is_on_this_site(path: &str) -> bool {
    path.starts_with('/')
        && !path.starts_with("//")
        && path.chars().all(|c| c.is_ascii_graphic() && c != '\\')
}

#[test]
fn a_login_leads_to_no_other_site() {
    assert_eq!(
        ["/sweeps?a=b", "//x", "/\\x", "/\t/x", "https://x", "javascript:x"].map(is_on_this_site),
        [true, false, false, false, false, false]
    );
}
