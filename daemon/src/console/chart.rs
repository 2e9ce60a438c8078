//! The equity chart and the heat map. A chart stretches to any width, so its labels are HTML beside the SVG.

use cfleet_ctrader_cli::EquityPoint;
use cfleet_sweep::{HeatMap, Metric};
use maud::{Markup, html};
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;
/// The number of shades that the style sheet has for gains, and again for losses.
const SHADES: f64 = 5.0;

/// A vertical axis, which goes from one round number to another in equal steps.
struct Scale {
    low: f64,
    step: f64,
    steps: u32,
}

impl Scale {
    /// Finds a scale that covers the values in about `wanted_steps` steps.
    fn around(values: impl Iterator<Item = f64> + Clone, wanted_steps: f64) -> Self {
        let least = values.clone().fold(f64::MAX, f64::min);
        let most = values.fold(f64::MIN, f64::max);
        let rough = ((most - least) / wanted_steps).max(0.01);
        let decade = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .map(|factor| factor * decade)
            .find(|step| *step >= rough)
            .unwrap_or(10.0 * decade);
        let low = (least / step).floor() * step;
        Self { low, step, steps: (((most - low) / step).ceil() as u32).clamp(1, 12) }
    }

    fn y(&self, value: f64) -> f64 {
        HEIGHT * (1.0 - (value - self.low) / (self.step * f64::from(self.steps)))
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (0..=self.steps).rev().map(|index| self.low + self.step * f64::from(index))
    }

    /// Draws the grid and its labels around `lines`.
    fn frame(&self, class: &str, label: &str, unit: &str, lines: Markup) -> Markup {
        let decimals = (-self.step.log10().floor()).max(0.0) as usize;
        // Adding zero turns -0 into 0, which prints without a sign.
        let tick_label = |tick: f64| format!("{:.decimals$}{unit}", tick + 0.0);
        html! {
            div.plot.(class) {
                div.ticks aria-hidden="true" { @for tick in self.ticks() { span { (tick_label(tick)) } } }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(label) {
                    @for tick in self.ticks() { path.grid d=(format!("M0 {:.2}H{WIDTH}", self.y(tick))) {} }
                    (lines)
                }
            }
        }
    }
}

/// Draws a backtest's equity and balance, with its drawdown below them.
pub fn equity(curve: &[EquityPoint]) -> Markup {
    let (Some(first), Some(last)) = (curve.first(), curve.last()) else { return html! {} };
    let duration = last.at - first.at;
    let path = |scale: &Scale, value: fn(&EquityPoint) -> f64| {
        let x = |point: &EquityPoint| {
            WIDTH * (point.at - first.at).as_seconds_f64() / duration.as_seconds_f64().max(1.0)
        };
        let points = curve.iter().map(|point| format!("{:.1} {:.2}", x(point), scale.y(value(point))));
        format!("M{}", Vec::from_iter(points).join("L"))
    };
    let money = Scale::around(curve.iter().flat_map(|point| [point.equity, point.balance]), 5.0);
    let fall = Scale::around(curve.iter().map(|point| -point.drawdown_percent).chain([0.0, -0.1]), 2.0);
    let equity = path(&money, |point| point.equity);
    let drawdown = path(&fall, |point| -point.drawdown_percent);
    html! {
        figure.chart {
            figcaption {
                span.key.equity { "Equity" }
                span.key.balance { "Balance" }
                span.key.drawdown { "Drawdown" }
            }
            (money.frame("tall", &format!("Equity, from {:.2} to {:.2}", first.equity, last.equity), "", html! {
                path.area.equity d={ (equity) "V" (HEIGHT) "H0Z" } {}
                path.line.balance d=(path(&money, |point| point.balance)) {}
                path.line.equity d=(equity) {}
            }))
            (fall.frame("low", "Drawdown", "%", html! {
                path.area.drawdown d={ (drawdown) "V0H0Z" } {}
                path.line.drawdown d=(drawdown) {}
            }))
            div.dates { @for third in 0..=3 { span { ((first.at + duration / 3 * third).format("%Y-%m-%d")) } } }
        }
    }
}

/// Draws a sweep's heat map. A cell's shade says how far its value is from breaking even or, for a metric
/// without such a point, from the worst value.
pub fn heat_map(map: &HeatMap, metric: Metric, across: &str, down: &str) -> Markup {
    // A merit is a value with its sign turned so that more is better.
    let sign = if metric.is_less_better() { -1.0 } else { 1.0 };
    let merit = |value: &Decimal| sign * value.to_f64().unwrap_or(0.0);
    let merits = map.cells.iter().flatten().flatten().map(merit);
    let even = match metric {
        Metric::NetProfit | Metric::Roi => 0.0,
        Metric::ProfitFactor => 1.0,
        Metric::Drawdown | Metric::Trades => merits.clone().fold(f64::MAX, f64::min),
    };
    let best = merits.clone().fold(even, f64::max);
    let worst = merits.fold(even, f64::min);
    let shade = |value: &Decimal| match merit(value) - even {
        loss if loss < 0.0 => format!("cold-{}", (SHADES * loss / (worst - even)).ceil() as u8),
        gain => format!("hot-{}", (SHADES * gain / (best - even)).ceil() as u8),
    };
    html! {
        div.scroll tabindex="0" {
            table.heat {
                thead {
                    tr {
                        th { (down) " ↓ " (across) " →" }
                        @for label in &map.columns { th scope="col" { (label) } }
                    }
                }
                tbody {
                    @for (label, row) in map.rows.iter().zip(&map.cells) {
                        tr {
                            th scope="row" { (label) }
                            @for cell in row {
                                td class=[cell.as_ref().map(shade)] {
                                    @if let Some(value) = cell { (metric.show(*value)) }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

#[test]
fn a_scale_has_round_ticks_around_any_values() {
    let ticks = |values: &[f64]| Vec::from_iter(Scale::around(values.iter().copied(), 5.0).ticks());
    assert_eq!(ticks(&[9601.7, 10_120.0]), [10_200.0, 10_000.0, 9800.0, 9600.0]);
    assert_eq!([ticks(&[5.0, 5.0]).len(), ticks(&[f64::MIN, f64::MAX]).len()], [2, 2]);
}
