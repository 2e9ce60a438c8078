//! How pages show amounts, accounts, headroom, positions and trades.

use cfleet_api_types::{AccountPosition, Attribution, BrokerAccount, ClosedTrade, size_in_words};
use cfleet_copy_engine::{Headroom, Side};
use maud::{Markup, html};
use rust_decimal::Decimal;

use super::widgets::{Column, Tone, ago, badge, dash, link, or_dash, table, time};

/// From this share of the way to a limit, its bar has the colour of a warning, and from the second that of an alarm.
const WARNING_PERCENT: u8 = 50;
const ALARM_PERCENT: u8 = 80;

/// Writes an amount to the cent, with its thousands set apart.
pub fn in_cents(amount: Decimal) -> String {
    let amount = amount.round_dp(2);
    let mut text = format!("{:.2}", amount.abs());
    for place in (1..text.len().saturating_sub(5)).rev().step_by(3) {
        text.insert(place, ',');
    }
    if amount < Decimal::ZERO { format!("−{text}") } else { text }
}

pub fn amount(value: Option<Decimal>) -> Markup {
    or_dash(value.map(in_cents))
}

/// Renders a gain or a loss, with its sign and in its colour.
pub fn profit(value: Option<Decimal>) -> Markup {
    let Some(value) = value.map(|value| value.round_dp(2)) else { return dash() };
    let is_gain = value > Decimal::ZERO;
    html! { span.gain[is_gain].loss[value < Decimal::ZERO] { @if is_gain { "+" } (in_cents(value)) } }
}

pub fn live_or_demo(is_live: bool) -> Markup {
    html! { span.kind.live[is_live] { @if is_live { "live" } @else { "demo" } } }
}

/// Renders a link to an account's page, and whether the account is live.
pub fn account(account: &BrokerAccount) -> Markup {
    html! { (link(format!("/trading-accounts/{}", account.id), account)) " " (live_or_demo(account.is_live)) }
}

/// Renders a bar for each limit, which empties as the equity comes nearer to that.
pub fn headroom(all: &[Headroom]) -> Markup {
    let tone = |used| match used {
        ALARM_PERCENT.. => Tone::Bad,
        WARNING_PERCENT.. => Tone::Warn,
        _ => Tone::Good,
    };
    html! {
        @if all.is_empty() { (dash()) }
        div.headroom {
            @for Headroom { guard, level, amount, used_percent } in all {
                label.(tone(*used_percent).class()) title={ "It acts at an equity of " (in_cents(*level)) } {
                    span { strong { (in_cents(*amount)) } " " small { "to the " (guard.in_words()) } }
                    progress value=(100u8.saturating_sub(*used_percent)) max="100" {}
                }
            }
        }
    }
}

/// Names who has opened a position, as a link if that is known.
pub fn owner(attribution: Option<&Attribution>) -> Markup {
    let name = Attribution::in_words(attribution);
    match attribution {
        Some(Attribution { run_id: Some(id), .. }) => link(format!("/instances/{id}"), name),
        Some(Attribution { profile_id: Some(id), .. }) => link(format!("/copy/{id}"), name),
        _ => html! { span.faint { (name) } },
    }
}

fn order(side: Side, lots: Option<Decimal>, units: Decimal, symbol: &str) -> Markup {
    html! { strong { (symbol) } " " (badge(Tone::Plain, format!("{side} {}", size_in_words(lots, units)))) }
}

pub fn price(value: Option<Decimal>) -> Markup {
    or_dash(value.map(|value| value.round_dp(6).normalize()))
}

pub fn positions<'a>(all: impl IntoIterator<Item = &'a AccountPosition>) -> Markup {
    let columns = [
        Column::text("Position"),
        Column::text("Bot"),
        Column::text("Opened").hidden_on_phones(),
        Column::number("Entry").hidden_on_phones(),
        Column::number("Stop loss").hidden_on_phones(),
        Column::number("Take profit").hidden_on_phones(),
        Column::number("Profit"),
    ];
    let rows = table(columns, all, "No position is open.", |one| {
        [
            order(one.side, one.lots, one.volume, &one.symbol),
            owner(one.attribution.as_ref()),
            ago(one.opened_at),
            price(one.price),
            price(one.stop_loss),
            price(one.take_profit),
            profit(one.profit),
        ]
    });
    html! { div.limited { (rows) } }
}

pub fn trades<'a>(all: impl IntoIterator<Item = &'a ClosedTrade>) -> Markup {
    let columns = [
        Column::text("Trade"),
        Column::text("Bot"),
        Column::text("Closed").hidden_on_phones(),
        Column::number("Entry").hidden_on_phones(),
        Column::number("Exit").hidden_on_phones(),
        Column::number("Profit"),
    ];
    let rows = table(columns, all, "No trade has closed yet.", |one| {
        [
            order(one.side, one.lots, one.volume, &one.symbol),
            owner(one.attribution.as_ref()),
            time(one.closed_at),
            price(one.entry_price),
            price(one.close_price),
            profit(Some(one.profit)),
        ]
    });
    html! { div.limited { (rows) } }
}

#[test]
fn amounts_have_cents_and_their_thousands_set_apart() {
    let written =
        ["0", "-0.001", "999.999", "-123456", "1234567.891"].map(|text| in_cents(text.parse().unwrap()));
    assert_eq!(written, ["0.00", "0.00", "1,000.00", "−123,456.00", "1,234,567.89"]);
}
