//! One sweep: its progress, its ranking, a heat map, and its walk forward.

use axum::response::Response;
use cfleet_api_types::{Member, MemberFilter, PageQuery, RankingQuery, State, Sweep, SweepState};
use cfleet_ctrader_cli::ParameterName;
use cfleet_runtime::http::Path;
use cfleet_sweep::Metric;
use cfleet_types::Kind;
use maud::{Markup, html};
use serde::Deserialize;

use super::sweeps::{name, progress, standing};
use crate::console::chart;
use crate::console::forms::{Form, InputKind, choice, field};
use crate::console::layout::Section;
use crate::console::view::{Content, Refresh, View};
use crate::console::widgets::{
    Tone, aside, card, empty, facts, figure, figure_name, link, listed, maybe, notice, table, text,
};
use crate::service::Result;

/// The heat map of a larger sweep reads too much to be renewed every few seconds.
const LARGEST_LIVE_MAP: u32 = 10_000;

#[derive(Deserialize)]
struct Axes {
    across: Option<ParameterName>,
    down: Option<ParameterName>,
}

pub async fn page(view: View, Path(id): Path<String>) -> Response {
    let content = async {
        let (sweep, query) =
            (&view.service.sweep(&view.caller, id.parse()?).await?, view.query::<RankingQuery>());
        let (flaw, query) = (query.as_ref().err().map(ToString::to_string), &query.unwrap_or_default());
        let (life, Axes { across, down }) = (Refresh::until(sweep.ended_at.is_some()), view.query()?);
        let (rank, names) = (query.rank.unwrap_or(sweep.rank), sweep.vary.keys());
        let across = across.as_ref().or(names.clone().max_by_key(|name| sweep.vary[*name].count()));
        let axes = across.zip(down.as_ref().or(
            names.clone().filter(|name| Some(*name) != across).max_by_key(|name| sweep.vary[*name].count()),
        ));
        let body = html! {
            (view.ready("standing", life, summary(sweep)).await)
            @if sweep.walk_forward.is_some() { (view.part("walk", life, walk_forward(&view, sweep)).await) }
            (notice(Tone::Warn, flaw))
            form.filter.card {
                (choice("rank", "Rank by", Metric::ALL.iter().map(|figure| (figure, figure_name(*figure)))).value(Some(rank)))
                (field("filter", "Keep only", InputKind::Text).value(Some(query.filter.as_ref().unwrap_or(&sweep.filter))).example("trades>=30,drawdown<20"))
                @if let Some((across, down)) = axes.filter(|_| sweep.vary.len() > 2) {
                    (choice("across", "Map across", names.clone().map(|name| (name, name))).value(Some(across)))
                    (choice("down", "Map down", names.clone().map(|name| (name, name))).value(Some(down)))
                }
                button { "Apply" }
            }
            @if let Some((across, down)) = axes {
                @let map = async {
                    let map = view.service.heat_map(&view.caller, sweep.id, query, [across, down]).await?;
                    Ok(card(&format!("Best {} by {across} and {down}", figure_name(rank).to_lowercase()), chart::heat(&map, rank, across.as_str(), down.as_str())))
                };
                (view.part("map", if sweep.members.total > LARGEST_LIVE_MAP { Refresh::Final } else { life }, map).await)
            }
            (view.part("ranking", life, ranking(&view, sweep, query)).await)
            (view.part("early", life, early_ends(&view, sweep)).await)
            (view.part("failures", life, failures(&view, sweep)).await)
        };
        Ok(Content::new(format!("Sweep {}", name(sweep)), body)
            .with_actions(view.ready("actions", life, actions(&view, sweep)).await))
    };
    view.page(Section::Sweeps, content.await).await
}

fn actions(view: &View, sweep: &Sweep) -> Markup {
    let steer = |action| Form::post(format!("/api/sweeps/{}/{action}", sweep.id));
    let here = view.link_with(&[("cursor", ""), ("across", ""), ("down", "")]);
    html! {
        @for format in ["csv", "json"] {
            a.button download href={ "/api/sweeps/" (sweep.id.to_string()) "/ranking." (format) "?" (here.split_once('?').map_or("", |(_, query)| query)) } { (format.to_uppercase()) }
        }
        @if view.caller.may(Kind::Backtest) && sweep.state != SweepState::Cancelled {
            @if sweep.members.failed > 0 { (steer("retry").button("Retry failures")) }
            @if sweep.state == SweepState::Running { (steer("pause").button("Pause")) }
            @if sweep.state == SweepState::Paused { (steer("resume").button("Resume")) }
            @if sweep.ended_at.is_none() { (steer("cancel").confirming("Cancel this sweep for good? The results so far are kept.").button("Cancel sweep")) }
        }
    }
}

fn summary(sweep: &Sweep) -> Markup {
    html! {
        (notice(Tone::Bad, sweep.pause_reason.as_ref()))
        (notice(Tone::Plain, sweep.wait_reason.as_ref()))
        section.card {
            (facts([
                ("State", Some(standing(sweep))),
                ("Progress", Some(progress(sweep))),
                ("cBot", Some(text(&sweep.cbot))),
                ("Markets", Some(text(format!("{} · {}", listed(&sweep.symbols), listed(&sweep.periods))))),
                ("Dates", Some(text(format!("{} to {}", sweep.from, sweep.to)))),
            ]))
        }
    }
}

fn member_link(sweep: &Sweep, member: &Member) -> Markup {
    link(format!("/sweeps/{}/members/{}", sweep.id, member.number), format!("#{}", member.number))
}

fn point(member: &Member) -> Markup {
    html! { (member.symbol.as_str()) " " (member.period.as_str()) (aside(Some(listed(member.parameters.iter().map(|(name, value)| format!("{name} {value}")))))) }
}

fn figure_of(one: Metric, member: Option<&Member>) -> Markup {
    figure(one, member.and_then(|member| one.of(member.summary.as_ref()?)))
}

async fn ranking(view: &View, sweep: &Sweep, query: &RankingQuery) -> Result<Markup> {
    let (page, rank) = (
        view.service.ranking(&view.caller, sweep.id, query, &view.paging()?).await?,
        query.rank.unwrap_or(sweep.rank),
    );
    let (order, walks) =
        (if rank.is_less_better() { "ascending" } else { "descending" }, sweep.walk_forward.is_some());
    let if_empty = match sweep.members.completed {
        0 => "No member has completed yet.",
        all if all == sweep.members.ended_early => "No member has reached the end of its dates.",
        _ => "No member passes the filter.",
    };
    let has_one_market = sweep.symbols.len() * sweep.periods.len() <= 1;
    let rows = html! {
        @if page.items.is_empty() { (empty(if_empty)) }
        @else {
            div.scroll tabindex="0" {
                table {
                    thead {
                        tr {
                            th { "Member" } th.extra[has_one_market] { "Market" } @if walks { th { "From" } }
                            @for name in sweep.vary.keys() { th { (name.as_str()) } }
                            @for one in Metric::ALL {
                                th.number aria-sort=[(*one == rank).then_some(order)] { (link(view.link_with(&[("rank", one.as_str()), ("cursor", "")]), figure_name(*one))) }
                            }
                            th {}
                        }
                    }
                    tbody {
                        @for member in &page.items {
                            tr.tight {
                                td { (member_link(sweep, member)) } td.extra[has_one_market] { (member.symbol.as_str()) " " (member.period.as_str()) } @if walks { td { (text(member.from)) } }
                                @for (_, value) in member.parameters.iter() { td { (value) } }
                                @for one in Metric::ALL { td.number { (figure_of(*one, Some(member))) } }
                                td {
                                    (link(format!("/instances/{}", member.instance_id), "Chart"))
                                    (aside(member.warnings.first()))
                                }
                            }
                        }
                    }
                }
            }
        }
        (view.more(page.next.as_deref()))
    };
    Ok(card(if walks { "Ranking of the trainings" } else { "Ranking" }, rows))
}

async fn walk_forward(view: &View, sweep: &Sweep) -> Result<Markup> {
    let result = view.service.walk_forward(&view.caller, sweep.id).await?;
    let titles = [
        "Tested on",
        "Chosen",
        "",
        "Training profit>",
        "Test profit>",
        "Training drawdown>",
        "Test drawdown>",
    ];
    let rows = table(titles, &result.folds, "", |fold| {
        let (training, test) = (fold.training.as_ref(), fold.test.as_ref());
        let dates = format!("{} to {}", fold.test_dates.from, fold.test_dates.to);
        let early_end =
            test.and_then(|test| test.ended_early.as_ref()).map(|cause| format!("Ended early: {cause}"));
        [
            test.map_or_else(
                || text(&dates),
                |test| link(format!("/instances/{}", test.instance_id), &dates),
            ),
            training.map_or_else(|| maybe(None::<&str>), |member| member_link(sweep, member)),
            training.map_or_else(|| text(&fold.symbol), point),
            figure_of(Metric::NetProfit, training),
            html! { (figure_of(Metric::NetProfit, test)) (aside(early_end)) },
            figure_of(Metric::Drawdown, training),
            figure_of(Metric::Drawdown, test),
        ]
    });
    let efficiency = result.efficiency_percent.map(|percent| format!("Day for day, the tests made {percent}% of what their trainings did. Far below 100% is the mark of overfitting."));
    Ok(card("Walk forward", html! { (notice(Tone::Plain, efficiency)) (rows) }))
}

async fn failures(view: &View, sweep: &Sweep) -> Result<Markup> {
    let filter = MemberFilter { state: Some(State::Failed), ended_early: None };
    unranked(view, sweep, &filter, sweep.members.failed, "failed").await
}

async fn early_ends(view: &View, sweep: &Sweep) -> Result<Markup> {
    let filter = MemberFilter { state: None, ended_early: Some(true) };
    unranked(view, sweep, &filter, sweep.members.ended_early, "ended early, and so not ranked").await
}

/// Shows some of the `count` members that pass the filter, each with its reason.
async fn unranked(
    view: &View,
    sweep: &Sweep,
    filter: &MemberFilter,
    count: u32,
    what: &str,
) -> Result<Markup> {
    if count == 0 {
        return Ok(html! {});
    }
    let page = PageQuery { limit: Some(20), cursor: None };
    let some = view.service.members(&view.caller, sweep.id, filter, &page).await?.items;
    let rows = table(["Member", "", "Reason"], &some, "", |member| {
        [
            link(format!("/instances/{}", member.instance_id), format!("#{}", member.number)),
            point(member),
            maybe(member.failure_reason.as_ref().or(member.ended_early.as_ref())),
        ]
    });
    Ok(card(&format!("{count} {what}"), rows))
}
