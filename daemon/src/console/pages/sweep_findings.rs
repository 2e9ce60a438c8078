//! What a sweep has found beyond its ranking: its verdict, how its search went, and its walk forward.

use cfleet_api_types::{MarketResult, Member, RankingQuery, Sweep, SweepVerdict};
use cfleet_sweep::{Analysis, MemberNumber, Metric, Rating};
use maud::{Markup, html};

use super::compare;
use super::sweeps::{member_link, metric_of, point};
use crate::console::chart::{self, Curve};
use crate::console::view::View;
use crate::console::widgets::{
    Column, Tone, card, dash, facts, link, meter, metric_name, notice, or_dash, second_line, table, text,
};
use crate::service::Result;

pub async fn verdict(view: &View, sweep: &Sweep) -> Result<Markup> {
    let SweepVerdict { verdict, leader_member, plateau_member } =
        view.service.verdict(&view.caller, sweep.id).await?;
    let tone = match verdict.rating {
        Rating::Robust => Tone::Good,
        Rating::Doubtful | Rating::Overfitted => Tone::Warn,
        Rating::TooLittleData => Tone::Plain,
    };
    let describe = |member: &Member| html! { (member_link(sweep, member)) " " (point(member)) };
    let both =
        leader_member.as_ref().zip(plateau_member.as_ref()).filter(|(one, other)| one.number != other.number);
    let body = html! {
        (notice(tone, Some(html! { strong { (verdict.rating.in_words()) ". " } (verdict.reason) })))
        ul.findings { @for finding in &verdict.findings { li { (finding) } } }
        (facts([
            ("Highest peak", leader_member.as_ref().map(describe)),
            ("Best plateau", plateau_member.as_ref().map(describe)),
            ("Side by side", both.map(|(one, other)| {
                link(compare::address([one.instance_id, other.instance_id]), "Compare")
            })),
        ]))
    };
    Ok(card("Verdict", body))
}

pub async fn analysis(view: &View, sweep: &Sweep, query: &RankingQuery) -> Result<Markup> {
    let Analysis { records, importance } = view.service.analysis(&view.caller, sweep.id, query).await?;
    let name = metric_name(query.rank.unwrap_or(sweep.rank));
    let tests = if sweep.holdout.is_some() { (sweep.symbols.len() * sweep.periods.len()) as u32 } else { 0 };
    let now = records
        .last()
        .map(|last| (last.member.max(MemberNumber(sweep.members.done().saturating_sub(tests))), last.value));
    let best = Curve::by_member(name, records.iter().map(|record| (record.member, record.value)).chain(now));
    let shares =
        table([Column::text("Parameter"), Column::text("Share of the ranking")], &importance, "", |one| {
            let percent = (100.0 * one.share).round() as i32;
            [text(&one.name), meter(percent, 100, format!("{percent}%"))]
        });
    Ok(html! {
        @if now.is_some() { (card("Best so far, by backtests spent", chart::curves(&[best]))) }
        @if importance.iter().any(|one| one.share > 0.0) { (card("Which parameters matter", shares)) }
    })
}

pub async fn walk_forward(view: &View, sweep: &Sweep) -> Result<Markup> {
    let result = view.service.walk_forward(&view.caller, sweep.id).await?;
    let columns = [
        Column::text("Tested on"),
        Column::text("Chosen"),
        Column::text(""),
        Column::number("Training profit"),
        Column::number("Test profit"),
        Column::number("Training drawdown"),
        Column::number("Test drawdown"),
    ];
    let rows = table(columns, &result.folds, "", |fold| {
        let training = fold.training.as_ref();
        let test = fold.test.as_ref();
        let dates = format!("{} to {}", fold.test_dates.from, fold.test_dates.to);
        let early_end =
            test.and_then(|test| test.ended_early.as_ref()).map(|cause| format!("Ended early: {cause}"));
        [
            test.map_or_else(
                || text(&dates),
                |test| link(format!("/instances/{}", test.instance_id), &dates),
            ),
            training.map_or_else(dash, |member| member_link(sweep, member)),
            training.map_or_else(|| text(&fold.symbol), point),
            metric_of(Metric::NetProfit, training),
            html! { (metric_of(Metric::NetProfit, test)) (second_line(early_end)) },
            metric_of(Metric::Drawdown, training),
            metric_of(Metric::Drawdown, test),
        ]
    });
    let efficiency = result.efficiency_percent.map(|percent| {
        format!(
            "Day for day, the tests made {percent}% of what their trainings did. \
             Far below 100% is the mark of overfitting."
        )
    });
    let markets = if result.markets.len() > 1 { &result.markets[..] } else { &[] };
    let name = |market: &MarketResult| format!("{} {}", market.symbol, market.period);
    let by_market = table([Column::text("Market"), Column::number("Efficiency")], markets, "", |market| {
        [text(name(market)), or_dash(market.efficiency_percent.map(|percent| format!("{percent}%")))]
    });
    let curves = markets.iter().map(|market| Curve::of_returns(&name(market), &market.curve));
    let curves = Vec::from_iter([Curve::of_returns("All tests", &result.curve)].into_iter().chain(curves));
    let folds = html! { (notice(Tone::Plain, efficiency)) @if !markets.is_empty() { (by_market) } (rows) };
    Ok(html! {
        @if !result.curve.is_empty() { (card("Return on unseen dates, in percent", chart::overlay(&curves))) }
        (card("Walk forward", folds))
    })
}
