//! Reads a desk file, with its templates and all that it refers to.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as MapEntry;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow};
use cfleet_api_types::{Desk, DeskAccount, DeskProfile, DeskRun, NewCbot, NewDestination, WatchSettings};
use cfleet_copy_engine::Rules;
use cfleet_types::{Fingerprint, MIB, Name, Text, did_you_mean};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::document::{Document, Entry};
use super::run_table::RunTable;
use super::schema;
use crate::cbots::{is_algo_file, read_algo};
use crate::files::read_text;

const MAX_BYTES: usize = MIB;
/// A table overrides single entries of these tables of its templates. Any other key is replaced as a whole.
const MERGED: [&str; 6] = ["parameters", "env", "files", "guards", "symbolMap", "symbolMultipliers"];

/// A desk file that has no mistake which can be found without the cluster.
pub struct DeskFile {
    /// Its `name`, or else its absolute path.
    pub identity: Text,
    pub desk: Desk,
    /// The cBots that it names by their paths.
    pub cbots: BTreeMap<PathBuf, NewCbot>,
    document: Document,
}

impl DeskFile {
    pub fn read(path: &Path) -> Result<Self> {
        let document = Document::parse(path.display().to_string(), read_text(path, MAX_BYTES)?)?;
        let top = document.entries(&document.root(), &schema::file())?;
        let section = |key: &str| match top.iter().find(|entry| entry.key == key) {
            Some(entry) => document.entries(entry, &Value::Null),
            None => Ok(Vec::new()),
        };
        let identity = match top.iter().find(|entry| entry.key == "name") {
            Some(name) => parse_value::<Name>(&document, name)?.to_string(),
            None => path.canonicalize()?.display().to_string(),
        };
        let mut reader = Reader {
            document: &document,
            folder: path.parent().unwrap_or(path),
            templates: section("template")?,
            run_schema: schema::run(),
            destination_schema: schema::destination(),
            account_schema: schema::account(),
            cbots: BTreeMap::new(),
        };
        let mut mistakes = Vec::new();
        let mut note = |mistake: Error| mistakes.push(format!("{mistake:#}"));
        let runs = section("run")?.iter().filter_map(|run| reader.run(run).map_err(&mut note).ok()).collect();
        let profiles = section("profile")?
            .iter()
            .filter_map(|one| reader.profile(one).map_err(&mut note).ok())
            .collect();
        let accounts = section("account")?
            .iter()
            .filter_map(|one| reader.account(one).map_err(&mut note).ok())
            .collect();
        if mistakes.is_empty() {
            mistakes.extend(
                reader.templates.iter().filter_map(|one| Some(reader.check_template(one).err()?.to_string())),
            );
        }
        // A mistake in a template is found once for each table that uses it.
        mistakes.dedup();
        anyhow::ensure!(mistakes.is_empty(), mistakes.join("\n"));
        let cbots = reader.cbots;
        Ok(Self { identity: identity.parse()?, desk: Desk { runs, profiles, accounts }, cbots, document })
    }

    /// Adds the file's lines to the coordinator's refusal, each line of which starts with an entry and often a key.
    pub fn locate(&self, refusal: Error) -> Error {
        let located = |line: &str| {
            let (entry, problem) =
                line.split_once(": ").filter(|(entry, _)| self.document.line_of(entry).is_some())?;
            let is_key = |path: &String| self.document.line_of(path).is_some();
            let keyed = problem.split_once(": ").map(|(key, rest)| (format!("{entry}.{key}"), rest));
            let words = problem.split(|c: char| !c.is_alphanumeric() && c != '_');
            let parameters = words.map(|word| (format!("{entry}.parameters.{word}"), problem));
            let (path, problem) = keyed.into_iter().chain(parameters).find(|(path, _)| is_key(path)).unzip();
            Some(
                self.document
                    .mistake(path.as_deref().unwrap_or(entry), problem.unwrap_or(&line[entry.len() + 2..])),
            )
        };
        let text = format!("{refusal:#}").replace("use --unchecked", "set `unchecked = true`");
        let lines =
            text.lines().map(|line| located(line).map_or(line.to_owned(), |mistake| mistake.to_string()));
        anyhow!(Vec::from_iter(lines).join("\n"))
    }
}

struct Reader<'a> {
    document: &'a Document,
    /// The folder that the file's paths start from.
    folder: &'a Path,
    templates: Vec<Entry<'a>>,
    run_schema: Value,
    destination_schema: Value,
    account_schema: Value,
    cbots: BTreeMap<PathBuf, NewCbot>,
}

impl Reader<'_> {
    fn run(&mut self, entry: &Entry<'_>) -> Result<DeskRun> {
        let document = self.document;
        let at_key = |error: Error| {
            let problem = Vec::from_iter(error.chain().skip(1).map(ToString::to_string)).join(": ");
            document.mistake(&format!("{}.{error}", entry.path), problem)
        };
        let mut table: RunTable = self.with_templates(entry, &self.run_schema)?;
        let cbot =
            table.cbot.take().map(|given| self.cbot(&given)).transpose().context("cbot").map_err(at_key)?;
        let mut run = table.resolve(name_of(document, entry)?, self.folder).map_err(at_key)?;
        run.cbot_sha256 = cbot.as_ref().and_then(|(_, digest)| *digest);
        run.options.cbot = cbot.map(|(name, _)| name);
        Ok(run)
    }

    /// Returns the name of a cBot, and its digest if it is a file.
    fn cbot(&mut self, given: &str) -> Result<(Name, Option<Fingerprint>)> {
        if !is_algo_file(given)? {
            return Ok((given.parse()?, None));
        }
        let upload = match self.cbots.entry(self.folder.join(given)) {
            MapEntry::Occupied(known) => known.into_mut(),
            MapEntry::Vacant(new) => {
                let upload = read_algo(new.key(), None)?;
                new.insert(upload)
            }
        };
        Ok((upload.name.clone(), Some(Fingerprint::of(&upload.content))))
    }

    fn profile(&self, entry: &Entry<'_>) -> Result<DeskProfile> {
        let document = self.document;
        let keys = document.entries(entry, &schema::profile())?;
        let find = |key: &str| keys.iter().find(|entry| entry.key == key);
        let source = find("source").ok_or_else(|| document.mistake(&entry.path, "has no `source`"))?;
        let start =
            find("start").map(|start| document.json(start, &json!({"type": "boolean"}))).transpose()?;
        let mut destinations = Vec::new();
        for table in
            find("destination").map(|all| document.entries(all, &Value::Null)).transpose()?.iter().flatten()
        {
            let rules = self.with_templates(table, &self.destination_schema)?;
            destinations.push(NewDestination { account: name_of(document, table)?, rules });
        }
        Ok(DeskProfile {
            name: name_of(document, entry)?,
            source: parse_value(document, source)?,
            destinations,
            start: start.and_then(|start| start.as_bool()),
        })
    }

    fn account(&self, entry: &Entry<'_>) -> Result<DeskAccount> {
        Ok(DeskAccount {
            account: name_of(self.document, entry)?,
            watch: self.with_templates(entry, &self.account_schema)?,
        })
    }

    /// Reads a table on top of the templates that it names.
    fn with_templates<T: DeserializeOwned>(&self, table: &Entry<'_>, schema: &Value) -> Result<T> {
        let mut own = self.layer::<T>(table, schema)?;
        let names = own.remove("template").unwrap_or_default();
        let mut merged = Map::new();
        for name in names.as_array().into_iter().flatten().filter_map(Value::as_str) {
            let template =
                self.templates.iter().find(|template| template.key.to_lowercase() == name.to_lowercase());
            let template = template.ok_or_else(|| {
                let hint = did_you_mean(name, self.templates.iter().map(|template| template.key.as_str()));
                self.document.mistake(
                    &format!("{}.template", table.path),
                    format!("there is no template {name}{hint}"),
                )
            })?;
            let layer = self.layer::<T>(template, schema)?;
            if layer.contains_key("template") {
                let problem = "a template cannot use another; list both where they are used";
                return Err(self.document.mistake(&format!("{}.template", template.path), problem));
            }
            merge(&mut merged, layer);
        }
        merge(&mut merged, own);
        deserialize(self.document, &table.path, &merged.into())
    }

    /// Converts one table, and checks its values while it is still known where each is written.
    fn layer<T: DeserializeOwned>(&self, table: &Entry<'_>, schema: &Value) -> Result<Map<String, Value>> {
        self.document.entries(table, schema)?;
        let keys: Map<String, Value> = serde_json::from_value(self.document.json(table, schema)?)?;
        let own = keys.clone().into_iter().filter(|(key, _)| key != "template");
        deserialize::<T>(self.document, &table.path, &own.collect())?;
        Ok(keys)
    }

    /// Checks a template that perhaps nothing uses yet.
    fn check_template(&self, template: &Entry<'_>) -> Result<()> {
        let as_run = self.layer::<RunTable>(template, &self.run_schema);
        let as_destination = self.layer::<Rules>(template, &self.destination_schema);
        let as_account = self.layer::<WatchSettings>(template, &self.account_schema);
        as_account.or(as_destination).or(as_run).map(drop)
    }
}

fn merge(base: &mut Map<String, Value>, layer: Map<String, Value>) {
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(old)), Value::Object(new)) if MERGED.contains(&key.as_str()) => {
                // Letter case counts only in the names of variables and files.
                if !["env", "files"].contains(&key.as_str()) {
                    old.retain(|name, _| !new.keys().any(|other| other.eq_ignore_ascii_case(name)));
                }
                old.extend(new);
            }
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}

fn deserialize<T: DeserializeOwned>(document: &Document, path: &str, json: &Value) -> Result<T> {
    serde_path_to_error::deserialize(json).map_err(|error| {
        let within = error.path().to_string();
        let key = within.split('[').next().unwrap_or_default();
        document.mistake(format!("{path}.{key}").trim_end_matches('.'), error.inner())
    })
}

fn parse_value<T: DeserializeOwned>(document: &Document, entry: &Entry<'_>) -> Result<T> {
    deserialize(document, &entry.path, &document.json(entry, &json!({"type": "string"}))?)
}

fn name_of(document: &Document, table: &Entry<'_>) -> Result<Name> {
    table.key.parse().map_err(|invalid| document.mistake(&table.path, invalid))
}
