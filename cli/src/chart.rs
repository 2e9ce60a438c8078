//! Charts that are drawn with characters.

use cfleet_api_types::ReturnPoint;
use chrono::{DateTime, NaiveTime, Utc};
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use crate::output::amount;

const COLUMNS: i32 = 72;
const ROWS: usize = 12;
const MARKS: [char; 6] = ['*', '.', 'o', '+', 'x', '~'];
const OVERLAP: char = '#';

/// One line of a chart, with its values oldest first.
pub struct Curve<'a> {
    pub name: &'a str,
    pub points: Vec<(DateTime<Utc>, Decimal)>,
}

impl<'a> Curve<'a> {
    pub fn of_returns(name: &'a str, points: &[ReturnPoint]) -> Self {
        let points = points.iter().map(|point| (point.day.and_time(NaiveTime::MIN).and_utc(), point.percent));
        Self { name, points: points.collect() }
    }
}

/// Draws up to six curves in one chart, with their names below it.
pub fn overlay(curves: &[Curve]) -> String {
    let points = || curves.iter().flat_map(|curve| &curve.points);
    let (times, values) = (|| points().map(|(at, _)| *at), || points().map(|(_, value)| *value));
    let (Some(first), Some(last), Some(low), Some(high)) =
        (times().min(), times().max(), values().min(), values().max())
    else {
        return String::new();
    };
    let mut grid = [[' '; COLUMNS as usize]; ROWS];
    for (curve, mark) in curves.iter().zip(MARKS) {
        for column in 0..COLUMNS {
            let at = last - (last - first) / (COLUMNS - 1) * (COLUMNS - 1 - column);
            let Some((_, value)) = curve.points.iter().rfind(|(time, _)| *time <= at) else { continue };
            let row = (high - value).checked_div(high - low).unwrap_or_default() * Decimal::from(ROWS - 1);
            let cell = &mut grid[row.round().to_usize().unwrap_or(0)][column as usize];
            *cell = if *cell == ' ' { mark } else { OVERLAP };
        }
    }
    let line = |(row, cells)| {
        let label = [(0, high), (ROWS - 1, low)]
            .into_iter()
            .find(|(at, _)| *at == row)
            .map(|(_, value)| amount(value));
        format!("{:>12} |{}\n", label.unwrap_or_default(), String::from_iter(cells).trim_end())
    };
    let names =
        String::from_iter(curves.iter().zip(MARKS).map(|(curve, mark)| format!("{mark} {}   ", curve.name)));
    let overlap = match curves.len() {
        1 => String::new(),
        2 => format!("{OVERLAP} both"),
        _ => format!("{OVERLAP} several"),
    };
    format!("{}{:>14}{names}{overlap}", String::from_iter(grid.into_iter().enumerate().map(line)), "")
        .trim_end()
        .into()
}
