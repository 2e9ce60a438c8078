//! Writes a desk as a desk file.

use cfleet_api_types::{Desk, WatchSettings};
use cfleet_copy_engine::Rules;
use heck::ToSnakeCase;
use serde_json::{Value, json};
use toml_edit::{DocumentMut, InlineTable, Item, Table};

use super::run_table::RunTable;
use super::schema;

const HEADING: &str = "\
# A desk file of cfleet. `{ stored = true }` keeps a value as the cluster has it. To keep a secret elsewhere, write
# `{ env = \"NAME\" }` or `{ file = \"PATH\" }` in its place.
";
/// These keys come first in a table, and the others follow in the order of the alphabet.
const LEADING_KEYS: [&str; 8] = ["cbot", "image", "args", "account", "symbol", "period", "source", "sizing"];

pub fn to_toml(desk: &Desk) -> String {
    let mut document = DocumentMut::new();
    for account in &desk.accounts {
        let changed = without_defaults(json!(account.watch), &json!(WatchSettings::default()));
        section(&mut document, "account")[account.account.as_str()] = table(&changed, &schema::account());
    }
    let run_schema = schema::run();
    for run in &desk.runs {
        let changed = without_defaults(json!(RunTable::from(run.clone())), &json!(RunTable::default()));
        section(&mut document, "run")[run.name.as_str()] = table(&changed, &run_schema);
    }
    let destination_schema = schema::destination();
    for profile in &desk.profiles {
        let own = without_defaults(json!({"source": profile.source, "start": profile.start}), &Value::Null);
        let mut item = table(&own, &schema::profile());
        for destination in &profile.destinations {
            let changed = without_defaults(json!(destination.rules), &json!(Rules::default()));
            if let Some(profile) = item.as_table_mut() {
                section(profile, "destination")[destination.account.as_str()] =
                    table(&changed, &destination_schema);
            }
        }
        section(&mut document, "profile")[profile.name.as_str()] = item;
    }
    format!("{HEADING}\n{}", document.to_string().trim_start())
}

/// Returns the table of tables under this key, which gets no header of its own.
fn section<'a>(parent: &'a mut Table, key: &str) -> &'a mut Item {
    let mut empty = Table::new();
    empty.set_implicit(true);
    parent.entry(key).or_insert(Item::Table(empty))
}

fn without_defaults(mut value: Value, defaults: &Value) -> Value {
    if let Some(keys) = value.as_object_mut() {
        keys.retain(|key, value| *value != defaults[key]);
        if let Some(guards) = keys.get_mut("guards") {
            *guards = without_defaults(guards.take(), &defaults["guards"]);
        }
    }
    value
}

fn table(value: &Value, schema: &Value) -> Item {
    let mut table = inline_table(value, schema).into_table();
    let rank = |key: &str| LEADING_KEYS.iter().position(|leading| *leading == key).unwrap_or(usize::MAX);
    table.sort_values_by(|left, _, right, _| rank(left.get()).cmp(&rank(right.get())));
    Item::Table(table)
}

fn inline_table(value: &Value, schema: &Value) -> InlineTable {
    let known = schema::properties(schema);
    let of_entries = schema::of_parts(schema, "additionalProperties").unwrap_or(&Value::Null);
    let entry = |(key, value): (&String, &Value)| match known.iter().find(|(name, _)| *name == key) {
        Some((_, schema)) => (key.to_snake_case(), to_value(value, schema)),
        None => (key.clone(), to_value(value, of_entries)),
    };
    value.as_object().into_iter().flatten().map(entry).collect()
}

fn to_value(value: &Value, schema: &Value) -> toml_edit::Value {
    let is_keyword = schema::alternatives(schema).iter().any(|one| one["enum"].is_array());
    match value {
        Value::Object(_) => inline_table(value, schema).into(),
        Value::Array(items) => {
            let each = schema::of_parts(schema, "items").unwrap_or(&Value::Null);
            items.iter().map(|item| to_value(item, each)).collect()
        }
        Value::String(word) if is_keyword => word.to_snake_case().into(),
        Value::String(text) => bare(text).unwrap_or_else(|| text.into()),
        other => bare(&other.to_string()).unwrap_or_else(|| other.to_string().into()),
    }
}

/// Returns the number or the boolean that reads back as exactly this text, if there is one.
fn bare(text: &str) -> Option<toml_edit::Value> {
    let value: toml_edit::Value = text.parse().ok()?;
    let is_exact = match &value {
        toml_edit::Value::Integer(number) => number.value().to_string() == text,
        toml_edit::Value::Float(_) => text.chars().all(|c| c.is_ascii_digit() || ".-".contains(c)),
        toml_edit::Value::Boolean(flag) => flag.value().to_string() == text,
        _ => false,
    };
    is_exact.then_some(value)
}
