//! One linked account: its money, its guards, its positions and its trades.

use std::time::Duration;

use axum::response::Response;
use cfleet_api_types::{
    Breakdown, Flattening, HistoryQuery, ProfitQuery, ProfitRow, Scope, TradeFilter, TradingAccount,
};
use cfleet_runtime::http::Path;
use cfleet_types::HumanDuration;
use maud::{Markup, html};
use serde_json::json;

use super::rules;
use crate::console::chart::{self, Curve};
use crate::console::forms::{Form, InputKind, field};
use crate::console::layout::{Content, Section};
use crate::console::money;
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Initially, Tone, card, collapsible, empty, link, notice, table, text, tiles,
};
use crate::decide::access::Need;
use crate::service::{Freshness, Result};

/// The stretches of time that the curve can show, each with its length in days.
const RANGES: [(&str, u64); 4] = [("Day", 1), ("Week", 7), ("Month", 30), ("Year", 365)];
const DAY: Duration = Duration::from_secs(24 * 3600);

pub async fn page(view: View, Path(login): Path<String>) -> Response {
    let content = async {
        let account = &view.service.trading_account(&view.caller, &login, view.freshness()).await?;
        let positions = card("Open positions", money::positions(&account.positions));
        let body = html! {
            (view.rendered_part("standing", Refresh::Live, standing(&view, account)).await)
            (view.part("curve", Refresh::Live, curve(&view, &login)).await)
            (view.rendered_part("positions", Refresh::Live, positions).await)
            (view.part("profit", Refresh::Live, profit_by_bot(&view, account)).await)
            (view.part("trades", Refresh::Live, trades(&view, &login)).await)
            @if view.caller.may(Scope::Trade) { (guards_form(account)) }
        };
        let actions = view.rendered_part("actions", Refresh::Live, actions(&view, account)).await;
        let title = format!("Account {}", account.account);
        Ok(Content::new(title, body)
            .marked(money::live_or_demo(account.account.is_live))
            .with_actions(actions))
    };
    view.page(Section::Accounts, content.await).await
}

fn route(account: &TradingAccount, action: &str) -> String {
    format!("/api/trading-accounts/{}/{action}", account.account.id)
}

fn actions(view: &View, account: &TradingAccount) -> Markup {
    let here = format!("/trading-accounts/{}", account.account.id);
    let reset = Form::post(route(account, "reset-guards"))
        .confirming("Lift all lock-outs, and measure losses from the present funds? This restarts nothing.");
    let unwatch = Form::delete(route(account, "watch"))
        .then(&here)
        .confirming("Stop watching this account? Its guards end, and its history stays.");
    html! {
        @if view.caller.may(Scope::Trade) {
            @match &account.watch {
                Some(watch) => {
                    @if watch.guards.has_limits() { (reset.button("Reset the guards")) }
                    (unwatch.button("Stop watching"))
                }
                None => (Form::put(route(account, "watch")).then(&here).button("Watch")),
            }
        }
        @if view.caller.may(Need::Stop(Scope::Trade)) {
            (Form::post(route(account, "flatten")).confirming(account.flattening_in_words()).alarm_button("Flatten"))
        }
    }
}

/// Renders how far a flattening has come, with the button that cancels it.
pub fn flattening_notice(view: &View, flattening: &Flattening) -> Markup {
    let cancel = Form::post(format!("/api/flattenings/{}/cancel", flattening.id))
        .confirming("Cancel the flattening? What is still open stays open.");
    html! {
        div.notice.warn role="status" {
            span { "Flattening " (flattening.subject()) ". " (flattening.status_in_words()) }
            @if view.caller.may(Scope::Trade) { (cancel.button("Cancel it")) }
        }
    }
}

fn standing(view: &View, account: &TradingAccount) -> Markup {
    let TradingAccount { balance, equity, today, watch, .. } = account;
    let currency = &account.account.currency;
    html! {
        (notice(Tone::Bad, account.lock_out().map(ToString::to_string)))
        @for flattening in &account.flattenings { (flattening_notice(view, flattening)) }
        (notice(Tone::Warn, account.staleness()))
        (notice(Tone::Warn, watch.as_ref().and_then(|watch| watch.wait_reason.as_ref())))
        (tiles([
            ("Equity", html! { (money::amount(*equity)) " " small { (currency) } }),
            ("Balance", money::amount(*balance)),
            ("Realized today", money::profit(today.map(|today| today.realized))),
            ("Floating", money::profit(today.map(|today| today.floating))),
        ]))
        @if let Some(watch) = watch.as_ref().filter(|watch| watch.guards.has_limits()) {
            (card("Headroom", html! {
                (money::headroom(&watch.headroom))
                @if let Some(times) = &watch.guards.flat_during {
                    p { "It is kept flat during " (times) " in " (watch.guards.time_zone) "." }
                }
            }))
        }
    }
}

async fn curve(view: &View, login: &str) -> Result<Markup> {
    let last = view.query::<HistoryQuery>()?.last.unwrap_or(HumanDuration(DAY * 7));
    let samples =
        view.service.equity_history(&view.caller, login, &HistoryQuery { last: Some(last) }).await?.items;
    let curves = [
        Curve::sampled("Equity", samples.iter().map(|sample| (sample.at, sample.equity))),
        Curve::sampled("Balance", samples.iter().map(|sample| (sample.at, sample.balance))),
    ];
    Ok(html! {
        section.card {
            header.row {
                h2 { "Equity" }
                div.row.ranges {
                    @for (name, days) in RANGES {
                        a href=(view.link_with(&[("last", &format!("{days}d"))]))
                            aria-current=[(last.0.as_secs() == days * DAY.as_secs()).then_some("true")] { (name) }
                    }
                }
            }
            @if samples.len() < 2 { (empty("The curve grows while the account is watched.")) }
            @else { (chart::curves(&curves)) }
        }
    })
}

async fn profit_by_bot(view: &View, account: &TradingAccount) -> Result<Markup> {
    let query = ProfitQuery {
        by: Some(Breakdown::Bot),
        since: None,
        account: Some(account.account.id.to_string().parse()?),
    };
    let rows = view.service.profit(&view.caller, &query, Freshness::Stored).await?.rows;
    let columns = [
        Column::text("Bot"),
        Column::number("Trades").hidden_on_phones(),
        Column::number("Wins").hidden_on_phones(),
        Column::number("Costs").hidden_on_phones(),
        Column::number("Realized"),
        Column::number("Floating"),
    ];
    let row = |row: ProfitRow| {
        let path = row
            .run_id
            .map(|id| format!("/instances/{id}"))
            .or(row.profile_id.map(|id| format!("/copy/{id}")));
        [
            path.map_or_else(|| text(&row.name), |path| link(path, &row.name)),
            text(row.trades),
            text(row.wins),
            money::amount(Some(row.costs)),
            money::profit(Some(row.realized)),
            money::profit(Some(row.floating)),
        ]
    };
    Ok(card("Today, by bot", table(columns, rows, "Nothing has traded today.", row)))
}

async fn trades(view: &View, login: &str) -> Result<Markup> {
    let page =
        view.service.closed_trades(&view.caller, login, &TradeFilter::default(), &view.paging()?).await?;
    Ok(card(
        "Closed trades",
        html! { (money::trades(&page.items)) (view.next_page_link(page.next.as_deref())) },
    ))
}

fn guards_form(account: &TradingAccount) -> Markup {
    let here = format!("/trading-accounts/{}", account.account.id);
    let settings = account.watch.as_ref().map(|watch| watch.settings()).unwrap_or_default();
    let fields = html! {
        (rules::limits("guards.", &settings.guards))
        (field("dailySummary", "Sum up each day in a notification", InputKind::Flag).on(settings.daily_summary))
    };
    let form = Form::put(route(account, "watch"))
        .with(json!(settings))
        .then(&here)
        .fields("Save the guards", fields);
    let body = html! {
        p { "Reaching a limit stops this account's bots and copying, and closes all its positions." }
        @for meaning in settings.guards.in_words(&account.account.currency) { p { (meaning) } }
        (form)
    };
    collapsible("Guards", Initially::Closed, body)
}
