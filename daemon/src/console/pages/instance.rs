//! One instance: how it stands, its result, its log and its timeline.

use axum::response::Response;
use cfleet_api_types::{Instance, OnNodeLoss, State, WaitQuery};
use cfleet_ctrader_cli::Trade;
use cfleet_runtime::http::Path;
use cfleet_sweep::Metric;
use cfleet_types::Kind;
use maud::{Markup, html};
use serde_json::json;

use super::instances::{name, progress, standing, work};
use crate::console::chart;
use crate::console::forms::Form;
use crate::console::layout::Section;
use crate::console::view::{Content, Refresh, View};
use crate::console::widgets::{
    Tone, badge, card, facts, figure, figure_name, link, listed, maybe, notice, table, text, tiles, time,
    timeline,
};
use crate::service::Result;

const MOST_TRADES: usize = 500;

pub async fn page(view: View, Path(id): Path<String>) -> Response {
    let content = async {
        let instance = &view.service.instance_after(&view.caller, id.parse()?, WaitQuery::default()).await?;
        let life = Refresh::until(instance.state.has_ended());
        let body = html! {
            (view.ready("standing", life, summary(instance)).await)
            (view.part("result", life, result(&view, instance)).await)
            (view.ready("log", life, log(instance)).await)
            (view.ready("timeline", life, card("Timeline", timeline(instance.events.iter().rev()))).await)
        };
        let title =
            format!("{} {}", if instance.kind == Kind::Run { "Run" } else { "Backtest" }, name(instance));
        Ok(Content::new(title, body)
            .with_actions(view.ready("actions", life, actions(&view, instance)).await))
    };
    view.page(Section::Instances, content.await).await
}

fn actions(view: &View, instance: &Instance) -> Markup {
    let (id, is_run) = (instance.id, instance.kind == Kind::Run);
    let (stop, start) =
        (Form::post(format!("/api/instances/{id}/stop")), Form::post(format!("/api/instances/{id}/start")));
    let home = format!("/api/instances/{id}/home");
    let reset_home = Form::new("DELETE", &home).confirming("Delete all that this run has stored?");
    let may_linger = instance.on_node_loss == OnNodeLoss::Fail
        && instance.attempts.iter().any(|attempt| attempt.container.may_be_alive());
    html! {
        @if instance.summary.is_some() {
            a.button href={ "/api/instances/" (id) "/report.html" } target="_blank" rel="noopener" { "cTrader's report" }
            a.button href={ "/api/instances/" (id) "/report.json" } download { "JSON" }
        }
        @if is_run && view.caller.may(Kind::Run) && !instance.attempts.is_empty() {
            a.button href=(home) download { "Home folder" }
            @if instance.state.has_ended() { (reset_home.button("Reset home folder")) }
        }
        @match instance.state {
            _ if !view.caller.may(instance.kind) => {}
            State::Stopping => {}
            state if !state.has_ended() && is_run => (stop.confirming("Stop this run? Its positions stay open.").button("Stop")),
            state if !state.has_ended() => (stop.button("Stop")),
            _ if instance.sweep_id.is_some() => {}
            _ if may_linger => {
                @let warning = "Its earlier container is not confirmed dead. Unless you know that its host is off, the cBot may run twice.";
                (start.with(json!({"force": true})).confirming(warning).button("Force a start"))
            }
            _ if is_run => (start.confirming("Start this cBot trading again?").button("Start again")),
            _ => (start.button("Start again")),
        }
    }
}

fn summary(instance: &Instance) -> Markup {
    let (cbot, is_failover) = (instance.cbot.as_ref(), instance.on_node_loss == OnNodeLoss::Failover);
    let dates = cbot
        .and_then(|cbot| cbot.backtest.as_ref())
        .map(|options| text(format!("{} to {}", options.from, options.to)));
    let membership = instance.sweep_id.zip(instance.member).map(|(sweep, member)| {
        link(format!("/sweeps/{sweep}/members/{member}"), format!("Member #{member}"))
    });
    html! {
        (notice(Tone::Bad, instance.failure_reason.as_ref()))
        (notice(Tone::Warn, instance.wait_reason.as_ref()))
        (notice(Tone::Warn, instance.ended_early.as_ref().map(|cause| format!("It ended early: {cause}"))))
        (notice(Tone::Warn, instance.handler_crashes.as_ref().map(ToString::to_string)))
        @for warning in &instance.warnings { (notice(Tone::Warn, Some(warning))) }
        section.card {
            (facts([
                ("State", Some(standing(instance))),
                ("Progress", progress(instance)),
                (if cbot.is_some() { "cBot" } else { "Image" }, Some(text(work(instance)))),
                ("Account", cbot.map(|cbot| text(cbot.account))),
                ("Dates", dates),
                ("Sweep", membership),
                ("Node", instance.node.as_ref().map(text)),
                ("If its node is lost", is_failover.then(|| text("It moves"))),
                ("Labels", (!instance.labels.is_empty()).then(|| text(listed(&instance.labels)))),
                ("Submitted", Some(time(instance.created_at))),
            ]))
        }
    }
}

async fn result(view: &View, instance: &Instance) -> Result<Markup> {
    let Some(summary) = &instance.summary else { return Ok(html! {}) };
    let figures = tiles(Metric::ALL.iter().map(|one| (figure_name(*one), figure(*one, one.of(summary)))));
    let performance = match view.service.performance(&view.caller, instance.id).await {
        Ok(performance) => performance,
        Err(error @ crate::service::Error::Store(_)) => return Err(error),
        Err(lasting) => return Ok(html! { (figures) (notice(Tone::Warn, Some(lasting.to_string()))) }),
    };
    let (count, currency) = (
        performance.trades.len(),
        summary.currency.as_ref().map(|code| format!(", in {code}")).unwrap_or_default(),
    );
    let title = if count > MOST_TRADES {
        format!("The last {MOST_TRADES} of {count} trades")
    } else {
        "Trades".into()
    };
    let titles = ["Closed", "Side", "Lots>?", "Opened?", "Entry>?", "Exit>?", "Net>"];
    Ok(html! {
        (figures)
        (card(&format!("Equity and drawdown{currency}"), chart::equity(&performance.curve)))
        (card(&title, html! { div.limited { (table(titles, performance.trades.iter().rev().take(MOST_TRADES), "It made no trade.", trade)) } }))
    })
}

fn trade(trade: &Trade) -> [Markup; 7] {
    let tidy =
        |number: Option<rust_decimal::Decimal>| maybe(number.map(|number| number.round_dp(8).normalize()));
    [
        time(trade.close_time),
        badge(Tone::Plain, &trade.direction),
        tidy(trade.quantity),
        time(trade.entry_time),
        tidy(trade.entry_price),
        tidy(trade.close_price),
        figure(Metric::NetProfit, Some(trade.net)),
    ]
}

/// The markup changes only with the attempt, so the script's stream goes on undisturbed.
fn log(instance: &Instance) -> Markup {
    let Some(latest) = instance.attempts.last() else { return html! {} };
    let route = |number| format!("/api/instances/{}/logs?attempt={number}", instance.id);
    card(
        "Log",
        html! {
            pre.log tabindex="0" aria-label="Log" data-log={ (route(latest.number)) "&follow=true" } {}
            p.row { "As plain text:" @for attempt in instance.attempts.iter().rev().take(10) { (link(route(attempt.number), format!("attempt {}", attempt.number))) } }
        },
    )
}
