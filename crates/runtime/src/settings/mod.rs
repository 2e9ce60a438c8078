//! Settings from a TOML file and the environment, with errors that name the key and its source.
//!
//! A service asks for each key that it knows. Whatever is left over afterwards is unknown.

mod sources;
#[cfg(test)]
mod tests;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use cfleet_types::did_you_mean;

pub use self::sources::Sources;

/// A failure that a restart cannot mend. A service that ends with it exits with a status that tells systemd not to try
/// again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

impl SettingsError {
    /// Marks a failure at start-up as permanent: it stays until the settings, or what they name, are changed.
    pub fn permanent(error: impl Into<anyhow::Error>) -> anyhow::Error {
        Self(format!("{:#}", error.into())).into()
    }
}

/// The result of reading a setting.
pub type Result<T> = std::result::Result<T, SettingsError>;

/// The raw value of one setting, and where it came from.
#[derive(Debug)]
struct Entry {
    /// The key or variable as it was written.
    spelling: String,
    /// The TOML file, or `None` for the environment.
    file: Option<String>,
    values: Vec<String>,
    /// The precedence of the source. An entry of a higher layer overrides one of a lower layer.
    layer: usize,
}

impl Entry {
    fn error(&self, key: &str, problem: impl Display) -> SettingsError {
        match &self.file {
            Some(file) => SettingsError(format!("setting `{key}` in {file}: {problem}")),
            None => SettingsError(format!("setting `{key}` from the variable {}: {problem}", self.spelling)),
        }
    }
}

/// The raw settings of a service, from which it reads typed values by key.
#[derive(Debug, Default)]
pub struct Reader {
    /// The values, by the normal form of their keys.
    entries: BTreeMap<String, Entry>,
    /// The keys that the service has asked for.
    known: Vec<String>,
    /// The prefix with which error messages suggest a variable.
    env_prefix: &'static str,
}

/// Makes `copy.lease_ttl`, `COPY__LEASE_TTL` and `Copy__LeaseTtl` the same key.
fn normal_form(key: &str) -> String {
    key.replace("__", ".").replace('_', "").to_lowercase()
}

impl Reader {
    fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.get(&normal_form(key))
    }

    /// Returns the values of `key`, which counts as known from now on. An empty value counts as unset.
    fn values(&mut self, key: &str) -> Vec<String> {
        self.known.push(key.to_owned());
        let values = self.entry(key).map(|entry| entry.values.clone()).unwrap_or_default();
        values.into_iter().filter(|value| !value.trim().is_empty()).collect()
    }

    /// Returns an error about `key` that names where its value came from, or how to give it one.
    pub fn error(&self, key: &str, problem: impl Display) -> SettingsError {
        match self.entry(key).or_else(|| self.entry(&format!("{key}_file"))) {
            Some(entry) => entry.error(key, problem),
            None => {
                let variable = format!("{}{}", self.env_prefix, key.replace('.', "__").to_uppercase());
                SettingsError(format!("setting `{key}` (or the variable {variable}): {problem}"))
            }
        }
    }

    /// Returns the names of the tables under `key`, in their normal form: `[pool.Spot]` gives `spot` for `pool`.
    pub fn tables(&self, key: &str) -> BTreeSet<String> {
        let prefix = format!("{}.", normal_form(key));
        let name_in = |entry: &String| Some(entry.strip_prefix(&prefix)?.split_once('.')?.0.to_owned());
        self.entries.keys().filter_map(name_in).collect()
    }

    /// Returns every key that the service has asked for.
    pub fn known_keys(&self) -> &[String] {
        &self.known
    }

    /// Returns the known keys whose values are not as in `other`.
    pub fn differences(&self, other: &Self) -> impl Iterator<Item = &str> {
        let differs =
            |key: &&String| self.entry(key).map(|own| &own.values) != other.entry(key).map(|old| &old.values);
        self.known.iter().filter(differs).map(String::as_str)
    }

    /// Reads all settings with `read`, then fails on any key in the file that it did not ask for.
    ///
    /// A mistyped key is often why a required one is missing, so an unknown key is reported ahead of a missing one.
    /// That is why `read` returns two results: the outer error is an invalid value, and is reported at once. The inner
    /// error is a missing key, and is reported only if no key is unknown.
    pub fn complete<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<Result<T>>) -> Result<T> {
        let settings = read(self)?;
        match self.unknown().find(|(entry, _)| entry.file.is_some()) {
            Some((entry, hint)) => {
                Err(entry.error(&entry.spelling, format!("no such setting{hint}; rename or remove it")))
            }
            None => settings,
        }
    }

    /// Returns a warning for each unknown variable. These are not errors, since orchestrators inject variables that
    /// share the prefix.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.unknown().map(|(entry, hint)| format!("ignoring the unknown variable {}{hint}", entry.spelling))
    }

    /// Returns the entries that the service has not asked for, each with a hint at the key that may be meant.
    fn unknown(&self) -> impl Iterator<Item = (&Entry, String)> {
        let unknown = self
            .entries
            .iter()
            .filter(|(key, _)| !self.known.iter().any(|known| normal_form(known) == **key));
        unknown.map(|(key, entry)| (entry, did_you_mean(key, self.known.iter().map(String::as_str))))
    }
}
