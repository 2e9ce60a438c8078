//! Turns the tables of a TOML file into JSON by their schemas, and keeps the line of every key for errors.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Error, Result, anyhow};
use cfleet_types::did_you_mean;
use heck::ToSnakeCase;
use serde_json::{Map, Value, json};
use toml_edit::{ImDocument, Item, Key, TableLike};

use super::schema;

/// A parsed desk file.
pub struct Document {
    /// The file's path, as errors show it.
    name: String,
    toml: ImDocument<String>,
    /// The line of each key that has been read, by its [`comparable`] path.
    lines: RefCell<BTreeMap<String, usize>>,
}

/// One key of a table, with what it is set to.
#[derive(Clone)]
pub struct Entry<'a> {
    /// The key as the schema spells it or, in a map, as the file does.
    pub key: String,
    /// The dotted path that errors name it by.
    pub path: String,
    pub item: &'a Item,
}

impl Document {
    pub fn parse(name: String, text: String) -> Result<Self> {
        let toml = ImDocument::parse(text.clone()).map_err(|error| {
            // The parser's own display quotes the line, which may have a secret in it.
            let line = line_at(&text, error.span().map_or(0, |span| span.start));
            anyhow!("{name}:{line}: this is not valid TOML: {}", error.message().trim().replace('\n', "; "))
        })?;
        Ok(Self { name, toml, lines: RefCell::default() })
    }

    pub fn root(&self) -> Entry<'_> {
        Entry { key: String::new(), path: String::new(), item: self.toml.as_item() }
    }

    /// Makes an error about the key at `path`, with the line of that key or else of the nearest table around it.
    pub fn mistake(&self, path: &str, problem: impl std::fmt::Display) -> Error {
        let mut enclosing = std::iter::successors(Some(path), |path| Some(path.rsplit_once('.')?.0));
        match enclosing.find_map(|path| self.line_of(path)) {
            Some(line) => anyhow!("{}:{line}: {path}: {problem}", self.name),
            None => anyhow!("{}: {path}: {problem}", self.name),
        }
    }

    pub fn line_of(&self, path: &str) -> Option<usize> {
        self.lines.borrow().get(&comparable(path)).copied()
    }

    /// Lists the keys of a table. If the schema has properties, each key must be one of them, in any spelling.
    pub fn entries<'a>(&self, table: &Entry<'a>, schema: &Value) -> Result<Vec<Entry<'a>>> {
        let not_a_table =
            || self.mistake(&table.path, format_args!("must be a table, such as [{}.NAME]", table.path));
        let keys: &dyn TableLike = table.item.as_table_like().ok_or_else(not_a_table)?;
        let known = schema::properties(schema);
        let mut entries: Vec<Entry> = Vec::new();
        for (typed, item) in keys.iter() {
            let path =
                if table.path.is_empty() { typed.to_owned() } else { format!("{}.{typed}", table.path) };
            if let Some(span) = keys.key(typed).and_then(Key::span).or(item.span()) {
                self.lines.borrow_mut().insert(comparable(&path), line_at(self.toml.raw(), span.start));
            }
            let key = match known.iter().find(|(name, _)| comparable(name) == comparable(typed)) {
                Some((name, _)) if entries.iter().any(|entry| entry.key == **name) => {
                    return Err(self.mistake(&path, "is given twice"));
                }
                Some((name, _)) => (*name).clone(),
                None if known.is_empty() => typed.to_owned(),
                None => return Err(self.mistake(&path, unknown_key(typed, &known))),
            };
            entries.push(Entry { key, path, item });
        }
        Ok(entries)
    }

    /// Converts a value to the JSON that its schema describes.
    pub fn json(&self, entry: &Entry<'_>, schema: &Value) -> Result<Value> {
        if let Some(each) = schema::of_parts(schema, "items") {
            let convert = |item: &Item| self.json(&Entry { item, ..entry.clone() }, each);
            return match entry.item.as_array() {
                Some(items) => items.iter().map(|item| convert(&Item::Value(item.clone()))).collect(),
                None => Ok(json!([convert(entry.item)?])),
            };
        }
        let is_table = schema::allows(schema, "object");
        match entry.item.as_value() {
            _ if is_table && entry.item.is_table_like() => self.object(entry, schema),
            Some(value) if !value.is_array() && !value.is_inline_table() => self
                .scalar(value, schema)
                .map_err(|expected| self.mistake(&entry.path, format_args!("must be {expected}"))),
            _ if is_table => Err(self.mistake(&entry.path, "must be a table")),
            _ => Err(self.mistake(&entry.path, "must be a single value")),
        }
    }

    fn object(&self, table: &Entry<'_>, schema: &Value) -> Result<Value> {
        let known = schema::properties(schema);
        let mut object = Map::new();
        for entry in self.entries(table, schema)? {
            let of_key = known.iter().find(|(name, _)| **name == entry.key).map(|(_, schema)| *schema);
            let of_key = of_key.or(schema::of_parts(schema, "additionalProperties")).unwrap_or(&Value::Null);
            object.insert(entry.key.clone(), self.json(&entry, of_key)?);
        }
        Ok(object.into())
    }

    /// Converts a single value, or says what is expected. A number that stands for text keeps its digits, so `0.10`
    /// never passes through a float.
    fn scalar(&self, value: &toml_edit::Value, schema: &Value) -> Result<Value, &'static str> {
        let text = match value {
            toml_edit::Value::String(text) => text.value().clone(),
            toml_edit::Value::Integer(number) => number.value().to_string(),
            other => {
                let written = other.span().and_then(|span| self.toml.raw().get(span)).unwrap_or_default();
                written.trim_start_matches('+').replace('_', "")
            }
        };
        let alternatives = schema::alternatives(schema);
        let mut keywords = alternatives.iter().filter_map(|one| one["enum"].as_array()).flatten();
        if let Some(keyword) = keywords.find(|word| word.as_str().map(comparable) == Some(comparable(&text)))
        {
            Ok(keyword.clone())
        } else if schema::allows(schema, "string") {
            Ok(text.into())
        } else if schema::allows(schema, "integer") {
            text.trim().parse::<i64>().map(Value::from).map_err(|_| "a whole number")
        } else if schema::allows(schema, "boolean") {
            text.trim().to_lowercase().parse::<bool>().map(Value::from).map_err(|_| "true or false")
        } else {
            Err("a table, such as { name = value }")
        }
    }
}

/// Returns the form in which keys are compared, so that `max_lots`, `max-lots` and `maxLots` are the same.
fn comparable(key: &str) -> String {
    key.to_lowercase().replace(['_', '-'], "")
}

fn unknown_key(typed: &str, known: &[(&String, &Value)]) -> String {
    let names = Vec::from_iter(known.iter().map(|(name, _)| name.to_snake_case()));
    match did_you_mean(&typed.to_snake_case(), names.iter().map(String::as_str)) {
        hint if hint.is_empty() => format!("there is no such key; there are {}", names.join(", ")),
        hint => format!("there is no such key{hint}"),
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}
