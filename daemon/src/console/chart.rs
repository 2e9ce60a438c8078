//! Curves, sparklines and the heat map. A chart stretches to any width, so its labels are HTML beside the SVG.

use cfleet_api_types::ReturnPoint;
use cfleet_copy_engine::Time;
use cfleet_ctrader_cli::EquityPoint;
use chrono::{DateTime, NaiveTime, TimeDelta};
use serde_json::json;

use super::money::in_cents;
use cfleet_sweep::{HeatMap, MemberNumber, Metric};
use maud::{Markup, html};
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;

/// The crosshair stops at no more places than this.
const MAX_READINGS: usize = 1000;
/// The number of shades that the style sheet has for gains, and again for losses.
const SHADES: f64 = 5.0;

/// The classes that colour a value and its reference, such as the equity and the balance.
const MAIN_AND_REFERENCE: &[&str] = &["equity", "balance"];
/// The classes that colour curves of equal standing.
const PEERS: &[&str] = &["equity", "second", "third", "fourth", "fifth", "sixth"];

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
                    path.crosshair {}
                }
            }
        }
    }
}

/// One line of a chart.
pub struct Curve {
    name: String,
    /// Its values from left to right, each with its place in the unit of `along`.
    points: Vec<(i64, f64)>,
    along: Unit,
    /// Whether a value lasts until the next point, as a sum of closed trades does.
    is_stepped: bool,
    /// Whether its values are whole numbers, and not money.
    is_count: bool,
}

/// What the horizontal axis counts.
#[derive(Clone, Copy)]
enum Unit {
    UnixMillis,
    Backtests,
}

impl Curve {
    fn new(name: &str, along: Unit, points: impl Iterator<Item = (i64, f64)>) -> Self {
        Self { name: name.to_owned(), points: points.collect(), along, is_stepped: false, is_count: false }
    }

    pub fn sampled(name: &str, points: impl IntoIterator<Item = (Time, Decimal)>) -> Self {
        let points =
            points.into_iter().filter_map(|(at, value)| Some((at.timestamp_millis(), value.to_f64()?)));
        Self::new(name, Unit::UnixMillis, points)
    }

    pub fn of_returns(name: &str, points: &[ReturnPoint]) -> Self {
        Self::sampled(
            name,
            points.iter().map(|point| (point.day.and_time(NaiveTime::MIN).and_utc(), point.percent)),
        )
    }

    /// Makes a curve of a value that changes with some members of a sweep.
    pub fn by_member(name: &str, points: impl Iterator<Item = (MemberNumber, Decimal)>) -> Self {
        let points = points.filter_map(|(member, value)| Some((member.0.into(), value.to_f64()?)));
        Self { is_stepped: true, ..Self::new(name, Unit::Backtests, points) }
    }

    pub fn stepped(name: &'static str, points: impl IntoIterator<Item = (Time, Decimal)>) -> Self {
        Self { is_stepped: true, ..Self::sampled(name, points) }
    }

    pub fn of_counts(name: &'static str, points: impl IntoIterator<Item = (Time, Decimal)>) -> Self {
        Self { is_count: true, ..Self::stepped(name, points) }
    }

    fn show(&self, value: Decimal) -> String {
        if self.is_count { value.to_string() } else { in_cents(value) }
    }

    fn values(&self) -> impl Iterator<Item = f64> + Clone {
        self.points.iter().map(|(_, value)| *value)
    }

    fn value_at(&self, at: i64) -> Option<f64> {
        self.points[..self.points.partition_point(|(time, _)| *time <= at)].last().map(|(_, value)| *value)
    }

    fn path(&self, axis: &Axis, scale: &Scale) -> String {
        let step = |(index, (at, value)): (usize, &(i64, f64))| {
            let (x, y) = (WIDTH * axis.share(*at), scale.y(*value));
            match index {
                0 => format!("M{x:.1} {y:.2}"),
                _ if self.is_stepped => format!("H{x:.1}V{y:.2}"),
                _ => format!("L{x:.1} {y:.2}"),
            }
        };
        self.points.iter().enumerate().map(step).collect()
    }
}

/// A horizontal axis.
struct Axis {
    unit: Unit,
    start: i64,
    length: i64,
}

impl Axis {
    /// Returns how far along the axis this place lies, from 0 to 1.
    fn share(&self, at: i64) -> f64 {
        (at - self.start) as f64 / self.length.max(1) as f64
    }

    fn label(&self, at: i64) -> String {
        let format = match TimeDelta::milliseconds(self.length).num_hours() {
            0 => "%H:%M:%S",
            1..120 => "%b %-d, %H:%M",
            _ => "%Y-%m-%d",
        };
        self.show(at, format)
    }

    fn exactly(&self, at: i64) -> String {
        self.show(at, "%Y-%m-%d %H:%M:%S")
    }

    fn show(&self, at: i64, time_format: &str) -> String {
        match self.unit {
            Unit::UnixMillis => {
                DateTime::from_timestamp_millis(at).unwrap_or_default().format(time_format).to_string()
            }
            Unit::Backtests => format!("#{at}"),
        }
    }
}

/// Draws one or two curves of money. The first one stands out.
pub fn curves(curves: &[Curve]) -> Markup {
    figure(curves, MAIN_AND_REFERENCE, None)
}

/// Draws up to six curves, each in a colour of its own.
pub fn overlay(curves: &[Curve]) -> Markup {
    figure(&curves[..curves.len().min(PEERS.len())], PEERS, None)
}

/// Draws a backtest's equity and balance, with its drawdown below them.
pub fn equity(points: &[EquityPoint]) -> Markup {
    let curve = |name, value: fn(&EquityPoint) -> f64| {
        Curve::new(
            name,
            Unit::UnixMillis,
            points.iter().map(|point| (point.at.timestamp_millis(), value(point))),
        )
    };
    let money = [curve("Equity", |point| point.equity), curve("Balance", |point| point.balance)];
    figure(&money, MAIN_AND_REFERENCE, Some(&curve("Drawdown", |point| -point.drawdown_percent)))
}

fn figure(curves: &[Curve], pens: &[&str], drawdown: Option<&Curve>) -> Markup {
    let mut times = Vec::from_iter(curves.iter().flat_map(|curve| &curve.points).map(|(at, _)| *at));
    times.sort_unstable();
    times.dedup();
    let (Some(start), Some(end), Some(main)) = (times.first(), times.last(), curves.first()) else {
        return html! {};
    };
    let axis = Axis { unit: main.along, start: *start, length: *end - *start };
    // A range from 0 to at least 5 has no ticks between whole numbers.
    let least_range = [0.0, 5.0].into_iter().filter(|_| main.is_count);
    let money = Scale::around(curves.iter().flat_map(Curve::values).chain(least_range), 5.0);

    // The script shows the last of these that lies left of the pointer.
    let reading = |at: &i64| {
        let amounts = curves.iter().map(|curve| {
            curve
                .value_at(*at)
                .and_then(|value| Decimal::try_from(value).ok())
                .map_or("–".into(), |value| curve.show(value))
        });
        let fall =
            drawdown.and_then(|curve| curve.value_at(*at)).map(|percent| format!("{:.2}%", percent.abs()));
        let texts = Vec::from_iter(amounts.chain(fall).chain([axis.exactly(*at)]));
        ((axis.share(*at) * 1e4).round() / 1e4, texts)
    };
    let readings =
        Vec::from_iter(times.iter().step_by(times.len().div_ceil(MAX_READINGS)).chain([end]).map(reading));
    let (_, latest) = reading(end);
    let keys = curves.iter().zip(pens.iter().copied()).chain(drawdown.zip(Some("drawdown")));

    html! {
        figure.chart data-readings=(json!(readings).to_string()) {
            figcaption {
                @for ((curve, pen), value) in keys.zip(&latest) {
                    span.key.(pen) { (curve.name) " " output { (value) } }
                }
                output.when { (axis.exactly(*end)) }
            }
            (money.frame("tall", &main.name, "", html! {
                @if pens == MAIN_AND_REFERENCE {
                    path.area.equity d={ (main.path(&axis, &money)) "V" (HEIGHT) "H0Z" } {}
                }
                @for (other, pen) in curves.iter().zip(pens).skip(1) {
                    path.line.(pen) d=(other.path(&axis, &money)) {}
                }
                path.line.equity d=(main.path(&axis, &money)) {}
            }))
            @if let Some(drawdown) = drawdown {
                @let fall = Scale::around(drawdown.values().chain([0.0, -0.1]), 2.0);
                (fall.frame("low", &drawdown.name, "%", html! {
                    path.area.drawdown d={ (drawdown.path(&axis, &fall)) "V0H0Z" } {}
                    path.line.drawdown d=(drawdown.path(&axis, &fall)) {}
                }))
            }
            div.dates { @for third in 0..=3 { span { (axis.label(axis.start + axis.length * third / 3)) } } }
        }
    }
}

/// Draws values at equal distances, without axes, in the colour of a gain or a loss.
pub fn sparkline(values: &[Decimal]) -> Markup {
    let values = Vec::from_iter(values.iter().filter_map(Decimal::to_f64));
    let [first, .., last] = values[..] else { return html! {} };
    let least = values.iter().copied().fold(first, f64::min);
    let height = (values.iter().copied().fold(first, f64::max) - least).max(0.01);
    let points = values
        .iter()
        .enumerate()
        .map(|(index, value)| format!("{index},{:.3}", 1.0 - (value - least) / height));
    html! {
        svg.sparkline.gain[last >= first].loss[last < first] viewBox={ "0 0 " (values.len() - 1) " 1" }
            preserveAspectRatio="none" aria-hidden="true" {
            polyline points=(Vec::from_iter(points).join(" ")) {}
        }
    }
}

/// Draws a sweep's heat map. A cell's shade says how far its value is from breaking even or, for a metric
/// without such a point, from the worst value.
pub fn heat_map(map: &HeatMap, metric: Metric, across: &str, down: &str) -> Markup {
    let merit = |value: &Decimal| metric.merit(*value);
    let merits = map.cells.iter().flatten().flatten().map(merit);
    let even = match metric {
        Metric::NetProfit
        | Metric::Roi
        | Metric::Sharpe
        | Metric::Sortino
        | Metric::ReturnOverDrawdown
        | Metric::Fitness => 0.0,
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
