//! The accounts that cBots log in to, and those that are linked at their brokers.

use axum::response::Response;
use cfleet_api_types::{Account, BrokerAccount, Link, Scope};
use maud::{Markup, html};
use serde::Deserialize;

use super::linked::Linked;
use super::{ALL, start};
use crate::console::forms::{Form, InputKind, choice, field};
use crate::console::layout::{Content, Section};
use crate::console::money;
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Initially, Tone, ago, badge, card, collapsible, joined, notice, or_dash, second_line, table, text,
};
use crate::service::Result;

/// cTrader adds this when it sends someone back from its consent page.
#[derive(Deserialize)]
struct Redirected {
    code: Option<String>,
}

pub async fn page(view: View) -> Response {
    let content = async {
        let may_change = view.caller.may(Scope::Trade);
        let choices = start::accounts(&view).await?;
        let new = html! {
            (field("number", "Account number", InputKind::Text).required())
            (field("ctid", "cTID", InputKind::Text).required().hint("Its user name or e-mail address"))
            (field("password", "The cTID's password", InputKind::NewPassword)
                .hint("Needed for its first account. It is stored encrypted"))
            (field("name", "Name", InputKind::Text).hint("Optional"))
            (field("broker", "Broker", InputKind::Text).hint("Only if two brokers use the same number"))
        };
        let password = html! {
            (choice("#account", "Account", choices.clone()))
            (field("password", "New password of its cTID", InputKind::NewPassword).required())
        };
        let store = Form::create("/api/accounts").then("/accounts").fields("Store", new);
        let replace = Form::put("/api/accounts/{#account}/password").fields("Replace", password);
        let body = html! {
            (view.part("accounts", Refresh::Final, accounts(&view, may_change)).await)
            @if may_change {
                (collapsible("Store an account", Initially::open_if(choices.is_empty()), store))
                @if !choices.is_empty() { (collapsible("Replace a password", Initially::Closed, replace)) }
            }
            (view.part("links", Refresh::Live, links(&view, may_change)).await)
            @if may_change { (linking(&view, view.query::<Redirected>()?.code)) }
        };
        Ok(Content::new("Accounts", body))
    };
    view.page(Section::Accounts, content.await).await
}

async fn accounts(view: &View, may_change: bool) -> Result<Markup> {
    let linked = Linked::read(view).await?;
    let row = |account: Account| {
        let number =
            linked.linked_to(account.id).map_or(text(account.number), |one| money::account(&one.account));
        let delete = Form::delete(format!("/api/accounts/{}", account.id))
            .confirming(format!("Forget the account {}?", account.number));
        [
            html! { (number) (second_line(account.name)) },
            text(account.ctid),
            or_dash(account.broker),
            html! { @if may_change { (delete.button("Delete")) } },
        ]
    };
    let accounts = view.service.accounts(&view.caller, ALL).await?.items;
    Ok(card(
        "For cBots",
        table(
            [
                Column::text("Account"),
                Column::text("cTID"),
                Column::text("Broker").hidden_on_phones(),
                Column::BUTTONS,
            ],
            accounts,
            "None yet. cTrader logs in to an account even for a backtest.",
            row,
        ),
    ))
}

async fn links(view: &View, may_change: bool) -> Result<Markup> {
    let row = |Link { id, accounts, refreshed_at, problem, .. }| {
        let unlink = Form::delete(format!("/api/copy/links/{id}"))
            .confirming(format!("Unlink {}?", joined(&accounts)));
        [
            html! { div.linked { @for account in &accounts { (linked_account(account)) } } },
            html! {
                (if problem.is_some() { badge(Tone::Bad, "failing") } else { badge(Tone::Good, "linked") })
                (second_line(problem))
            },
            ago(refreshed_at),
            html! { @if may_change { (unlink.button("Unlink")) } },
        ]
    };
    let links = view.service.links(&view.caller, ALL).await?.items;
    Ok(card(
        "Linked, for profit, guards and copying",
        table(
            [
                Column::text("Accounts"),
                Column::text("Status"),
                Column::text("Refreshed").hidden_on_phones(),
                Column::BUTTONS,
            ],
            links,
            "None yet. Linking needs your consent at cTrader, and no password.",
            row,
        ),
    ))
}

fn linked_account(account: &BrokerAccount) -> Markup {
    let broker = account.broker.as_ref().map(|broker| format!("{broker} · {}", account.currency));
    html! { p { (money::account(account)) (second_line(account.unfit.clone().or(broker))) } }
}

/// Renders the two ways to link accounts. `code` is present when cTrader has just sent the user back here.
fn linking(view: &View, code: Option<String>) -> Markup {
    let add = || Form::create("/api/copy/links").then("/accounts");
    let consent = match view.service.consent(&view.caller, None) {
        Ok(consent) => html! {
            @if code.is_none() {
                p.row {
                    a.button.primary href=(consent.url) target="_blank" { "Grant access at cTrader" }
                    "If that ends on another site, paste the address that it leads to, within a minute."
                }
            }
            (add().fields("Finish linking", html! {
                (field("code", "Address, or its code", InputKind::Text).required().value(code.as_ref()))
            }))
        },
        Err(error) => notice(Tone::Warn, Some(error.to_string())),
    };
    let tokens = html! {
        (field("accessToken", "Access token", InputKind::NewPassword).required())
        (field("refreshToken", "Refresh token", InputKind::NewPassword).required())
    };
    html! {
        (collapsible("Link broker accounts", Initially::open_if(code.is_some()), consent))
        (collapsible("Link with tokens", Initially::Closed, add().fields("Link", tokens)))
    }
}
