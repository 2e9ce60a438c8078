//! The accounts that cBots log in to, and those that are linked for copy trading.

use axum::response::Response;
use cfleet_api_types::{Account, Link, Scope};
use maud::{Markup, html};
use serde::Deserialize;

use super::{ALL, start};
use crate::console::forms::{Form, InputKind, choice, field};
use crate::console::layout::Section;
use crate::console::view::{Content, Refresh, View};
use crate::console::widgets::{Tone, ago, aside, badge, card, fold, listed, maybe, notice, table, text};
use crate::service::Result;

/// cTrader adds this when it sends someone back from its consent page.
#[derive(Deserialize)]
struct Redirected {
    code: Option<String>,
}

pub async fn page(view: View) -> Response {
    let content = async {
        let (may_change, choices) = (view.caller.may(Scope::Trade), start::accounts(&view).await?);
        let new = html! {
            (field("number", "Account number", InputKind::Text).required())
            (field("ctid", "cTID", InputKind::Text).required().hint("Its user name or e-mail address"))
            (field("password", "The cTID's password", InputKind::NewPassword).hint("Needed for its first account. It is stored encrypted"))
            (field("name", "Name", InputKind::Text).hint("Optional"))
            (field("broker", "Broker", InputKind::Text).hint("Only if two brokers use the same number"))
        };
        let password = html! { (choice("#account", "Account", choices.clone())) (field("password", "New password of its cTID", InputKind::NewPassword).required()) };
        let body = html! {
            (view.part("accounts", Refresh::Final, accounts(&view, may_change)).await)
            @if may_change {
                (fold("Store an account", choices.is_empty(), Form::create("/api/accounts").then("/accounts").fields("Store", new)))
                @if !choices.is_empty() { (fold("Replace a password", false, Form::new("PUT", "/api/accounts/{#account}/password").fields("Replace", password))) }
            }
            (view.part("links", Refresh::Live, links(&view, may_change)).await)
            @if may_change { (linking(&view, view.query::<Redirected>()?.code)) }
        };
        Ok(Content::new("Accounts", body))
    };
    view.page(Section::Accounts, content.await).await
}

async fn accounts(view: &View, may_change: bool) -> Result<Markup> {
    let row = |account: Account| {
        let delete = Form::new("DELETE", format!("/api/accounts/{}", account.id))
            .confirming(format!("Forget the account {}?", account.number));
        [
            html! { (text(account.number)) (aside(account.name)) },
            text(account.ctid),
            maybe(account.broker),
            html! { @if may_change { (delete.button("Delete")) } },
        ]
    };
    let accounts = view.service.accounts(&view.caller, ALL).await?.items;
    Ok(card(
        "For cBots",
        table(
            ["Account", "cTID", "Broker?", ">"],
            accounts,
            "None yet. cTrader logs in to an account even for a backtest.",
            row,
        ),
    ))
}

async fn links(view: &View, may_change: bool) -> Result<Markup> {
    let row = |Link { id, accounts, refreshed_at, problem, .. }| {
        let unlink = Form::new("DELETE", format!("/api/copy/links/{id}"))
            .confirming(format!("Unlink {}?", listed(&accounts)));
        [
            html! {
                @for account in &accounts {
                    p { (text(account)) " " (if account.is_live { badge(Tone::Warn, "live") } else { badge(Tone::Plain, "demo") }) (aside(account.unfit.clone().or(account.broker.as_ref().map(|broker| format!("{broker} · {}", account.currency))))) }
                }
            },
            html! { (if problem.is_some() { badge(Tone::Bad, "failing") } else { badge(Tone::Good, "linked") }) (aside(problem)) },
            ago(refreshed_at),
            html! { @if may_change { (unlink.button("Unlink")) } },
        ]
    };
    let links = view.service.links(&view.caller, ALL).await?.items;
    Ok(card(
        "For copy trading",
        table(
            ["Accounts", "Status", "Refreshed?", ">"],
            links,
            "None yet. Copying needs your consent at cTrader, and no password.",
            row,
        ),
    ))
}

fn linking(view: &View, code: Option<String>) -> Markup {
    let add = || Form::create("/api/copy/links").then("/accounts");
    let consent = match view.service.consent(&view.caller, None) {
        Ok(consent) => html! {
            @if code.is_none() { p.row { a.button.primary href=(consent.url) target="_blank" { "Grant access at cTrader" } "If that ends on another site, paste the address that it leads to, within a minute." } }
            (add().fields("Finish linking", html! { (field("code", "Address, or its code", InputKind::Text).required().value(code.as_ref())) }))
        },
        Err(error) => notice(Tone::Warn, Some(error.to_string())),
    };
    let tokens = html! { (field("accessToken", "Access token", InputKind::NewPassword).required()) (field("refreshToken", "Refresh token", InputKind::NewPassword).required()) };
    html! { (fold("Link broker accounts", code.is_some(), consent)) (fold("Link with tokens", false, add().fields("Link", tokens))) }
}
