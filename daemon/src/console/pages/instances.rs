//! The list of instances.

use axum::response::Response;
use cfleet_api_types::{Instance, InstanceFilter, State};
use cfleet_sweep::Metric;
use cfleet_types::{Activity, Kind};
use maud::{Markup, html};

use crate::console::forms::{InputKind, choice, field};
use crate::console::layout::Section;
use crate::console::view::{Content, Refresh, View};
use crate::console::widgets::{Tone, ago, aside, badge, figure, link, maybe, meter, short, table};

pub async fn page(view: View) -> Response {
    let content = async {
        let filter: InstanceFilter = view.query()?;
        let list = async {
            let page = view.service.instances(&view.caller, &filter, &view.paging()?).await?;
            let is_filtered = filter.state.is_some() || filter.kind.is_some() || filter.search.is_some();
            let if_empty = html! { @if is_filtered { "No instance matches." } @else { "Nothing has run yet. Start with a " a href="/instances/new" { "backtest" } "." } };
            Ok(html! { (rows(&page.items, if_empty)) (view.more(page.next.as_deref())) })
        };
        let or_any = |words: Vec<&'static str>| {
            [("", "any")].into_iter().chain(words.into_iter().map(|word| (word, word)))
        };
        let body = html! {
            section.card {
                form.filter {
                    (field("search", "Name or id", InputKind::Text).value(filter.search.as_ref()))
                    (choice("kind", "Kind", or_any(Kind::ALL.iter().map(|kind| kind.as_str()).collect())).value(filter.kind))
                    (choice("state", "State", or_any(State::ALL.iter().map(|state| state.as_str()).collect())).value(filter.state))
                    button { "Filter" }
                }
                (view.part("list", Refresh::Live, list).await)
            }
        };
        Ok(Content::new("Instances", body).with_actions(starters(&view)))
    };
    view.page(Section::Instances, content.await).await
}

pub fn starters(view: &View) -> Markup {
    html! {
        @if view.caller.may(Kind::Run) { a.button href="/instances/new?kind=run" { "New run" } }
        @if view.caller.may(Kind::Backtest) { a.button.primary href="/instances/new" { "New backtest" } }
    }
}

pub fn name(instance: &Instance) -> String {
    instance.name.as_ref().map_or_else(|| short(instance.id), ToString::to_string)
}

pub fn work(instance: &Instance) -> String {
    instance
        .cbot
        .as_ref()
        .map_or(instance.image.to_string(), |cbot| format!("{} · {} {}", cbot.name, cbot.symbol, cbot.period))
}

/// For a cBot that runs, what it is really doing.
pub fn standing(instance: &Instance) -> Markup {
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
        None if instance.ended_early.is_some() => badge(Tone::Warn, "ended early"),
        None => badge(instance.state, instance.state),
    }
}

pub fn progress(instance: &Instance) -> Option<Markup> {
    instance.progress_percent.map(|percent| meter(percent, 100, format!("{percent}%")))
}

pub fn rows(instances: &[Instance], if_empty: Markup) -> Markup {
    table(
        ["Instance", "Kind?", "State", "Net profit>", "Node?", "Submitted?"],
        instances,
        if_empty,
        |instance| {
            let reasons = [&instance.failure_reason, &instance.wait_reason, &instance.ended_early];
            let crashes = instance.handler_crashes.as_ref().map(ToString::to_string);
            let reason = reasons.into_iter().find_map(Option::clone).or(crashes);
            let profit =
                figure(Metric::NetProfit, instance.summary.as_ref().map(|summary| summary.net_profit));
            [
                html! { (link(format!("/instances/{}", instance.id), name(instance))) (aside(Some(work(instance)))) },
                html! { (instance.kind.as_str()) },
                html! { (standing(instance)) (aside(reason)) },
                progress(instance).unwrap_or(profit),
                maybe(instance.node.as_ref()),
                ago(instance.created_at),
            ]
        },
    )
}
