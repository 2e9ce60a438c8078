//! The caller's own password and API tokens.

use axum::response::Response;
use cfleet_api_types::{ApiToken, Scope};
use maud::html;

use super::ALL;
use crate::console::forms::{Form, InputKind, choice, field};
use crate::console::layout::Section;
use crate::console::view::{Content, Refresh, View};
use crate::console::widgets::{card, fold, listed, table, text, time};

const SCOPES: [(Scope, &str, &str); 3] = [
    (Scope::Backtest, "Backtest", "Backtests, sweeps and cBots"),
    (Scope::Trade, "Trade live", "Runs, copy trading and accounts"),
    (Scope::Admin, "Administer", "The cluster and its users"),
];

pub async fn page(view: View) -> Response {
    let row = |ApiToken { id, name, scopes, expires_at, .. }| {
        let revoke = Form::new("DELETE", format!("/api/tokens/{id}"))
            .confirming(format!("Revoke the token {name}?"))
            .button("Revoke");
        [
            text(name),
            text(if scopes.is_empty() { "only reads".into() } else { listed(scopes) }),
            time(expires_at),
            revoke,
        ]
    };
    let list = async {
        let tokens = view.service.api_tokens(&view.caller, ALL).await?.items;
        Ok(card(
            "API tokens",
            table(
                ["Token", "Scopes", "Expires?", ">"],
                tokens,
                "A token lets a script, or an assistant through MCP, act for you.",
                row,
            ),
        ))
    };
    let token = html! {
        (field("name", "Name", InputKind::Text).required())
        (choice("expiresIn", "Expires in", [("7d", "A week"), ("30d", "30 days"), ("90d", "90 days"), ("365d", "A year")]).value(Some("90d")))
        h3 { "Besides reading, it may" }
        @for (scope, label, hint) in SCOPES { @if view.caller.may(scope) { (field("scopes", label, InputKind::Tick).value(Some(scope)).hint(hint)) } }
    };
    let password = html! {
        (field("current", "Current password", InputKind::Password).required())
        (field("new", "New password", InputKind::NewPassword).required().hint("8 characters or more. Your other logins end"))
    };
    let body = html! {
        (view.part("tokens", Refresh::Final, list).await)
        (fold("Make a token", false, Form::post("/api/tokens").revealing("token").fields("Make", token)))
        (fold("Change your password", false, Form::new("PUT", "/api/auth/password").fields("Change", password)))
    };
    view.page(Section::Settings, Ok(Content::new("Password and tokens", body))).await
}
