//! Copy profiles.

use std::collections::BTreeSet;

use axum::response::Response;
use cfleet_api_types::{Destination, JournalEntry, JournalFilter, Profile, Scope, size_in_words};
use cfleet_copy_engine::{Mode, OpenPosition, Rules, Status};
use cfleet_runtime::http::Path;
use maud::{Markup, html};

use super::{ALL, destination, rules};
use crate::console::forms::{Form, InputKind, choice, field};
use crate::console::layout::Section;
use crate::console::view::{Content, Refresh, View};
use crate::console::widgets::{
    Tone, aside, badge, card, empty, facts, fold, link, listed, maybe, notice, table, text, time,
};
use crate::service::Result;

pub async fn list(view: View) -> Response {
    let content = async {
        let list = async {
            let page = view.service.profiles(&view.caller, &view.paging()?).await?;
            let if_empty = html! { "A profile copies one account's trades to others. First " a href="/accounts" { "link the accounts" } "." };
            let rows = table(
                ["Profile", "State", "Destinations?", "Host?"],
                &page.items,
                if_empty,
                |profile| {
                    [
                        html! { (link(format!("/copy/{}", profile.id), &profile.name)) (aside(Some(format!("from {}", profile.source)))) },
                        html! { (standing(profile)) (aside(trouble(profile))) },
                        text(listed(profile.destinations.iter().map(|destination| &destination.account))),
                        maybe(profile.host.as_ref()),
                    ]
                },
            );
            Ok(html! { section.card { (rows) (view.more(page.next.as_deref())) } })
        };
        let sources = linked(&view, |_| true).await?;
        let body = html! {
            (view.part("list", Refresh::Live, list).await)
            @if view.caller.may(Scope::Trade) && !sources.is_empty() {
                @let fields = html! { (field("name", "Name", InputKind::Text).required()) (choice("source", "Source account", sources)) };
                (fold("Make a profile", false, Form::create("/api/copy/profiles").then("/copy/{id}").fields("Make", fields)))
            }
        };
        Ok(Content::new("Copy trading", body))
    };
    view.page(Section::Copy, content.await).await
}

pub async fn one(view: View, Path(id): Path<String>) -> Response {
    let content = async {
        let (profile, may_change) =
            (&view.service.profile(&view.caller, id.parse()?).await?, view.caller.may(Scope::Trade));
        let is_taken =
            |id| profile.source.id == id || profile.destinations.iter().any(|one| one.account.id == id);
        let accounts = linked(&view, |account| account.can_trade && !is_taken(account.id)).await?;
        let here = format!("/copy/{}", profile.id);
        let add = Form::create(format!("/api/copy/profiles/{}/destinations", profile.id)).then(&here);
        let (suggested, remark) = destination::suggestions(&view, profile).await?;
        let body = html! {
            (view.ready("standing", Refresh::Live, summary(profile)).await)
            (view.ready("positions", Refresh::Live, card("Open positions", positions(profile))).await)
            (view.ready("destinations", Refresh::Live, destinations(profile)).await)
            @if may_change {
                @let chosen = view.typed("suggest");
                @let suggest = html! { form.filter { (choice("suggest", "Suggest symbols for", accounts.clone()).value(chosen.as_ref())) button { "Suggest" } } (remark) };
                @let fields = html! { (choice("account", "Account", accounts).required().value(chosen.as_ref())) (rules::fields("rules.", &Rules::default(), &suggested)) };
                (fold("Add a destination", profile.destinations.is_empty() || chosen.is_some(), html! { (suggest) (add.fields("Add", fields)) }))
            }
            (view.part("journal", Refresh::Live, journal(&view, profile, may_change)).await)
        };
        let actions =
            view.ready("actions", Refresh::Live, html! { a.button href={ (here) "/preview" } { "Preview" } @if may_change { (actions(profile)) } }).await;
        Ok(Content::new(format!("Profile {}", profile.name), body).with_actions(actions))
    };
    view.page(Section::Copy, content.await).await
}

/// As choices.
async fn linked(
    view: &View,
    is_fit: impl Fn(&cfleet_api_types::BrokerAccount) -> bool,
) -> Result<Vec<(String, String)>> {
    let accounts =
        view.service.links(&view.caller, ALL).await?.items.into_iter().flat_map(|link| link.accounts);
    let fit = accounts.filter(|account| account.unfit.is_none() && is_fit(account));
    Ok(fit
        .map(|account| {
            (account.id.to_string(), format!("{account} · {}", if account.is_live { "live" } else { "demo" }))
        })
        .collect())
}

pub fn trouble(profile: &Profile) -> Option<String> {
    let of = |destination: &Destination| {
        let doubt = (destination.in_doubt > 0).then(|| "an order is in doubt".to_owned());
        Some(format!("Account {}: {}", destination.account, doubt.or(destination.trouble())?))
    };
    profile.wait_reason.clone().or_else(|| profile.destinations.iter().find_map(of))
}

fn standing(profile: &Profile) -> Markup {
    let tone = match profile.state {
        _ if trouble(profile).is_some() => Tone::Bad,
        Mode::Running => Tone::Good,
        Mode::Paused | Mode::Flattened => Tone::Warn,
        Mode::Stopped => Tone::Plain,
    };
    badge(tone, profile.state)
}

fn actions(profile: &Profile) -> Markup {
    let (route, state) = (format!("/api/copy/profiles/{}", profile.id), profile.state);
    let steer = |action| Form::post(format!("{route}/{action}"));
    html! {
        @if state != Mode::Running { (steer("start").confirming(format!("Copy the trades of {} from now on?", profile.source)).button("Start")) }
        @if state == Mode::Running { (steer("pause").button("Pause")) }
        @if state != Mode::Stopped { (steer("stop").confirming("Stop copying? Open copies stay open, and no longer follow the source.").button("Stop")) }
        @if state != Mode::Flattened { (steer("flatten").confirming(format!("Close all copies of {} at market, on every destination?", profile.name)).button("Flatten")) }
        @if state == Mode::Stopped { (Form::new("DELETE", &route).then("/copy").confirming("Delete this profile and its journal?").button("Delete")) }
    }
}

fn summary(profile: &Profile) -> Markup {
    html! {
        (notice(Tone::Warn, profile.wait_reason.as_ref()))
        section.card {
            (facts([
                ("State", Some(standing(profile))),
                ("Source", Some(html! { (text(&profile.source)) (aside(profile.source.broker.as_ref())) })),
                ("Host", Some(maybe(profile.host.as_ref()))),
                ("Lease until", profile.lease_expires_at.map(time)),
                ("Generation", Some(text(profile.generation))),
            ]))
        }
    }
}

fn positions(profile: &Profile) -> Markup {
    let copies =
        profile.destinations.iter().map(|destination| (&destination.account, &destination.positions));
    let accounts: Vec<_> = [(&profile.source, &profile.positions)].into_iter().chain(copies).collect();
    let trades = BTreeSet::from_iter(
        accounts.iter().flat_map(|(_, all)| all.iter().flatten()).map(|position| position.source_position),
    );
    let show = |position: &OpenPosition| {
        html! {
            (position.side.as_str()) " " (size_in_words(position.lots, position.volume)) " " (position.symbol)
            @if position.is_pending { small { "pending" } }
        }
    };
    html! {
        @if profile.positions.is_none() { (empty("Positions show while a host is connected to the source.")) }
        @else if trades.is_empty() { (empty("Nothing is open.")) }
        @else {
            div.scroll tabindex="0" {
                table {
                    thead { tr { th.extra { "Position" } @for (index, (account, _)) in accounts.iter().enumerate() { th { @if index == 0 { "Source " } (text(account)) } } } }
                    tbody {
                        @for trade in trades {
                            tr {
                                td.extra { (trade.0) }
                                @for (_, all) in &accounts {
                                    td { (all.iter().flatten().find(|position| position.source_position == trade).map_or_else(|| maybe(all.is_none().then_some("unknown")), show)) }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn destinations(profile: &Profile) -> Markup {
    let row = |destination: &Destination| {
        let rules = &destination.rules;
        [
            html! {
                (link(format!("/copy/{}/destinations/{}", profile.id, destination.id), &destination.account))
                @if let Some(state) = destination.own_state() { " " (badge(Tone::Warn, state)) }
                (aside(destination.trouble()))
            },
            html! { (text(rules.sizing)) (aside(Some(listed(rules.manners())).filter(|all| !all.is_empty()))) },
            text(if rules.symbols.is_empty() { "All".into() } else { listed(&rules.symbols) }),
            html! { (maybe(destination.open_copies)) @if destination.in_doubt > 0 { " " (badge(Tone::Bad, format!("{} in doubt", destination.in_doubt))) } },
        ]
    };
    card(
        "Destinations",
        table(
            ["Account", "Sizing", "Symbols?", "Open>"],
            &profile.destinations,
            "It copies to no account yet.",
            row,
        ),
    )
}

async fn journal(view: &View, profile: &Profile, may_change: bool) -> Result<Markup> {
    let page = view
        .service
        .journal(&view.caller, profile.id, &view.query::<JournalFilter>()?, &view.paging()?)
        .await?;
    let row = |entry: JournalEntry| {
        let tone = match entry.status {
            Status::Copied => Tone::Good,
            Status::Rejected | Status::InDoubt => Tone::Bad,
            Status::Sending | Status::Replacing => Tone::Busy,
            _ => Tone::Plain,
        };
        let resolve = Form::post(format!("/api/copy/profiles/{}/journal/{}/resolve", profile.id, entry.id));
        let resolve = resolve
            .confirming("Have you checked at the broker that this order does not exist?")
            .button("Resolve");
        [
            time(entry.at),
            maybe(entry.account),
            text(format!("{} {}", entry.action, entry.order_in_words())),
            html! { div.row { (badge(tone, entry.status)) @if may_change && entry.status == Status::InDoubt { (resolve) } } (aside(entry.reason)) },
            maybe(entry.latency_ms.map(|millis| format!("{millis} ms"))),
            maybe(entry.slippage),
        ]
    };
    let rows = table(
        ["Time?", "Account", "Order", "Status", "Latency>?", "Slippage>?"],
        page.items,
        "Every decision will be listed here.",
        row,
    );
    let in_doubt = html! { @if profile.destinations.iter().any(|one| one.in_doubt > 0) { p { (link(view.link_with(&[("status", "inDoubt"), ("cursor", "")]), "Show only the orders in doubt")) } } };
    Ok(card("Journal", html! { (in_doubt) (rows) (view.more(page.next.as_deref())) }))
}
