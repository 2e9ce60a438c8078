//! One instance: its state, its result, its log and its timeline.

use axum::response::Response;
use cfleet_api_types::{
    BatchAction, Instance, OnNodeLoss, PageQuery, ReturnPoint, Revision, State, TradingAccount, WaitQuery,
};
use cfleet_ctrader_cli::{Returns, Trade, compounded};
use cfleet_runtime::http::Path;
use cfleet_sweep::Metric;
use cfleet_types::Kind;
use maud::{Markup, html};
use serde_json::json;

use super::instances::{progress, status_badge, work};
use super::selection::rollout_form;
use super::{compare, linked, run_money};
use crate::console::chart::Curve;
use crate::console::forms::Form;
use crate::console::layout::{Content, Section};
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Tone, badge, card, facts, joined, link, metric_name, metric_value, notice, second_line, short,
    table, text, tiles, time, timeline,
};
use crate::console::{chart, money};
use crate::decide::access::Need;
use crate::service::Result;

const MAX_TRADES: usize = 500;
const MAX_REVISIONS: u32 = 50;

pub async fn page(view: View, Path(id): Path<String>) -> Response {
    let content = async {
        let instance = &view.service.instance_after(&view.caller, id.parse()?, WaitQuery::default()).await?;
        let refresh = Refresh::until(instance.state.has_ended());
        let account = match instance.cbot.as_ref().filter(|_| instance.kind == Kind::Run) {
            Some(cbot) => view.service.trading_account_of(&view.caller, cbot, view.freshness()).await?,
            None => None,
        };
        let account = account.as_ref();
        let body = html! {
            (view.rendered_part("standing", refresh, summary(instance, account)).await)
            @if let Some(account) = account {
                (view.part("money", Refresh::Live, run_money::figures(&view, instance, account)).await)
                (run_money::drift_part(&view, instance).await)
            }
            (view.rendered_part("parameters", refresh, parameters(instance)).await)
            (view.part("result", refresh, result(&view, instance)).await)
            @if instance.kind == Kind::Run { (view.part("history", refresh, history(&view, instance)).await) }
            (view.rendered_part("log", refresh, log(instance)).await)
            (view.rendered_part("timeline", refresh, card("Timeline", timeline(instance.events.iter().rev())))
                .await)
        };
        let title =
            format!("{} {}", if instance.kind == Kind::Run { "Run" } else { "Backtest" }, instance.label());
        let actions = html! { (actions(&view, instance)) (kill_switch(&view, instance, account)) };
        let mark = html! { @if let Some(linked) = account { (money::live_or_demo(linked.account.is_live)) } };
        Ok(Content::new(title, body)
            .marked(mark)
            .with_actions(view.rendered_part("actions", refresh, actions).await))
    };
    view.page(Section::Instances, content.await).await
}

fn actions(view: &View, instance: &Instance) -> Markup {
    let id = instance.id;
    let is_run = instance.kind == Kind::Run;
    let stop = Form::post(format!("/api/instances/{id}/stop"));
    let start = Form::post(format!("/api/instances/{id}/start"));
    let home = format!("/api/instances/{id}/home");
    let reset_home = Form::delete(&home).confirming("Delete all that this run has stored?");
    let warning = "Its earlier container is not confirmed dead. \
                   Unless you know that its machine is off, the cBot may run twice.";
    let may_still_run = instance.on_node_loss == OnNodeLoss::Fail
        && instance.attempts.iter().any(|attempt| attempt.container.may_be_alive());
    html! {
        @if instance.summary.is_some() {
            a.button href={ "/api/instances/" (id) "/report.html" } target="_blank" rel="noopener" {
                "cTrader's report"
            }
            a.button href={ "/api/instances/" (id) "/report.json" } download { "JSON" }
            @if instance.cbot.iter().flat_map(|cbot| &cbot.backtest).any(|options| options.monte_carlo.is_some()) {
                a.button href={ "/api/instances/" (id) "/monte-carlo.json" } download { "Monte Carlo" }
            }
            a.button href=(compare::address([id])) { "Compare" }
        }
        @if is_run && view.caller.may(Kind::Run) && !instance.attempts.is_empty() {
            a.button href=(home) download { "Home folder" }
            @if instance.state.has_ended() { (reset_home.button("Reset home folder")) }
        }
        @if is_run && view.caller.may(Kind::Run) {
            @if !instance.is_archived { a.button href={ "/rollouts/new?search=" (id) } { "Update" } }
            @for (action, label) in [(BatchAction::Archive, "Archive"), (BatchAction::Unarchive, "Unarchive")] {
                @if instance.can_take(action) {
                    (Form::post("/api/instances/batch")
                        .with(json!({"action": action, "instances": [id]}))
                        .button(label))
                }
            }
        }
        @match instance.state {
            _ if !view.caller.may(Need::from(instance.kind).to_stop()) => {}
            State::Stopping => {}
            state if !state.has_ended() && is_run => {
                (stop.confirming("Stop this run? Its positions stay open.").button("Stop"))
            }
            state if !state.has_ended() => (stop.button("Stop")),
            _ if instance.sweep_id.is_some() || instance.is_archived || !view.caller.may(instance.kind) => {}
            _ if may_still_run => {
                (start.with(json!({"force": true})).confirming(warning).button("Force a start"))
            }
            _ if is_run => (start.confirming("Start this cBot trading again?").button("Start again")),
            _ => (start.button("Start again")),
        }
    }
}

fn kill_switch(view: &View, run: &Instance, account: Option<&TradingAccount>) -> Markup {
    let has_work = |account| !run.state.has_ended() || !linked::positions_of(run, account).is_empty();
    let form = Form::post(format!("/api/instances/{}/flatten", run.id)).confirming(
        "Stop this run, and then close the positions that are attributed to it at market? Others stay open.",
    );
    html! {
        @if account.is_some_and(has_work) && view.caller.may(Need::from(Kind::Run).to_stop()) {
            (form.alarm_button("Stop and close"))
        }
    }
}

fn parameters(instance: &Instance) -> Markup {
    let Some(parameters) = instance.parameters.as_ref().filter(|all| !all.is_empty()) else {
        return html! {};
    };
    card("Parameters", facts(parameters.iter().map(|(name, value)| (name.as_str(), Some(text(value))))))
}

fn monthly_returns(returns: &Returns) -> Markup {
    let months = returns.monthly();
    let mut years = Vec::from_iter(months.keys().map(|(year, _)| *year));
    years.dedup();
    let titles =
        ["Year", "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec", "All"];
    let percent = |change: Option<f64>| {
        metric_value(Metric::Roi, change.and_then(|change| (100.0 * change).try_into().ok()))
    };
    let row = |year: i32| {
        let of_month = |month: usize| months.get(&(year, month as u32)).copied();
        std::array::from_fn(|column| match column {
            0 => text(year),
            1..=12 => percent(of_month(column)),
            _ => percent(Some(compounded((1..=12).filter_map(of_month)))),
        })
    };
    card("Monthly returns", table(titles.map(Column::number), years, "", row))
}

fn summary(instance: &Instance, linked: Option<&TradingAccount>) -> Markup {
    let account = linked.map(|linked| money::account(&linked.account));
    let cbot = instance.cbot.as_ref();
    let is_failover = instance.on_node_loss == OnNodeLoss::Failover;
    let dates = cbot
        .and_then(|cbot| cbot.backtest.as_ref())
        .map(|options| text(format!("{} to {}", options.from, options.to)));
    let schedule = instance.schedule.as_ref().zip(instance.time_zone).map(|(times, zone)| {
        html! { (times) " " (zone) (second_line(instance.next_change_in_words().map(|change| format!("It {change}")))) }
    });
    let membership = instance.sweep_id.zip(instance.member).map(|(sweep, member)| {
        link(format!("/sweeps/{sweep}/members/{member}"), format!("Member #{member}"))
    });
    html! {
        (notice(Tone::Bad, instance.failure_reason.as_ref()))
        (notice(if instance.is_outside_schedule() { Tone::Plain } else { Tone::Warn }, instance.wait_reason.as_ref()))
        (notice(Tone::Warn, instance.ended_early.as_ref().map(|cause| format!("It ended early: {cause}"))))
        (notice(Tone::Warn, instance.handler_crashes.as_ref().map(ToString::to_string)))
        @for warning in &instance.warnings { (notice(Tone::Warn, Some(warning))) }
        section.card {
            (facts([
                ("State", Some(status_badge(instance))),
                ("Progress", progress(instance)),
                (if cbot.is_some() { "cBot" } else { "Image" }, Some(text(work(instance)))),
                ("Account", account.or(cbot.map(|cbot| text(cbot.account)))),
                ("Label of its trades", cbot.and_then(|cbot| cbot.trade_label.as_ref()).map(text)),
                ("Revision", instance.revision.map(text)),
                ("Rollout", instance.rollout_id.map(|id| link(format!("/rollouts/{id}"), short(id)))),
                ("Group", instance.group.as_ref().map(text)),
                ("Schedule", schedule),
                ("Dates", dates),
                ("Sweep", membership),
                ("Node", instance.node.as_ref().map(text)),
                ("If its node is lost", is_failover.then(|| text("It moves"))),
                ("Labels", (!instance.labels.is_empty()).then(|| text(joined(&instance.labels)))),
                ("Submitted", Some(time(instance.created_at))),
            ]))
        }
    }
}

async fn history(view: &View, run: &Instance) -> Result<Markup> {
    let latest = PageQuery { limit: Some(MAX_REVISIONS), cursor: None };
    let revisions = view.service.revisions(&view.caller, run.id, &latest).await?.items;
    let row = |Revision { number, at, author, cause, restores, differences }| {
        let go_back = rollout_form(std::slice::from_ref(run), json!({"rollback": {"revision": number}}));
        [
            html! { (number) ": " (cause.in_words(restores)) small { (author) ", " (time(at)) } },
            html! { div.differences { @for difference in differences { (difference) "\n" } } },
            html! { @if view.caller.may(Kind::Run) && Some(number) != run.revision { (go_back.button("Roll back")) } },
        ]
    };
    let rows =
        table([Column::text("Revision"), Column::text("Changes"), Column::BUTTONS], revisions, "", row);
    Ok(card("History", html! { div.limited { (rows) } }))
}

async fn result(view: &View, instance: &Instance) -> Result<Markup> {
    let Some(summary) = &instance.summary else { return Ok(html! {}) };
    let figures = tiles(
        Metric::ALL.iter().map(|metric| (metric_name(*metric), metric_value(*metric, metric.of(summary)))),
    );
    let returns = view.service.returns(&view.caller, instance.id).await?;
    let months = returns.as_ref().map(monthly_returns).unwrap_or_default();
    let performance = match view.service.performance(&view.caller, instance.id).await {
        Ok(performance) => performance,
        // A failure of the database is transient, so it gets a button to retry. Any other is permanent.
        Err(error @ crate::service::Error::Store(_)) => return Err(error),
        Err(error) => {
            let curve =
                returns.as_ref().map(|returns| Curve::of_returns("Return", &ReturnPoint::curve(returns)));
            let curve =
                curve.map(|curve| card("Return, in percent", chart::curves(&[curve]))).unwrap_or_default();
            return Ok(html! { (figures) (curve) (months) (notice(Tone::Warn, Some(error.to_string()))) });
        }
    };
    let count = performance.trades.len();
    let currency = summary.currency.as_ref().map(|code| format!(", in {code}")).unwrap_or_default();
    let title =
        if count > MAX_TRADES { format!("The last {MAX_TRADES} of {count} trades") } else { "Trades".into() };
    let columns = [
        Column::text("Closed"),
        Column::text("Side"),
        Column::number("Lots").hidden_on_phones(),
        Column::text("Opened").hidden_on_phones(),
        Column::number("Entry").hidden_on_phones(),
        Column::number("Exit").hidden_on_phones(),
        Column::number("Net"),
    ];
    let trades = table(columns, performance.trades.iter().rev().take(MAX_TRADES), "It made no trade.", trade);
    Ok(html! {
        (figures)
        (card(&format!("Equity and drawdown{currency}"), chart::equity(&performance.curve)))
        (months)
        (card(&title, html! { div.limited { (trades) } }))
    })
}

fn trade(trade: &Trade) -> [Markup; 7] {
    [
        time(trade.close_time),
        badge(Tone::Plain, &trade.direction),
        money::price(trade.quantity),
        time(trade.entry_time),
        money::price(trade.entry_price),
        money::price(trade.close_price),
        metric_value(Metric::NetProfit, Some(trade.net)),
    ]
}

/// Renders the box that the script streams the log into. The markup changes only with the attempt, so
/// renewing the part does not disturb the stream.
fn log(instance: &Instance) -> Markup {
    let Some(latest) = instance.attempts.last() else { return html! {} };
    let route = |number| format!("/api/instances/{}/logs?attempt={number}", instance.id);
    card(
        "Log",
        html! {
            pre.log tabindex="0" aria-label="Log" data-log={ (route(latest.number)) "&follow=true" } {}
            p.row {
                "As plain text:"
                @for attempt in instance.attempts.iter().rev().take(10) {
                    (link(route(attempt.number), format!("attempt {}", attempt.number)))
                }
            }
        },
    )
}
