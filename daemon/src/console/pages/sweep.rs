//! One sweep: its progress, its ranking, and a heat map.

use axum::response::Response;
use cfleet_api_types::{MemberFilter, PageQuery, RankingQuery, Scope, State, Sweep, SweepState};
use cfleet_ctrader_cli::ParameterName;
use cfleet_runtime::http::Path;
use cfleet_sweep::{CellFigure, Metric};
use cfleet_types::Kind;
use futures_util::future::OptionFuture;
use maud::{Markup, html};
use serde::Deserialize;

use super::compare;
use super::start_fields::metric_choices;
use super::sweep_findings::{analysis, verdict, walk_forward};
use super::sweeps::{member_link, metric_of, name, point, progress, status_badge};
use crate::console::chart;
use crate::console::forms::{Choice, Form, InputKind, choice, field};
use crate::console::layout::{Content, Section};
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Initially, Tone, card, collapsible, empty, facts, joined, link, metric_name, notice, or_dash,
    second_line, table, text,
};
use crate::decide::access::Need;
use crate::service::Result;

/// The heat map of a larger sweep reads too much to be renewed every few seconds.
const LARGEST_LIVE_MAP: u32 = 10_000;

/// The axes of the heat map that the page's address asks for.
#[derive(Deserialize)]
struct AxesQuery {
    across: Option<ParameterName>,
    down: Option<ParameterName>,
    cell: Option<CellFigure>,
}

/// The two parameters that the heat map shows, and what it shows of each cell.
struct Axes {
    across: ParameterName,
    down: ParameterName,
    cell: CellFigure,
}

impl Axes {
    /// Fills in the axes that were not asked for with the parameters that have the most values. Returns `None` if
    /// the sweep varies too few.
    fn choose(sweep: &Sweep, asked: AxesQuery) -> Option<Self> {
        let largest_except = |taken: Option<&ParameterName>| {
            let free = sweep.vary.iter().filter(|(name, _)| Some(*name) != taken);
            free.max_by_key(|(_, values)| values.count()).map(|(name, _)| name.clone())
        };
        let across = asked.across.or_else(|| largest_except(None))?;
        let down = asked.down.or_else(|| largest_except(Some(&across)))?;
        Some(Self { across, down, cell: asked.cell.unwrap_or(CellFigure::Median) })
    }
}

pub async fn page(view: View, Path(id): Path<String>) -> Response {
    let content = async {
        let sweep = &view.service.sweep(&view.caller, id.parse()?).await?;
        // A mistyped filter is reported above the form, and the sweep's own ranking is shown.
        let query = view.query::<RankingQuery>();
        let query_error = query.as_ref().err().map(ToString::to_string);
        let query = &query.unwrap_or_default();
        let rank = query.rank.unwrap_or(sweep.rank);
        let filter = query.filter.as_ref().unwrap_or(&sweep.filter);
        let axes = Axes::choose(sweep, view.query()?);
        let refresh = Refresh::until(sweep.ended_at.is_some());
        let map_refresh = if sweep.members.total > LARGEST_LIVE_MAP { Refresh::Final } else { refresh };
        let parameters = || sweep.vary.keys().map(Choice::plain);
        // Each of these reads all of the members.
        let map =
            axes.as_ref().map(|axes| view.part("map", map_refresh, heat_map(&view, sweep, query, axes)));
        let (map, analysis, ranking) = tokio::join!(
            OptionFuture::from(map),
            view.part("analysis", map_refresh, analysis(&view, sweep, query)),
            view.part("ranking", refresh, ranking(&view, sweep, query)),
        );
        let body = html! {
            // A verdict takes too long to be renewed every few seconds.
            (view.deferred_part("verdict", verdict(&view, sweep)).await)
            (view.rendered_part("standing", refresh, summary(sweep)).await)
            @if sweep.walk_forward.is_some() { (view.part("walk", refresh, walk_forward(&view, sweep)).await) }
            (notice(Tone::Warn, query_error))
            form.filter.card {
                (choice("rank", "Rank by", metric_choices()).value(Some(rank)))
                (field("filter", "Keep only", InputKind::Text).value(Some(filter)).example("trades>=30,drawdown<20"))
                @if let Some(axes) = &axes {
                    @if sweep.vary.len() > 2 {
                        (choice("across", "Map across", parameters()).value(Some(&axes.across)))
                        (choice("down", "Map down", parameters()).value(Some(&axes.down)))
                    }
                    (choice("cell", "Map shows", CellFigure::ALL.iter().map(Choice::plain)).value(Some(axes.cell)))
                }
                button { "Apply" }
            }
            (map.unwrap_or_default())
            (analysis)
            (ranking)
            (view.part("early", refresh, early_ends(&view, sweep)).await)
            (view.part("failures", refresh, failures(&view, sweep)).await)
            (extension(&view, sweep))
        };
        Ok(Content::new(format!("Sweep {}", name(sweep)), body)
            .with_actions(view.rendered_part("actions", refresh, actions(&view, sweep)).await))
    };
    view.page(Section::Sweeps, content.await).await
}

async fn heat_map(view: &View, sweep: &Sweep, query: &RankingQuery, axes: &Axes) -> Result<Markup> {
    let Axes { across, down, cell } = axes;
    let rank = query.rank.unwrap_or(sweep.rank);
    let map = view.service.heat_map(&view.caller, sweep.id, query, [across, down], *cell).await?;
    let title = format!("{} by {across} and {down}: the {cell} of each cell", metric_name(rank));
    Ok(card(&title, chart::heat_map(&map, rank, across.as_str(), down.as_str())))
}

fn extension(view: &View, sweep: &Sweep) -> Markup {
    let budget =
        field("budget", "New budget", InputKind::Integer).required().hint("It includes what has been spent");
    let form = Form::post(format!("/api/sweeps/{}/extend", sweep.id)).then("/sweeps/{id}");
    html! {
        @if sweep.guided.is_some() && view.caller.may(Kind::Backtest) && sweep.state != SweepState::Cancelled {
            (collapsible("Search on", Initially::Closed, form.fields("Extend", html! { (budget) })))
        }
    }
}

fn actions(view: &View, sweep: &Sweep) -> Markup {
    let post_action = |action| Form::post(format!("/api/sweeps/{}/{action}", sweep.id));
    let here =
        view.link_with(&[("cursor", ""), ("across", ""), ("down", ""), ("cell", ""), ("ratios", "true")]);
    // The downloads have the ranking and the filter that the page shows.
    let query = here.split_once('?').map_or("", |(_, query)| query);
    html! {
        @for format in ["csv", "json"] {
            a.button download href={ "/api/sweeps/" (sweep.id.to_string()) "/ranking." (format) "?" (query) } {
                (format.to_uppercase())
            }
        }
        @if view.caller.may(Kind::Backtest) && sweep.state != SweepState::Cancelled {
            @if sweep.members.failed > 0 { (post_action("retry").button("Retry failures")) }
            @if sweep.state == SweepState::Paused { (post_action("resume").button("Resume")) }
        }
        @if view.caller.may(Need::Stop(Scope::Backtest)) && sweep.state != SweepState::Cancelled {
            @if sweep.state == SweepState::Running { (post_action("pause").button("Pause")) }
            @if sweep.ended_at.is_none() {
                (post_action("cancel")
                    .confirming("Cancel this sweep for good? The results so far are kept.")
                    .button("Cancel sweep"))
            }
        }
    }
}

fn summary(sweep: &Sweep) -> Markup {
    html! {
        (notice(Tone::Bad, sweep.pause_reason.as_ref()))
        (notice(Tone::Plain, sweep.wait_reason.as_ref()))
        section.card {
            (facts([
                ("State", Some(status_badge(sweep))),
                ("Progress", Some(progress(sweep))),
                ("cBot", Some(text(&sweep.cbot))),
                ("Markets", Some(text(format!("{} · {}", joined(&sweep.symbols), joined(&sweep.periods))))),
                ("Dates", Some(text(format!("{} to {}", sweep.from, sweep.to)))),
                ("Holdout", sweep.holdout.map(|length| text(format!("The last {length}")))),
                ("Search", sweep.search_in_words().map(text)),
            ]))
        }
    }
}

async fn ranking(view: &View, sweep: &Sweep, query: &RankingQuery) -> Result<Markup> {
    let page = view.service.ranking(&view.caller, sweep.id, query, &view.paging()?).await?;
    let rank = query.rank.unwrap_or(sweep.rank);
    let order = if rank.is_less_better() { "ascending" } else { "descending" };
    let is_walk_forward = sweep.walk_forward.is_some();
    let if_empty = match sweep.members.completed {
        0 => "No member has completed yet.",
        all if all == sweep.members.ended_early => "No member has reached the end of its dates.",
        _ => "No member passes the filter.",
    };
    let has_one_market = sweep.symbols.len() * sweep.periods.len() <= 1;
    let ranked_by = |metric: Metric| view.link_with(&[("rank", metric.as_str()), ("cursor", "")]);
    let rows = html! {
            @if page.items.is_empty() { (empty(if_empty)) }
            @else {
                div.scroll tabindex="0" {
                    table {
                        thead {
                            tr {
                                th { "Member" }
                                th.extra[has_one_market] { "Market" }
                                @if is_walk_forward { th { "From" } }
                                @for name in sweep.vary.keys() { th { (name.as_str()) } }
                                @for metric in rank.with_usual() {
                                    th.number aria-sort=[(metric == rank).then_some(order)] {
                                        (link(ranked_by(metric), metric_name(metric)))
                                    }
                                }
                                th {}
                            }
                        }
                        tbody {
                            @for member in &page.items {
                                tr.tight {
                                    td { (member_link(sweep, member)) }
                                    td.extra[has_one_market] {
                                        (member.symbol.as_str())
                                        " "
                                        (member.period.as_str())
                                    }
                                    @if is_walk_forward { td { (text(member.from)) } }
                                    @for (_, value) in member.parameters.iter() { td { (value) } }
                                    @for metric in rank.with_usual() {
                                        td.number { (metric_of(metric, Some(member))) }
                                    }
                                    td {
                                        (link(format!("/instances/{}", member.instance_id), "Chart"))
                                        (second_line(member.warnings.first()))
                                    }
                                }
                            }
                        }
                    }
                }
            }
            @if page.items.len() > 1 {
                @let first = page.items.iter().take(5).map(|member| member.instance_id);
                p.more { (link(compare::address(first), "Compare the first of these")) }
            }
    (view.next_page_link(page.next.as_deref()))
        };
    Ok(card(if is_walk_forward { "Ranking of the trainings" } else { "Ranking" }, rows))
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
    let rows =
        table([Column::text("Member"), Column::text(""), Column::text("Reason")], &some, "", |member| {
            [
                link(format!("/instances/{}", member.instance_id), format!("#{}", member.number)),
                point(member),
                or_dash(member.failure_reason.as_ref().or(member.ended_early.as_ref())),
            ]
        });
    Ok(card(&format!("{count} {what}"), rows))
}
