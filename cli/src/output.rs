//! Prints results, as tables for people or as JSON for scripts.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use chrono::{DateTime, Local, Utc};
use comfy_table::{Table, presets};
use rust_decimal::{Decimal, RoundingStrategy};
use serde::Serialize;

/// The form in which a command prints its result.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `value` with `--json`, and `for_people` without it.
    pub fn show(self, value: &impl Serialize, for_people: impl Display) -> Result<()> {
        let text = if self.json { serde_json::to_string_pretty(value)? } else { for_people.to_string() };
        Ok(writeln!(io::stdout(), "{}", text.trim_end())?)
    }

    /// Prints the items as a JSON array, or as a table with a row for each.
    pub fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        if_empty: &str,
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        let rows = std::iter::once(header.map(str::to_owned)).chain(items.iter().map(row));
        self.show(&items, if items.is_empty() { if_empty.to_owned() } else { table(rows) })
    }

    /// Prints what a command is about to do. With `--json` it goes to standard error, and so stays out of the result.
    pub fn preview(self, text: impl Display) -> Result<()> {
        match if self.json { writeln!(io::stderr(), "{text}") } else { writeln!(io::stdout(), "{text}") } {
            // A closed pipe ends a command as a success, so it must not do that before the command has acted.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// Confirms a command that has no result of its own. In JSON, that is an empty object.
    pub fn done(self, message: impl Display) -> Result<()> {
        self.show(&serde_json::json!({}), message)
    }
}

/// Warnings go to standard error, so that they are seen whatever becomes of the result.
pub fn warn(warnings: &[String]) {
    for warning in warnings {
        eprintln!("warning: {warning}");
    }
}

/// Aligns rows in columns, without borders.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    wide_table(rows.into_iter().map(Vec::from))
}

/// Aligns rows as [`table`] does, where the number of columns is known only at run time.
pub fn wide_table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Makes a table of labels and values, without the labels that have no value.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    table(facts.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?])))
}

/// Joins the items with commas, or returns `None` if there are none.
pub fn joined(items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    items.into_iter().map(|item| item.to_string()).reduce(|all, item| format!("{all}, {item}"))
}

/// Turns a value that may be absent into text for [`facts`].
pub fn text(value: Option<impl Display>) -> Option<String> {
    value.map(|value| value.to_string())
}

/// Turns a value into a table's cell, which is a dash if the value is absent.
pub fn cell(value: Option<impl Display>) -> String {
    text(value).unwrap_or_else(|| "-".to_owned())
}

/// Rounds an amount of money to cents for a table. JSON and CSV keep every digit.
pub fn amount(amount: Decimal) -> String {
    format!("{:.2}", amount.round_dp_with_strategy(2, RoundingStrategy::MidpointAwayFromZero).normalize())
}

/// Prints a header and rows as CSV, in which text stays text for a spreadsheet.
pub fn csv<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header)?;
    for row in rows {
        writer.write_record(row.map(cfleet_types::escape_formula))?;
    }
    Ok(io::stdout().write_all(&writer.into_inner()?)?)
}

/// Shortens an id or a hash to its first 8 characters.
pub fn short(id: impl Display) -> String {
    id.to_string().chars().take(8).collect()
}

/// Formats a time in this machine's time zone.
pub fn time(at: DateTime<Utc>) -> String {
    at.with_timezone(&Local).format("%Y-%m-%d %H:%M:%S").to_string()
}
