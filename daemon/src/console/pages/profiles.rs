//! The list of copy profiles, and the page of one profile.

use std::collections::BTreeMap;

use axum::response::Response;
use cfleet_api_types::{BrokerAccount, Destination, Follower, Profile, Scope, size_in_words};
use cfleet_copy_engine::symbols::Suggestion;
use cfleet_copy_engine::{Mode, OpenPosition, Rules};
use cfleet_runtime::http::Path;
use maud::{Markup, html};

use super::{ALL, destination, journal, rules};
use crate::console::forms::{Choice, Form, InputKind, choice, field};
use crate::console::layout::{Content, Section};
use crate::console::money;
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Initially, Tone, badge, card, collapsible, empty, facts, joined, link, notice, or_dash,
    second_line, table, text, time,
};
use crate::decide::access::Need;
use crate::service::{Freshness, Result};

const MAX_NAMED_FOLLOWERS: usize = 4;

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
                            small { "from " (money::account(&profile.source)) }
                        },
                        html! { (status_badge(profile)) (second_line(problem(profile))) },
                        followers_in_brief(profile),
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

/// Names a profile's few followers, or counts its many.
fn followers_in_brief(profile: &Profile) -> Markup {
    let accounts = Vec::from_iter(profile.destinations.iter().map(|destination| &destination.account));
    let live = accounts.iter().filter(|account| account.is_live).count();
    html! {
        @if accounts.len() <= MAX_NAMED_FOLLOWERS {
            @for account in accounts { (money::account(account)) " " }
        } @else {
            (live) " " (money::live_or_demo(true)) " " (accounts.len() - live) " " (money::live_or_demo(false))
        }
    }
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
            (view.part("destinations", Refresh::Live, followers(&view, profile)).await)
            (view.rendered_part("positions", Refresh::Live, card("Open positions", positions(profile))).await)
            @if may_change { (new_destination(&view, profile, accounts, &suggested, remark)) }
            (journal::card(&view, profile).await?)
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
    let to_choice =
        |account: BrokerAccount| Choice::new(account.id, format!("{account} · {}", account.live_or_demo()));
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
                .alarm_button("Flatten"))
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
    let source = &profile.source;
    html! {
        (notice(Tone::Warn, profile.wait_reason.as_ref()))
        section.card {
            (facts([
                ("State", Some(status_badge(profile))),
                ("Source", Some(html! { (money::account(source)) (second_line(source.broker.as_ref())) })),
                ("Host", Some(or_dash(profile.host.as_ref()))),
                ("Lease until", profile.lease_expires_at.map(time)),
                ("Generation", Some(text(profile.generation))),
            ]))
        }
    }
}

/// Renders a row for each of the source's trades, and names the followers that have no copy of it.
fn positions(profile: &Profile) -> Markup {
    let Some(originals) = &profile.positions else {
        return empty("Positions show while a host is connected to the source.");
    };
    // A copy can outlive its original.
    let copies = profile.destinations.iter().flat_map(|one| one.positions.iter().flatten());
    let trades = BTreeMap::from_iter(copies.chain(originals).map(|one| (one.source_position, one)));
    let row = |(id, trade): (_, &OpenPosition)| {
        let is_in = |positions: &Vec<OpenPosition>| positions.iter().any(|one| one.source_position == id);
        // An account whose positions are `None` could not be read, which is not the same as having none.
        let accounts_with = |answer| {
            let found =
                profile.destinations.iter().filter(move |one| one.positions.as_ref().map(is_in) == answer);
            Some(joined(found.map(|one| &one.account))).filter(|names| !names.is_empty())
        };
        let copied =
            profile.destinations.iter().filter(|one| one.positions.as_ref().is_some_and(is_in)).count();
        let is_open = is_in(originals);
        [
            text(id.0),
            html! {
                @if is_open { (trade.side) " " (size_in_words(trade.lots, trade.volume)) " " }
                (trade.symbol)
                @if !is_open { small { "closed at the source" } } @else if trade.is_pending { small { "pending" } }
            },
            html! {
                (copied) " of " (profile.destinations.len())
                @if is_open { (second_line(accounts_with(Some(false)).map(|names| format!("Not on {names}")))) }
                @else { (second_line(accounts_with(Some(true)).map(|names| format!("Still on {names}")))) }
                (second_line(accounts_with(None).map(|names| format!("Unknown on {names}"))))
            },
        ]
    };
    let columns =
        [Column::text("Position").hidden_on_phones(), Column::text("Source"), Column::text("Copies")];
    table(columns, trades, "Nothing is open.", row)
}

async fn followers(view: &View, profile: &Profile) -> Result<Markup> {
    let followers = view.service.followers(&view.caller, profile.id, Freshness::AtAGlance).await?.items;
    let row = |follower: &Follower| {
        let Follower { destination_id, account, out_of_sync, equity, today, headroom, staleness, .. } =
            follower;
        let destination = profile.destinations.iter().find(|one| one.id == *destination_id);
        let status = match out_of_sync {
            None => badge(Tone::Good, "in sync"),
            Some(reason) => html! { (badge(Tone::Warn, "not in sync")) small { (reason) } },
        };
        [
            html! {
                (link(format!("/copy/{}/destinations/{destination_id}", profile.id), account))
                " " (money::live_or_demo(account.is_live))
                div.on-phones { (status) }
            },
            html! { (status) (second_line(staleness.as_ref())) },
            html! {
                @if let Some(Destination { rules, .. }) = destination {
                    (text(rules.sizing))
                    (second_line(Some(joined(rules.mode_flags())).filter(|all| !all.is_empty())))
                }
            },
            html! { (money::amount(*equity)) " " span.faint.extra { (account.currency) } },
            money::profit(today.map(|today| today.total())),
            money::headroom(&headroom[..headroom.len().min(1)]),
        ]
    };
    let columns = [
        Column::text("Account"),
        Column::text("Status").hidden_on_phones(),
        Column::text("Sizing").hidden_on_phones(),
        Column::number("Equity"),
        Column::number("Today"),
        Column::text("Headroom"),
    ];
    let in_sync = followers.iter().filter(|follower| follower.out_of_sync.is_none()).count();
    let title = format!("Followers: {in_sync} of {} in sync", followers.len());
    Ok(card(&title, table(columns, &followers, "It copies to no account yet.", row)))
}
