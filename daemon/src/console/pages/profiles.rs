//! The list of copy profiles, and the page of one profile.

use std::collections::BTreeSet;

use axum::response::Response;
use cfleet_api_types::{
    BrokerAccount, Destination, JournalEntry, JournalFilter, Profile, Scope, size_in_words,
};
use cfleet_copy_engine::symbols::Suggestion;
use cfleet_copy_engine::{Mode, OpenPosition, Rules, Status};
use cfleet_runtime::http::Path;
use maud::{Markup, html};

use super::{ALL, destination, rules};
use crate::console::forms::{Choice, Form, InputKind, choice, field};
use crate::console::layout::{Content, Section};
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Initially, Tone, badge, card, collapsible, dash, empty, facts, joined, link, notice, or_dash,
    second_line, table, text, time,
};
use crate::decide::access::Need;
use crate::service::Result;

pub async fn list(view: View) -> Response {
    let content = async {
        let list = async {
            let page = view.service.profiles(&view.caller, &view.paging()?).await?;
            let if_empty = html! {
                "A profile copies one account's trades to others. First "
                a href="/accounts" { "link the accounts" }
                "."
            };
            let rows = table(
                [
                    Column::text("Profile"),
                    Column::text("State"),
                    Column::text("Destinations").hidden_on_phones(),
                    Column::text("Host").hidden_on_phones(),
                ],
                &page.items,
                if_empty,
                |profile| {
                    [
                        html! {
                            (link(format!("/copy/{}", profile.id), &profile.name))
                            (second_line(Some(format!("from {}", profile.source))))
                        },
                        html! { (status_badge(profile)) (second_line(problem(profile))) },
                        text(joined(profile.destinations.iter().map(|destination| &destination.account))),
                        or_dash(profile.host.as_ref()),
                    ]
                },
            );
            Ok(html! { section.card { (rows) (view.next_page_link(page.next.as_deref())) } })
        };
        let sources = linked(&view, |_| true).await?;
        let body = html! {
            (view.part("list", Refresh::Live, list).await)
            @if view.caller.may(Scope::Trade) && !sources.is_empty() {
                (collapsible("Make a profile", Initially::Closed, new_profile(sources)))
            }
        };
        Ok(Content::new("Copy trading", body))
    };
    view.page(Section::Copy, content.await).await
}

pub async fn one(view: View, Path(id): Path<String>) -> Response {
    let content = async {
        let profile = &view.service.profile(&view.caller, id.parse()?).await?;
        let may_change = view.caller.may(Scope::Trade);
        let is_taken = |id| {
            profile.source.id == id
                || profile.destinations.iter().any(|destination| destination.account.id == id)
        };
        let accounts = linked(&view, |account| account.can_trade && !is_taken(account.id)).await?;

        let (suggested, remark) = destination::suggestions(&view, profile).await?;
        let body = html! {
            (view.rendered_part("standing", Refresh::Live, summary(profile)).await)
            (view.rendered_part("positions", Refresh::Live, card("Open positions", positions(profile))).await)
            (view.rendered_part("destinations", Refresh::Live, destinations(profile)).await)
            @if may_change { (new_destination(&view, profile, accounts, &suggested, remark)) }
            (view.part("journal", Refresh::Live, journal(&view, profile, may_change)).await)
        };
        let buttons = html! {
            a.button href=(format!("/copy/{}/preview", profile.id)) { "Preview" }
            @if view.caller.may(Need::Stop(Scope::Trade)) { (actions(&view, profile)) }
        };
        let actions = view.rendered_part("actions", Refresh::Live, buttons).await;
        Ok(Content::new(format!("Profile {}", profile.name), body).with_actions(actions))
    };
    view.page(Section::Copy, content.await).await
}

fn new_profile(sources: Vec<Choice>) -> Markup {
    let fields = html! {
        (field("name", "Name", InputKind::Text).required())
        (choice("source", "Source account", sources))
    };
    Form::create("/api/copy/profiles").then("/copy/{id}").fields("Make", fields)
}

/// Renders the form that adds one of `accounts` to the profile. `remark` explains the suggested symbols.
fn new_destination(
    view: &View,
    profile: &Profile,
    accounts: Vec<Choice>,
    suggested: &[Suggestion],
    remark: Markup,
) -> Markup {
    let chosen = view.query_field("suggest");
    let here = format!("/copy/{}", profile.id);
    let add = Form::create(format!("/api/copy/profiles/{}/destinations", profile.id)).then(&here);
    let fields = html! {
        (choice("account", "Account", accounts.clone()).required().value(chosen.as_ref()))
        (rules::fields("rules.", &Rules::default(), suggested))
    };
    let body = html! {
        form.filter {
            (choice("suggest", "Suggest symbols for", accounts).value(chosen.as_ref()))
            button { "Suggest" }
        }
        (remark)
        (add.fields("Add", fields))
    };
    collapsible(
        "Add a destination",
        Initially::open_if(profile.destinations.is_empty() || chosen.is_some()),
        body,
    )
}

/// Returns a choice for each linked account that cfleet supports and that `is_wanted` accepts.
async fn linked(view: &View, is_wanted: impl Fn(&BrokerAccount) -> bool) -> Result<Vec<Choice>> {
    let links = view.service.links(&view.caller, ALL).await?.items;
    let accounts = links.into_iter().flat_map(|link| link.accounts);
    let to_choice = |account: BrokerAccount| {
        let kind = if account.is_live { "live" } else { "demo" };
        Choice::new(account.id, format!("{account} · {kind}"))
    };
    Ok(accounts.filter(|account| account.unfit.is_none() && is_wanted(account)).map(to_choice).collect())
}

/// Says what is wrong with the profile, or with the first of its destinations that has a problem.
pub fn problem(profile: &Profile) -> Option<String> {
    let of = |destination: &Destination| {
        let doubt = (destination.in_doubt > 0).then(|| "an order is in doubt".to_owned());
        Some(format!("Account {}: {}", destination.account, doubt.or(destination.trouble())?))
    };
    profile.wait_reason.clone().or_else(|| profile.destinations.iter().find_map(of))
}

fn status_badge(profile: &Profile) -> Markup {
    let tone = match profile.state {
        _ if problem(profile).is_some() => Tone::Bad,
        Mode::Running => Tone::Good,
        Mode::Paused | Mode::Flattened => Tone::Warn,
        Mode::Stopped => Tone::Plain,
    };
    badge(tone, profile.state)
}

fn actions(view: &View, profile: &Profile) -> Markup {
    let may_change = view.caller.may(Scope::Trade);
    let route = format!("/api/copy/profiles/{}", profile.id);
    let state = profile.state;
    let post_action = |action| Form::post(format!("{route}/{action}"));
    html! {
        @if may_change && state != Mode::Running {
            (post_action("start")
                .confirming(format!("Copy the trades of {} from now on?", profile.source))
                .button("Start"))
        }
        @if state == Mode::Running { (post_action("pause").button("Pause")) }
        @if state != Mode::Stopped {
            (post_action("stop")
                .confirming("Stop copying? Open copies stay open, and no longer follow the source.")
                .button("Stop"))
        }
        @if state != Mode::Flattened {
            (post_action("flatten")
                .confirming(format!("Close all copies of {} at market, on every destination?", profile.name))
                .button("Flatten"))
        }
        @if may_change && state == Mode::Stopped {
            (Form::delete(&route)
                .then("/copy")
                .confirming("Delete this profile and its journal?")
                .button("Delete"))
        }
    }
}

fn summary(profile: &Profile) -> Markup {
    html! {
        (notice(Tone::Warn, profile.wait_reason.as_ref()))
        section.card {
            (facts([
                ("State", Some(status_badge(profile))),
                ("Source", Some(html! { (text(&profile.source)) (second_line(profile.source.broker.as_ref())) })),
                ("Host", Some(or_dash(profile.host.as_ref()))),
                ("Lease until", profile.lease_expires_at.map(time)),
                ("Generation", Some(text(profile.generation))),
            ]))
        }
    }
}

/// Renders a row for each of the source's trades, with its copy on each destination beside it.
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
    // An account whose positions are `None` could not be read, which is not the same as having none.
    let cell = |positions: &Option<Vec<OpenPosition>>, trade| match positions {
        None => text("unknown"),
        Some(all) => all.iter().find(|position| position.source_position == trade).map_or_else(dash, show),
    };
    html! {
        @if profile.positions.is_none() { (empty("Positions show while a host is connected to the source.")) }
        @else if trades.is_empty() { (empty("Nothing is open.")) }
        @else {
            div.scroll tabindex="0" {
                table {
                    thead {
                        tr {
                            th.extra { "Position" }
                            @for (index, (account, _)) in accounts.iter().enumerate() {
                                th { @if index == 0 { "Source " } (text(account)) }
                            }
                        }
                    }
                    tbody {
                        @for trade in trades {
                            tr {
                                td.extra { (trade.0) }
                                @for (_, positions) in &accounts { td { (cell(positions, trade)) } }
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
                (second_line(destination.trouble()))
            },
            html! {
                (text(rules.sizing))
                (second_line(Some(joined(rules.mode_flags())).filter(|all| !all.is_empty())))
            },
            text(if rules.symbols.is_empty() { "All".into() } else { joined(&rules.symbols) }),
            html! {
                (or_dash(destination.open_copies))
                @if destination.in_doubt > 0 {
                    " "
                    (badge(Tone::Bad, format!("{} in doubt", destination.in_doubt)))
                }
            },
        ]
    };
    card(
        "Destinations",
        table(
            [
                Column::text("Account"),
                Column::text("Sizing"),
                Column::text("Symbols").hidden_on_phones(),
                Column::number("Open"),
            ],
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
            or_dash(entry.account),
            text(format!("{} {}", entry.action, entry.order_in_words())),
            html! {
                div.row {
                    (badge(tone, entry.status))
                    @if may_change && entry.status == Status::InDoubt { (resolve) }
                }
                (second_line(entry.reason))
            },
            or_dash(entry.latency_ms.map(|millis| format!("{millis} ms"))),
            or_dash(entry.slippage),
        ]
    };
    let rows = table(
        [
            Column::text("Time").hidden_on_phones(),
            Column::text("Account"),
            Column::text("Order"),
            Column::text("Status"),
            Column::number("Latency").hidden_on_phones(),
            Column::number("Slippage").hidden_on_phones(),
        ],
        page.items,
        "Every decision will be listed here.",
        row,
    );
    let has_doubts = profile.destinations.iter().any(|destination| destination.in_doubt > 0);
    let only_doubts = view.link_with(&[("status", "inDoubt"), ("cursor", "")]);
    let in_doubt = html! { @if has_doubts { p { (link(only_doubts, "Show only the orders in doubt")) } } };
    Ok(card("Journal", html! { (in_doubt) (rows) (view.next_page_link(page.next.as_deref())) }))
}
