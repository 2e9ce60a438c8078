//! A profile's journal, grouped by the source's trades.

use std::collections::BTreeMap;

use cfleet_api_types::{JournalEntry, JournalFilter, PageQuery, Profile, Scope};
use cfleet_copy_engine::{Action, Status};
use maud::{Markup, html};

use crate::console::forms::{Choice, Form, InputKind, any_or, choice, field};
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Tone, ago, badge, empty, link, or_dash, second_line, table, text, time,
};
use crate::service::Result;

/// A page has this many entries for each destination, up to the most that a list gives.
const ENTRIES_PER_DESTINATION: usize = 30;
const MAX_ENTRIES: usize = 1000;

pub async fn card(view: &View, profile: &Profile) -> Result<Markup> {
    let filter: JournalFilter = view.query()?;
    let followers = profile.destinations.iter().map(|one| Choice::new(one.id, &one.account));
    Ok(html! {
        section.card #journal-card {
            h2 { "Journal" }
            form.filter action="#journal-card" {
                (choice("destinationId", "Follower", [Choice::new("", "any")].into_iter().chain(followers))
                    .value(filter.destination_id))
                (choice("status", "Status", any_or(Status::ALL)).value(filter.status))
                (choice("action", "Action", any_or(Action::ALL)).value(filter.action))
                (field("sourcePosition", "Source's position", InputKind::Integer)
                    .value(filter.source_position.map(|id| id.0)))
                button { "Filter" }
            }
            (view.part("journal", Refresh::Live, trades(view, profile, &filter)).await)
        }
    })
}

async fn trades(view: &View, profile: &Profile, filter: &JournalFilter) -> Result<Markup> {
    let limit = (ENTRIES_PER_DESTINATION * profile.destinations.len().max(2)).min(MAX_ENTRIES);
    let paging = PageQuery { limit: Some(limit as u32), ..view.paging()? };
    let page = view.service.journal(&view.caller, profile.id, filter, &paging).await?;
    let mut by_trade = BTreeMap::<_, Vec<_>>::new();
    for entry in &page.items {
        by_trade.entry(entry.source_position).or_default().push(entry);
    }
    let has_doubts = profile.destinations.iter().any(|destination| destination.in_doubt > 0);
    Ok(html! {
        @if has_doubts {
            p { (link(view.link_with(&[("status", "inDoubt"), ("cursor", "")]), "Show only the orders in doubt")) }
        }
        @if by_trade.is_empty() { (empty("No decision is listed.")) }
        div { @for entries in by_trade.values().rev() { (trade(view, profile, entries, by_trade.len() == 1)) } }
        (view.next_page_link(page.next.as_deref()))
    })
}

fn tone(status: Status) -> Tone {
    match status {
        Status::Copied => Tone::Good,
        Status::Rejected | Status::InDoubt => Tone::Bad,
        Status::Sending | Status::Replacing => Tone::Busy,
        _ => Tone::Plain,
    }
}

/// Renders one trade's entries, which come newest first, behind a line that counts them.
fn trade(view: &View, profile: &Profile, entries: &[&JournalEntry], is_alone: bool) -> Markup {
    let Some(latest) = entries.first() else { return html! {} };
    let position = latest.source_position.0.to_string();
    let count = |status| entries.iter().filter(|entry| entry.status == status).count();
    let columns = [
        Column::text("Time").hidden_on_phones(),
        Column::text("Account"),
        Column::text("Order"),
        Column::text("Status"),
        Column::number("Latency").hidden_on_phones(),
        Column::number("Slippage").hidden_on_phones(),
    ];
    html! {
        details.trade #{ "trade-" (position) } open[is_alone || count(Status::InDoubt) > 0] {
            summary {
                span {
                    (latest.symbol) " "
                    span.faint { span.extra { "position " (position) " · " } (latest.action) " " (ago(latest.at)) }
                }
                span.row {
                    @for status in Status::ALL.iter().filter(|status| count(**status) > 0) {
                        (badge(tone(*status), format!("{} {status}", count(*status))))
                    }
                }
            }
            (table(columns, entries, "", |entry| row(view, profile, entry)))
            p { (link(format!("?sourcePosition={position}#journal-card"), format!("All about position {position}"))) }
        }
    }
}

fn row(view: &View, profile: &Profile, entry: &JournalEntry) -> [Markup; 6] {
    let resolve = Form::post(format!("/api/copy/profiles/{}/journal/{}/resolve", profile.id, entry.id))
        .confirming("Have you checked at the broker that this order does not exist?");
    [
        time(entry.at),
        or_dash(entry.account),
        text(format!("{} {}", entry.action, entry.order_in_words())),
        html! {
            div.row {
                (badge(tone(entry.status), entry.status))
                @if view.caller.may(Scope::Trade) && entry.status == Status::InDoubt { (resolve.button("Resolve")) }
            }
            (second_line(entry.reason.as_ref()))
        },
        or_dash(entry.latency_ms.map(|millis| format!("{millis} ms"))),
        or_dash(entry.slippage),
    ]
}
