//! The caller's own password and API tokens.

use axum::response::Response;
use cfleet_api_types::{ApiToken, Scope};
use maud::html;

use super::ALL;
use crate::console::forms::{Choice, Field, Form, InputKind, choice, field};
use crate::console::layout::{Content, Section};
use crate::console::view::{Refresh, SECOND_FACTOR_PAGE, View};
use crate::console::widgets::{Column, Initially, card, collapsible, joined, table, text, time};

/// Renders the checkbox that gives a new token a scope.
fn scope_field(scope: Scope) -> Field<'static> {
    let checkbox = |label| field("scopes", label, InputKind::ListItem).value(Some(scope));
    match scope {
        Scope::Backtest => checkbox("Backtest").hint("Backtests, sweeps and cBots"),
        Scope::Trade => checkbox("Trade live").hint("Runs, copy trading and accounts"),
        Scope::Admin => checkbox("Administer").hint("The cluster and its users"),
    }
}

pub async fn page(view: View) -> Response {
    let row = |ApiToken { id, name, scopes, expires_at, .. }| {
        let revoke = Form::delete(format!("/api/tokens/{id}"))
            .confirming(format!("Revoke the token {name}?"))
            .button("Revoke");
        [
            text(name),
            text(if scopes.is_empty() { "only reads".into() } else { joined(scopes) }),
            time(expires_at),
            revoke,
        ]
    };
    let list = async {
        let tokens = view.service.api_tokens(&view.caller, ALL).await?.items;
        Ok(card(
            "API tokens",
            table(
                [
                    Column::text("Token"),
                    Column::text("Scopes"),
                    Column::text("Expires").hidden_on_phones(),
                    Column::BUTTONS,
                ],
                tokens,
                "A token lets a script, or an assistant through MCP, act for you.",
                row,
            ),
        ))
    };
    let lifetimes = [
        Choice::new("7d", "A week"),
        Choice::new("30d", "30 days"),
        Choice::new("90d", "90 days"),
        Choice::new("365d", "A year"),
    ];
    let token = html! {
        (field("name", "Name", InputKind::Text).required())
        (choice("expiresIn", "Expires in", lifetimes).value(Some("90d")))
        h3 { "Besides reading, it may" }
        @for scope in Scope::ALL { @if view.caller.may_give(*scope) { (scope_field(*scope)) } }
    };
    let password = html! {
        (field("current", "Current password", InputKind::Password).required())
        (field("new", "New password", InputKind::NewPassword)
            .required()
            .hint("8 characters or more. Your other logins end"))
    };
    let body = html! {
        (view.part("tokens", Refresh::Final, list).await)
        (collapsible(
            "Make a token",
            Initially::Closed,
            Form::post("/api/tokens").revealing("token").fields("Make", token),
        ))
        (collapsible(
            "Change your password",
            Initially::Closed,
            Form::put("/api/auth/password").fields("Change", password),
        ))
    };
    let actions = html! { a.button href=(SECOND_FACTOR_PAGE) { "Second factor" } };
    view.page(Section::Settings, Ok(Content::new("Password and tokens", body).with_actions(actions))).await
}
