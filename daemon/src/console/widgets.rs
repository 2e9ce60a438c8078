//! The small pieces that pages share. `html!` escapes all that goes into them.

use std::fmt::Display;

use cfleet_api_types::{Event, State};
use cfleet_sweep::Metric;
use cfleet_types::HumanDuration;
use chrono::{DateTime, Utc};
use maud::{Markup, Render, html};
use rust_decimal::Decimal;

use crate::decide::snapshot::between;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Warn,
    Busy,
    Good,
    Plain,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Bad => "bad",
            Self::Warn => "warn",
            Self::Busy => "busy",
            Self::Good => "good",
            Self::Plain => "plain",
        }
    }
}

impl From<State> for Tone {
    fn from(state: State) -> Self {
        match state {
            State::Queued | State::Stopped => Self::Plain,
            State::Starting | State::Running | State::Stopping => Self::Busy,
            State::Completed => Self::Good,
            State::Failed => Self::Bad,
        }
    }
}

pub fn badge(tone: impl Into<Tone>, text: impl Display) -> Markup {
    html! { span.badge.(tone.into().class()) { (text.to_string()) } }
}

pub fn notice(tone: Tone, text: Option<impl Render>) -> Markup {
    html! { @if let Some(text) = text { p.notice.(tone.class()) { span { (text) } } } }
}

pub fn card(title: &str, body: Markup) -> Markup {
    html! { section.card { h2 { (title) } (body) } }
}

/// A card that opens, for a form.
pub fn fold(title: &str, is_open: bool, body: Markup) -> Markup {
    html! { details.card open[is_open] { summary { (title) } (body) } }
}

pub fn empty(text: impl Render) -> Markup {
    html! { p.empty { (text) } }
}

/// A title that ends in `>` is of a column of numbers, and one that ends in `?` is left out on a phone.
pub fn table<T, const N: usize>(
    titles: [&str; N],
    items: impl IntoIterator<Item = T>,
    if_empty: impl Render,
    row: impl Fn(T) -> [Markup; N],
) -> Markup {
    let mut items = items.into_iter().peekable();
    if items.peek().is_none() {
        return empty(if_empty);
    }
    html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for title in titles { th.number[title.contains('>')].extra[title.contains('?')] { (title.trim_end_matches(['>', '?'])) } } } }
                tbody {
                    @for cells in items.map(row) {
                        tr { @for (title, cell) in titles.iter().zip(cells) { td.number[title.contains('>')].extra[title.contains('?')] { (cell) } } }
                    }
                }
            }
        }
    }
}

/// Those that have no value are left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<Markup>)>) -> Markup {
    html! { dl.facts { @for (label, value) in facts { @if let Some(value) = value { div { dt { (label) } dd { (value) } } } } } }
}

pub fn tiles<'a>(tiles: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.tiles { @for (label, value) in tiles { div { dt { (label) } dd { (value) } } } } }
}

pub fn meter(used: impl Into<i64>, all: impl Into<i64>, text: impl Render) -> Markup {
    html! { label.meter { progress value=(used.into()) max=(all.into().max(1)) {} span { (text) } } }
}

pub fn timeline<'a>(events: impl IntoIterator<Item = &'a Event>) -> Markup {
    html! { ol.timeline { @for event in events { li { (time(event.at)) span { (event.message) } } } } }
}

pub fn text(value: impl Display) -> Markup {
    html! { (value.to_string()) }
}

pub fn maybe(value: Option<impl Display>) -> Markup {
    value.map_or_else(|| html! { span.faint { "–" } }, text)
}

pub fn link(path: impl Display, name: impl Display) -> Markup {
    html! { a href=(path.to_string()) { (name.to_string()) } }
}

/// A second line, under what it follows.
pub fn aside(value: Option<impl Display>) -> Markup {
    html! { @if let Some(value) = value { small { (value.to_string()) } } }
}

pub fn figure(figure: Metric, value: Option<Decimal>) -> Markup {
    let Some(value) = value else { return maybe(None::<&str>) };
    let is_signed = matches!(figure, Metric::NetProfit | Metric::Roi);
    html! { span.gain[is_signed && value > Decimal::ZERO].loss[is_signed && value < Decimal::ZERO] { (figure.show(value)) } }
}

pub fn figure_name(figure: Metric) -> &'static str {
    match figure {
        Metric::NetProfit => "Net profit",
        Metric::Roi => "Return",
        Metric::Drawdown => "Drawdown",
        Metric::ProfitFactor => "Profit factor",
        Metric::Trades => "Trades",
    }
}

pub fn time(at: DateTime<Utc>) -> Markup {
    html! { time datetime=(at.to_rfc3339()) { (at.format("%Y-%m-%d %H:%M:%S")) } }
}

pub fn ago(at: DateTime<Utc>) -> Markup {
    html! { time datetime=(at.to_rfc3339()) title=(at.format("%Y-%m-%d %H:%M:%S")) { (HumanDuration::roughly(between(at, Utc::now()).as_secs()).to_string()) " ago" } }
}

pub fn short(id: impl Display) -> String {
    id.to_string().chars().take(8).collect()
}

pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}
