//! Backtests side by side.

use axum::response::Response;
use cfleet_api_types::{BacktestComparison, ComparisonQuery, InstanceFilter, State};
use cfleet_sweep::Metric;
use cfleet_types::{InstanceId, Kind};
use maud::{Markup, html};

use super::ALL;
use super::instances::work;
use crate::console::chart::{self, Curve};
use crate::console::forms::{Choice, choice};
use crate::console::layout::{Content, Section};
use crate::console::view::View;
use crate::console::widgets::{card, empty, link, metric_name, metric_value, or_dash, second_line};
use crate::service::Result;

/// Returns the address of the page that compares these backtests.
pub fn address(ids: impl IntoIterator<Item = InstanceId>) -> String {
    format!("/compare?instances={}", ComparisonQuery::of(ids).instances)
}

pub async fn page(view: View) -> Response {
    let content = async {
        let ids = ComparisonQuery { instances: view.query_fields("instances").join(",") }.ids()?;
        let body = html! {
            @if ids.len() < BacktestComparison::MAX_LEN { (picker(&view, &ids).await?) }
            @if ids.is_empty() {
                section.card { (empty("Add completed backtests to see them side by side.")) }
            } @else {
                (comparison(&view.service.compare(&view.caller, &ids).await?))
            }
        };
        Ok(Content::new("Compare", body))
    };
    view.page(Section::Instances, content.await).await
}

async fn picker(view: &View, chosen: &[InstanceId]) -> Result<Markup> {
    let filter =
        InstanceFilter { state: Some(State::Completed), kind: Some(Kind::Backtest), ..Default::default() };
    let mut others = view.service.instances(&view.caller, &filter, ALL).await?.items;
    others.retain(|other| other.summary.is_some() && !chosen.contains(&other.id));
    let choices =
        others.iter().map(|other| Choice::new(other.id, format!("{} · {}", other.label(), work(other))));
    Ok(html! {
        @if !others.is_empty() {
            form.filter.card {
                input type="hidden" name="instances" value=(ComparisonQuery::of(chosen.iter().copied()).instances);
                (choice("instances", "Another backtest", choices))
                button { "Add" }
            }
        }
    })
}

fn comparison(BacktestComparison { backtests, differences }: &BacktestComparison) -> Markup {
    let curves = Vec::from_iter(backtests.iter().map(|one| Curve::of_returns(&one.label, &one.curve)));
    let without = |id| address(backtests.iter().map(|other| other.id).filter(|other| *other != id));
    let figures = html! {
        div.scroll tabindex="0" {
            table {
                thead {
                    tr {
                        th {}
                        @for one in backtests {
                            th.number {
                                (link(format!("/instances/{}", one.id), &one.label))
                                (second_line(one.ended_early.as_ref().map(|_| "Ended early")))
                            }
                        }
                    }
                }
                tbody {
                    @for difference in differences {
                        tr.tight {
                            td { (difference.name) }
                            @for value in &difference.values { td.number { (or_dash(value.as_ref())) } }
                        }
                    }
                    @for metric in Metric::ALL {
                        tr.tight {
                            td { strong { (metric_name(*metric)) } }
                            @for one in backtests { td.number { (metric_value(*metric, metric.of(&one.summary))) } }
                        }
                    }
                    tr.tight { td {} @for one in backtests { td.number { (link(without(one.id), "Remove")) } } }
                }
            }
        }
    };
    html! {
        (card("Return, in percent", chart::overlay(&curves)))
        (card("What differs, and the figures", figures))
    }
}
