//! The pages that start a backtest, a run or a sweep.

use axum::response::Response;
use cfleet_api_types::{Account, Cbot, CbotId};
use cfleet_types::{Kind, Name};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::ALL;
use super::parameters::Declared;
use super::start_fields::{self, Library};
use crate::console::forms::{Choice, Form};
use crate::console::layout::{Content, Section};
use crate::console::view::View;
use crate::console::widgets::empty;
use crate::service::{Freshness, Result};

/// What the link to a form has chosen in advance.
#[derive(Deserialize)]
struct FormQuery {
    kind: Option<Kind>,
    cbot: Option<Name>,
}

pub async fn instance(view: View) -> Response {
    let content = async {
        let kind = view.query::<FormQuery>()?.kind.unwrap_or(Kind::Backtest);
        let library = library(&view).await?;
        let form = Form::create("/api/instances").with(json!({"kind": kind})).then("/instances/{id}");
        let form = match kind {
            Kind::Backtest => form.fields("Start the backtest", start_fields::backtest(&library)),
            Kind::Run => form
                .confirming("{cbot} will trade on the account {account}. Start it?")
                .fields("Start trading", start_fields::run(&library)),
        };
        Ok(Content::new(format!("New {kind}"), form_or_first_step(&library, form)))
    };
    view.page(Section::Instances, content.await).await
}

pub async fn sweep(view: View) -> Response {
    let content = async {
        let library = library(&view).await?;
        let form = Form::create("/api/sweeps")
            .with(json!({"backtest": {"kind": Kind::Backtest}}))
            .then("/sweeps/{id}")
            .fields("Start the sweep", start_fields::sweep(&library));
        Ok(Content::new("New sweep", form_or_first_step(&library, form)))
    };
    view.page(Section::Sweeps, content.await).await
}

async fn library(view: &View) -> Result<Library> {
    let (ids, cbots): (Vec<_>, _) = cbots(view).await?.into_iter().unzip();
    let chosen_cbot = chosen_cbot(view).await?.or(ids.first().copied());
    let declared = Declared::read(view, chosen_cbot).await?;
    Ok(Library { cbots, accounts: accounts(view).await?, chosen_cbot, declared })
}

/// Returns the version that the address names by its id, or by its cBot's name.
pub async fn chosen_cbot(view: &View) -> Result<Option<CbotId>> {
    let Some(called) = view.query::<FormQuery>()?.cbot else { return Ok(None) };
    Ok(Some(view.service.cbot(&view.caller, called.as_str()).await?.id))
}

/// Returns a choice for each version of the caller's cBots. Of each cBot, the version that its name means comes first.
pub async fn cbots(view: &View) -> Result<Vec<(CbotId, Choice)>> {
    let mut cbots = view.service.cbots(&view.caller, ALL).await?.items;
    cbots.sort_by_key(|cbot| (cbot.name.as_str().to_lowercase(), !cbot.is_pinned));
    let to_choice = |cbot: &Cbot| {
        let pinned = if cbot.is_pinned { " · pinned" } else { "" };
        Choice::new(
            cbot.id,
            format!("{} · {} · {}{pinned}", cbot.name, cbot.id.short(), cbot.uploaded_at.format("%F")),
        )
    };
    Ok(cbots.iter().map(|cbot| (cbot.id, to_choice(cbot))).collect())
}

/// Renders the form, unless the user must first upload a cBot or store an account.
fn form_or_first_step(library: &Library, form: Markup) -> Markup {
    let content = if library.cbots.is_empty() {
        empty(html! { "First " a href="/cbots" { "upload a cBot" } "." })
    } else if library.accounts.is_empty() {
        empty(html! {
            "First " a href="/accounts" { "store an account" } ". cTrader logs in to one even for a backtest."
        })
    } else {
        form
    };
    html! { section.card { (content) } }
}

/// Returns a choice for each of the caller's stored accounts.
pub async fn accounts(view: &View) -> Result<Vec<Choice>> {
    let mut accounts = view.service.accounts(&view.caller, ALL).await?.items;
    let links = view.service.account_links(&view.caller).await?;
    let linked = view.service.listed_accounts(&view.caller, true, Freshness::Stored).await?;
    let link_of = |account: &Account| {
        linked.iter().map(|one| &one.account).find(|one| links.get(&account.id) == Some(&one.id))
    };
    // A form preselects its first choice, which must not be a live account by chance.
    accounts.sort_by_key(|account| link_of(account).map_or(1, |link| if link.is_live { 2 } else { 0 }));
    let to_choice = |account: Account| {
        let kind = link_of(&account).map_or(String::new(), |link| format!(" ({})", link.live_or_demo()));
        Choice::new(
            account.id,
            format!("{}{kind} · {}", account.number, account.name.unwrap_or(account.ctid)),
        )
    };
    Ok(accounts.into_iter().map(to_choice).collect())
}
