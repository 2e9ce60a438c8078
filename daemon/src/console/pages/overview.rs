//! The first page. It leads with money, and goes on to the bots and then to the rest of the work.

use axum::response::Response;
use cfleet_api_types::{InstanceFilter, Scope, State, SweepState, TradingAccount};
use cfleet_copy_engine::Mode;
use cfleet_types::Kind;
use maud::{Markup, html};
use rust_decimal::Decimal;

use super::account::flattening_notice;
use super::instances::find;
use super::linked::Linked;
use super::selection::selected_runs;
use super::{ALL, FEW, attention, bots, instances};
use crate::console::forms::Form;
use crate::console::layout::{Content, Section};
use crate::console::money;
use crate::console::view::{Refresh, View};
use crate::console::widgets::{Column, Tone, badge, card, joined, table, text, tiles};
use crate::decide::access::Need;
use crate::service::Result;

pub async fn page(view: View) -> Response {
    let content = async {
        let (linked, counts) =
            tokio::join!(Linked::with_trends(&view), view.part("counts", Refresh::Live, counts(&view)));
        let linked = &linked?;
        let (totals, attention, accounts, runs, latest) = tokio::join!(
            view.rendered_part("totals", Refresh::Live, totals(&view, linked)),
            view.part("attention", Refresh::Live, attention::card(&view, linked)),
            view.rendered_part("accounts", Refresh::Live, accounts(linked)),
            view.part("runs", Refresh::Live, runs(&view, linked)),
            view.part("latest", Refresh::Live, latest(&view, linked)),
        );
        let body = html! { (totals) (attention) (accounts) (runs) (counts) (latest) };
        let actions = html! { (instances::start_buttons(&view)) (panic_button(&view, linked)) };
        Ok(Content::new("Overview", body).with_actions(actions))
    };
    view.page(Section::Overview, content.await).await
}

fn panic_button(view: &View, linked: &Linked) -> Markup {
    let names = linked.accounts.iter().map(|one| format!("{} ({})", one.account, one.account.live_or_demo()));
    let form = Form::post("/api/panic").confirming(format!(
        "This stops all your cBots and copying. It closes all positions, including your followers' copies and your \
         own trades, and cancels all orders on these accounts: {}.",
        joined(names)
    ));
    html! {
        @if !linked.accounts.is_empty() && view.caller.may(Need::Stop(Scope::Trade)) {
            (form.alarm_button("Flatten all"))
        }
    }
}

/// Renders the equity and the day's profit for each currency, with live and demo accounts apart.
fn totals(view: &View, linked: &Linked) -> Markup {
    let mut accounts = Vec::from_iter(linked.watched().filter(|one| one.equity.is_some()));
    let group = |one: &TradingAccount| (!one.account.is_live, one.account.currency.clone());
    accounts.sort_by_key(|one| group(one));
    let figures = accounts.chunk_by(|one, next| group(one) == group(next)).flat_map(|accounts| {
        let first = &accounts[0].account;
        let sum = |value: fn(&TradingAccount) -> Option<Decimal>| {
            accounts.iter().filter_map(|one| value(one)).reduce(Decimal::saturating_add)
        };
        let tile = |title: &str, amount: Markup| {
            let is_stale = accounts.iter().any(|one| one.problem.is_some());
            let label = html! {
                (title) " " (money::live_or_demo(first.is_live)) @if is_stale { " " (badge(Tone::Warn, "stale")) }
            };
            (label, html! { (amount) " " small { (first.currency) } })
        };
        [
            tile("Equity", money::amount(sum(|one| one.equity))),
            tile("Today", money::profit(sum(|one| Some(one.today?.total())))),
        ]
    });
    html! {
        @if !accounts.is_empty() { (tiles(figures)) }
        @for flattening in linked.watched().flat_map(|one| &one.flattenings) { (flattening_notice(view, flattening)) }
    }
}

fn accounts(linked: &Linked) -> Markup {
    let columns = [
        Column::text("Account"),
        Column::number("Equity"),
        Column::number("Today"),
        Column::number("Open").hidden_on_phones(),
        Column::text("Headroom"),
    ];
    let if_empty = html! {
        "To see your equity and each bot's profit here, " a href="/accounts" { "link an account" } " and watch it."
    };
    let row = |one: &TradingAccount| {
        [
            money::account(&one.account),
            html! { (money::amount(one.equity)) " " span.faint.extra { (one.account.currency) } },
            money::profit(one.today.map(|today| today.total())),
            text(one.positions.len()),
            match one.lock_out() {
                Some(_) => badge(Tone::Bad, "locked out"),
                None => money::headroom(one.watch.as_ref().map_or(&[], |watch| &watch.headroom)),
            },
        ]
    };
    let is_left_out = |one: &&TradingAccount| {
        one.watch.is_none()
            && one.flattenings.is_empty()
            && !(one.bots.is_empty() && one.copied_by.is_empty())
    };
    let left_out = Vec::from_iter(linked.accounts.iter().filter(is_left_out).map(|one| &one.account));
    let body = html! {
        div.limited { (table(columns, linked.watched(), if_empty, row)) }
        @if !left_out.is_empty() {
            p.faint { "These have bots or copies, and are left out since they are not watched: " (joined(left_out)) }
        }
    };
    card("Accounts", body)
}

async fn runs(view: &View, linked: &Linked) -> Result<Markup> {
    let runs = selected_runs(view, InstanceFilter::default()).await?;
    Ok(card("Bots", bots::with_actions(view, &runs, linked, html! { "No cBot has been started." })))
}

async fn counts(view: &View) -> Result<Markup> {
    let View { service, caller, .. } = view;
    let runs = find(view, Some(Kind::Run), Some(State::Running), ALL).await?;
    let sweeps = service
        .sweeps(caller, None, FEW)
        .await?
        .items
        .into_iter()
        .filter(|sweep| sweep.state == SweepState::Running);
    let copying = service
        .profiles(caller, ALL)
        .await?
        .items
        .into_iter()
        .filter(|profile| profile.state == Mode::Running);
    let mut counts = vec![
        ("Bots running", text(runs.len())),
        ("Profiles copying", text(copying.count())),
        ("Sweeps running", text(sweeps.count())),
    ];
    if caller.is_admin() {
        let status = service.status(caller).await?;
        counts.push(("Queued in the cluster", text(status.instances.queued)));
        counts.extend(status.nodes.map(|nodes| {
            (
                "Slots in use",
                html! { (nodes.used_slots) small { " of " (nodes.used_slots + nodes.free_slots) } },
            )
        }));
    }
    Ok(tiles(counts))
}

async fn latest(view: &View, linked: &Linked) -> Result<Markup> {
    let first_steps = html! {
        "No backtests yet. "
        a href="/accounts" { "Store an account" }
        ", "
        a href="/cbots" { "upload a cBot" }
        ", and "
        a href="/instances/new" { "backtest it" } "."
    };
    Ok(card(
        "Latest backtests",
        instances::rows(&find(view, Some(Kind::Backtest), None, FEW).await?, linked, first_steps),
    ))
}
