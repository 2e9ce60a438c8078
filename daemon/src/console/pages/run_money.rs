//! The money of one run: its profit, its positions, its trades, and how those compare with its backtest.

use cfleet_api_types::{
    ComparedTrade, Comparison, Drift, DriftQuery, DriftTrade, Instance, ProfitPoint, Scope, State,
    TradeFilter, TradingAccount,
};
use chrono::Utc;
use maud::{Markup, html};
use rust_decimal::Decimal;

use super::account::flattening_notice;
use super::{ALL, linked};
use crate::console::chart::{self, Curve};
use crate::console::forms::Form;
use crate::console::money;
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Tone, badge, card, facts, link, notice, or_dash, table, text, tiles, time,
};
use crate::decide::drift::profit_curve;
use crate::service::{Error, Result};

const MAX_ROWS: usize = 200;

pub async fn figures(view: &View, run: &Instance, account: &TradingAccount) -> Result<Markup> {
    let login = account.account.id.to_string();
    let closed =
        view.service.closed_trades(&view.caller, &login, &TradeFilter { run: Some(run.id) }, ALL).await?;
    let trades = &closed.items;
    let open = linked::positions_of(run, account);

    let began = trades.last().map_or(run.created_at, |first| first.opened_at.unwrap_or(first.closed_at));
    let curve =
        profit_curve(trades.iter().map(|trade| (trade.closed_at, trade.profit)), &(began..Utc::now()));
    let today = account.today.map(|today| {
        let of_today = trades.iter().filter(|trade| trade.closed_at >= today.since);
        of_today.fold(Decimal::ZERO, |sum, trade| sum.saturating_add(trade.profit))
    });
    // Only so many trades are read, and a sum of a part must not pass for the whole.
    let is_cut = closed.next.is_some();
    let is_today_cut = is_cut
        && trades.last().zip(account.today).is_some_and(|(first, today)| first.closed_at >= today.since);
    let wins = trades.iter().filter(|trade| trade.profit > Decimal::ZERO).count();
    let (total, count) =
        if is_cut { ("Realized by these trades", "Latest trades") } else { ("Realized in all", "Trades") };
    let today = money::profit(today.filter(|_| !is_today_cut));
    Ok(html! {
        @for flattening in account.flattenings.iter().filter(|one| one.run_id.is_none_or(|id| id == run.id)) {
            (flattening_notice(view, flattening))
        }
        (notice(Tone::Warn, account.staleness()))
        (tiles([
            ("Realized today", html! { (today) " " small { (account.account.currency) } }),
            ("Floating", money::profit(account.equity.map(|_| linked::floating(&open)))),
            (total, money::profit(curve.last().map(|point| point.profit))),
            (count, html! { (trades.len()) " " small { "of which " (wins) " won" } }),
        ]))
        @if !trades.is_empty() { (card("Realized profit", chart::curves(&[stepped("Profit", &curve)]))) }
        (card("Open positions", money::positions(open)))
        (card("Closed trades", money::trades(trades.iter().take(MAX_ROWS))))
    })
}

fn stepped(name: &'static str, points: &[ProfitPoint]) -> Curve {
    Curve::stepped(name, points.iter().map(|point| (point.at, point.profit)))
}

/// Renders the part that compares the run with its backtests. It is live only while those are under way.
pub async fn drift_part(view: &View, run: &Instance) -> Markup {
    if !view.wants("drift") {
        return html! {};
    }
    let drift = view.service.drift(&view.caller, run.id, &DriftQuery::default()).await;
    let has_ended =
        drift.iter().flat_map(|drift| &drift.backtests).all(|backtest| backtest.state.has_ended());
    let render = async {
        let comparison = match drift {
            Ok(drift) => comparison(&drift),
            Err(Error::NotFound(_)) => {
                html! { p.faint { "A backtest of its live period shows missed trades and slippage." } }
            }
            Err(error) => return Err(error),
        };
        let begin = Form::post(format!("/api/instances/{}/drift", run.id)).button("Compare with a backtest");
        let body =
            html! { (comparison) @if has_ended && view.caller.may(Scope::Trade) { div.row { (begin) } } };
        Ok(card("Beside its backtest", body))
    };
    view.part("drift", Refresh::until(has_ended), render).await
}

fn comparison(drift: &Drift) -> Markup {
    let [entry, exit] = drift.mean_slippage().map(|pips| pips.map(|pips| text(format!("{pips} pips"))));
    let counts = [
        ("Matched", Comparison::Matched),
        ("Missed", Comparison::Missed),
        ("Missed while down", Comparison::MissedWhileDown),
        ("Extra", Comparison::Extra),
    ];
    let counts = counts.map(|(label, outcome)| (label, Some(text(drift.count(outcome)))));
    let columns = [
        Column::text("Opened").hidden_on_phones(),
        Column::text("Trade"),
        Column::number("Live"),
        Column::number("Backtest"),
        Column::number("Entry slippage").hidden_on_phones(),
        Column::number("Exit slippage").hidden_on_phones(),
    ];
    html! {
        @for warning in &drift.warnings { (notice(Tone::Warn, Some(warning))) }
        @for backtest in &drift.backtests {
            p {
                (link(format!("/instances/{}", backtest.id), format!("Revision {}", backtest.revision)))
                ", " (time(backtest.starts_at)) " to " (time(backtest.ends_at)) " "
                (badge(backtest.state, backtest.state)) " " (backtest.failure_reason.as_deref().unwrap_or_default())
            }
        }
        @if drift.backtests.iter().all(|backtest| backtest.state == State::Completed) {
            (facts(counts.into_iter().chain([("Mean slippage at entry", entry), ("At exit", exit)])))
            (chart::curves(&[stepped("Live", &drift.live_curve), stepped("Backtest", &drift.backtest_curve)]))
            div.limited { (table(columns, drift.trades.iter().rev().take(MAX_ROWS), "Neither has traded.", row)) }
        }
    }
}

fn row(trade: &ComparedTrade) -> [Markup; 6] {
    let profit = |one: &Option<DriftTrade>| money::profit(one.as_ref().and_then(|one| one.profit));
    let tone = if trade.outcome == Comparison::Matched { Tone::Good } else { Tone::Warn };
    [
        html! { @if let Some(one) = trade.either() { (time(one.opened_at)) } },
        html! {
            @if let Some(one) = trade.either() { (one.side) " " (one.symbol) " " }
            (badge(tone, trade.outcome.in_words()))
        },
        profit(&trade.live),
        profit(&trade.backtest),
        or_dash(trade.entry_slippage_pips),
        or_dash(trade.exit_slippage_pips),
    ]
}
