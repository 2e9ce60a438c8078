//! The small pieces that pages share. `html!` escapes all that goes into them.

use std::fmt::Display;

use cfleet_api_types::{Event, State};
use cfleet_sweep::Metric;
use cfleet_types::{HumanDuration, between};
use chrono::{DateTime, Utc};
use maud::{Markup, Render, html};
use rust_decimal::Decimal;

/// The colour of a badge or a notice. The most urgent sorts first.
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

/// Renders a coloured message, or nothing if there is no text.
pub fn notice(tone: Tone, text: Option<impl Render>) -> Markup {
    html! { @if let Some(text) = text { p.notice.(tone.class()) { span { (text) } } } }
}

pub fn card(title: &str, body: Markup) -> Markup {
    html! { section.card { h2 { (title) } (body) } }
}

/// Whether a collapsible card is open when its page loads.
#[derive(Clone, Copy, PartialEq)]
pub enum Initially {
    Open,
    Closed,
}

impl Initially {
    pub fn open_if(condition: bool) -> Self {
        if condition { Self::Open } else { Self::Closed }
    }
}

/// Renders a card that opens and closes when its title is clicked.
pub fn collapsible(title: &str, initially: Initially, body: Markup) -> Markup {
    html! { details.card open[initially == Initially::Open] { summary { (title) } (body) } }
}

/// Renders the text that stands in for an empty list.
pub fn empty(text: impl Render) -> Markup {
    html! { p.empty { (text) } }
}

/// A column of a [`table`].
#[derive(Clone, Copy)]
pub struct Column {
    title: &'static str,
    is_right_aligned: bool,
    is_hidden_on_phones: bool,
}

impl Column {
    /// The last column, which has no title and contains each row's buttons.
    pub const BUTTONS: Self = Self::number("");

    pub const fn text(title: &'static str) -> Self {
        Self { title, is_right_aligned: false, is_hidden_on_phones: false }
    }

    pub const fn number(title: &'static str) -> Self {
        Self { is_right_aligned: true, ..Self::text(title) }
    }

    pub const fn hidden_on_phones(self) -> Self {
        Self { is_hidden_on_phones: true, ..self }
    }
}

/// Renders a row for each item, or `if_empty` if there are none.
pub fn table<T, const N: usize>(
    columns: [Column; N],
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
                thead {
                    tr {
                        @for column in columns {
                            th.number[column.is_right_aligned].extra[column.is_hidden_on_phones] {
                                (column.title)
                            }
                        }
                    }
                }
                tbody {
                    @for cells in items.map(row) {
                        tr {
                            @for (column, cell) in columns.iter().zip(cells) {
                                td.number[column.is_right_aligned].extra[column.is_hidden_on_phones] { (cell) }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Renders labels with their values, and leaves out those that have none.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<Markup>)>) -> Markup {
    html! {
        dl.facts {
            @for (label, value) in facts {
                @if let Some(value) = value { div { dt { (label) } dd { (value) } } }
            }
        }
    }
}

/// Renders a row of large numbers with their labels.
pub fn tiles(tiles: impl IntoIterator<Item = (impl Render, Markup)>) -> Markup {
    html! { dl.tiles { @for (label, value) in tiles { div { dt { (label) } dd { (value) } } } } }
}

/// Renders a progress bar with a text beside it.
pub fn meter(used: impl Into<i64>, all: impl Into<i64>, text: impl Render) -> Markup {
    html! { label.meter { progress value=(used.into()) max=(all.into().max(1)) {} span { (text) } } }
}

pub fn timeline<'a>(events: impl IntoIterator<Item = &'a Event>) -> Markup {
    html! { ol.timeline { @for event in events { li { (time(event.at)) span { (event.message) } } } } }
}

pub fn text(value: impl Display) -> Markup {
    html! { (value.to_string()) }
}

/// Renders a value, or a dash if it is absent.
pub fn or_dash(value: Option<impl Display>) -> Markup {
    value.map_or_else(dash, text)
}

/// Renders the mark of an absent value.
pub fn dash() -> Markup {
    html! { span.faint { "–" } }
}

pub fn link(path: impl Display, name: impl Display) -> Markup {
    html! { a href=(path.to_string()) { (name.to_string()) } }
}

/// Renders a faint second line under what comes before it, or nothing if there is no value.
pub fn second_line(value: Option<impl Display>) -> Markup {
    html! { @if let Some(value) = value { small { (value.to_string()) } } }
}

/// Renders a backtest's value of a metric, in colour if it is a gain or a loss.
pub fn metric_value(metric: Metric, value: Option<Decimal>) -> Markup {
    let Some(value) = value else { return dash() };
    let is_signed = matches!(metric, Metric::NetProfit | Metric::Roi);
    let is_gain = is_signed && value > Decimal::ZERO;
    let is_loss = is_signed && value < Decimal::ZERO;
    html! { span.gain[is_gain].loss[is_loss] { (metric.show(value)) } }
}

pub fn metric_name(metric: Metric) -> &'static str {
    match metric {
        Metric::NetProfit => "Net profit",
        Metric::Roi => "Return",
        Metric::Drawdown => "Drawdown",
        Metric::ProfitFactor => "Profit factor",
        Metric::Trades => "Trades",
        Metric::Sharpe => "Sharpe",
        Metric::Sortino => "Sortino",
        Metric::ReturnOverDrawdown => "Return over drawdown",
        Metric::Fitness => "Fitness",
    }
}

pub fn time(at: DateTime<Utc>) -> Markup {
    html! { time datetime=(at.to_rfc3339()) { (at.format("%Y-%m-%d %H:%M:%S")) } }
}

/// Renders a time as its age, such as "5m ago".
pub fn ago(at: DateTime<Utc>) -> Markup {
    let age = HumanDuration::roughly(between(at, Utc::now()).as_secs());
    html! { time datetime=(at.to_rfc3339()) title=(at.format("%Y-%m-%d %H:%M:%S")) { (text(age)) " ago" } }
}

/// Shortens an id or a hash to its first 8 characters.
pub fn short(id: impl Display) -> String {
    id.to_string().chars().take(8).collect()
}

/// Joins the items with commas.
pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}
