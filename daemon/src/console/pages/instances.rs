//! The list of instances.

use crate::service::Result;
use axum::response::Response;
use cfleet_api_types::{Instance, InstanceFilter, PageQuery, State};
use cfleet_sweep::Metric;
use cfleet_types::{Activity, Kind, shortened};
use maud::{Markup, html};

use serde_json::json;

use super::linked::Linked;
use super::selection;
use crate::console::forms::{Choice, InputKind, any_or, choice, field};
use crate::console::layout::{Content, Section};
use crate::console::money;
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Tone, ago, badge, link, meter, metric_value, or_dash, second_line, table,
};

pub async fn page(view: View) -> Response {
    let content = async {
        let filter: InstanceFilter = view.query()?;
        let list = async {
            let page = view.service.instances(&view.caller, &filter, &view.paging()?).await?;
            let is_filtered = json!(filter) != json!(InstanceFilter::default());
            let if_empty = html! {
                @if is_filtered {
                    "No instance matches."
                } @else {
                    "Nothing has run yet. Start with a "
                    a href="/instances/new" { "backtest" }
                    "."
                }
            };
            let linked = Linked::read(&view).await?;
            Ok(html! { (rows(&page.items, &linked, if_empty)) (view.next_page_link(page.next.as_deref())) })
        };

        let body = html! {
            section.card {
                form.filter {
                    (field("search", "Search", InputKind::Text)
                        .value(filter.search.as_ref())
                        .example("A part of a name or a symbol"))
                    (field("name", "Name", InputKind::Text).value(filter.name.as_ref()).example("trend-*"))
                    (field("account", "Account", InputKind::Text).value(filter.account.as_ref()))
                    (field("group", "Group", InputKind::Text).value(filter.group.as_ref()))
                    (choice("kind", "Kind", any_or(Kind::ALL)).value(filter.kind))
                    (choice("state", "State", any_or(State::ALL)).value(filter.state))
                    (choice("archived", "Archived", [Choice::new("", "no"), Choice::new(true, "yes")])
                        .value(filter.archived))
                    button { "Filter" }
                }
                (view.part("selection", Refresh::Live, selection::buttons(&view, &filter)).await)
                (view.part("list", Refresh::Live, list).await)
            }
        };
        Ok(Content::new("Instances", body).with_actions(start_buttons(&view)))
    };
    view.page(Section::Instances, content.await).await
}

/// Renders the buttons that lead to a new run and a new backtest.
pub fn start_buttons(view: &View) -> Markup {
    html! {
        @if view.caller.may(Kind::Run) { a.button href="/instances/new?kind=run" { "New run" } }
        @if view.caller.may(Kind::Backtest) { a.button.primary href="/instances/new" { "New backtest" } }
    }
}

/// Names what the instance runs: a cBot with its version, symbol and period, or the image of a plain container.
pub fn work(instance: &Instance) -> String {
    instance.cbot.as_ref().map_or(instance.image.to_string(), |cbot| {
        format!("{}@{} · {} {}", cbot.name, cbot.id.short(), cbot.symbol, cbot.period)
    })
}

/// Renders the instance's state or, for a running cBot, what it is really doing.
pub fn status_badge(instance: &Instance) -> Markup {
    match instance.activity {
        Some(activity) if instance.is_unhealthy => badge(Tone::Bad, activity.in_words()),
        Some(Activity::Trading) if instance.handler_crashes.is_some() => {
            badge(Tone::Warn, "trading, with crashes")
        }
        Some(Activity::Trading) => badge(Tone::Good, "trading"),
        Some(activity @ (Activity::Reconnecting | Activity::FailingLogin | Activity::Unknown)) => {
            badge(Tone::Warn, activity.in_words())
        }
        Some(activity) => badge(Tone::Busy, activity.in_words()),
        None if instance.is_archived => badge(Tone::Plain, "archived"),
        None if instance.is_outside_schedule() && instance.state == State::Queued => {
            badge(Tone::Plain, "scheduled")
        }
        None if instance.ended_early.is_some() => badge(Tone::Warn, "ended early"),
        None => badge(instance.state, instance.state),
    }
}

pub fn progress(instance: &Instance) -> Option<Markup> {
    instance.progress_percent.map(|percent| meter(percent, 100, format!("{percent}%")))
}

/// Says why the instance is in its state, or what its schedule does next.
pub fn status_reason(instance: &Instance) -> Option<String> {
    let reasons = [&instance.failure_reason, &instance.wait_reason, &instance.ended_early];
    let crashes = instance.handler_crashes.as_ref().map(ToString::to_string);
    let next_change = instance.next_change_in_words().map(|change| format!("It {change}"));
    reasons.into_iter().find_map(Option::clone).or(crashes).or(next_change)
}

pub fn rows(instances: &[Instance], linked: &Linked, if_empty: Markup) -> Markup {
    table(
        [
            Column::text("Instance"),
            Column::text("Kind").hidden_on_phones(),
            Column::text("State"),
            Column::number("Net profit"),
            Column::text("Node").hidden_on_phones(),
            Column::text("Submitted").hidden_on_phones(),
        ],
        instances,
        if_empty,
        |instance| {
            let is_run = instance.kind == Kind::Run;
            let today = linked.standing(instance).filter(|_| is_run).map(|standing| {
                html! { (money::profit(Some(standing.today))) small { (standing.currency) " today" } }
            });
            let parameters = instance.parameters_in_words().filter(|_| is_run);
            let profit =
                metric_value(Metric::NetProfit, instance.summary.as_ref().map(|summary| summary.net_profit));
            [
                html! {
                    (link(format!("/instances/{}", instance.id), instance.label()))
                    @if is_run { " " (linked.account_cell(instance)) }
                    (second_line(Some(work(instance))))
                    (second_line(parameters.map(|all| shortened(&all, 60))))
                },
                html! { (instance.kind.as_str()) },
                html! { (status_badge(instance)) (second_line(status_reason(instance))) },
                progress(instance).or(today).unwrap_or(profit),
                or_dash(instance.node.as_ref()),
                ago(instance.created_at),
            ]
        },
    )
}

pub async fn find(
    view: &View,
    kind: Option<Kind>,
    state: Option<State>,
    page: &PageQuery,
) -> Result<Vec<Instance>> {
    Ok(view
        .service
        .instances(&view.caller, &InstanceFilter { kind, state, ..Default::default() }, page)
        .await?
        .items)
}
