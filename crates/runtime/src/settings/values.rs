//! Parses the value of a setting as the type that a service asks for.

use std::fmt::Display;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use cfleet_types::{HumanDuration, Secret};

use super::{Reader, Result};

impl Reader {
    /// Reads a single value, or returns `None` if the key is not set.
    pub fn optional<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Option<T>> {
        match &self.values(key)[..] {
            [] => Ok(None),
            [value] => value.parse().map(Some).map_err(|problem| self.error(key, problem)),
            _ => Err(self.error(key, "it takes one value, not a list")),
        }
    }

    /// Reads a single value, or else parses `default`, which is written as a user would write it.
    pub fn or<T: FromStr<Err: Display>>(&mut self, key: &str, default: &str) -> Result<T> {
        match self.optional(key)? {
            Some(value) => Ok(value),
            None => default.parse().map_err(|problem| self.error(key, problem)),
        }
    }

    /// Reads a TOML array, or values separated by commas. The list is empty if the key is not set.
    pub fn list<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Vec<T>> {
        let values = self.values(key);
        let items =
            values.iter().flat_map(|value| value.split(',')).map(|item| item.trim_matches([' ', '"']));
        // A variable may spell the list as a JSON array.
        let items = items.map(|item| item.trim_start_matches(['[', '"']).trim_end_matches([']', '"']));
        let parse = |item: &str| item.parse().map_err(|problem| self.error(key, problem));
        items.filter(|item| !item.is_empty()).map(parse).collect()
    }

    /// Reads a boolean, which is written as `true`, `false`, `1` or `0`.
    pub fn flag(&mut self, key: &str, default: bool) -> Result<bool> {
        match self.optional::<String>(key)?.map(|word| word.trim().to_lowercase()).as_deref() {
            None => Ok(default),
            Some("true" | "1") => Ok(true),
            Some("false" | "0") => Ok(false),
            Some(other) => Err(self.error(key, format!("{other:?} is not true or false"))),
        }
    }

    /// Reads a number, and refuses one outside `range`.
    pub fn number<T>(&mut self, key: &str, default: T, range: RangeInclusive<T>) -> Result<T>
    where
        T: FromStr + PartialOrd + Display,
    {
        let Some(text) = self.optional::<String>(key)? else { return Ok(default) };
        text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            self.error(key, format!("{text:?} is not a number from {} to {}", range.start(), range.end()))
        })
    }

    /// Reads a duration such as `30s`, and refuses one shorter than 10 ms.
    pub fn duration(&mut self, key: &str, default: &str) -> Result<Duration> {
        match self.or(key, default)? {
            HumanDuration(short) if short < Duration::from_millis(10) => {
                Err(self.error(key, "it must be 10ms or longer"))
            }
            HumanDuration(duration) => Ok(duration),
        }
    }

    /// Reads an address and port. A name is resolved, and its first address is used.
    pub fn address(&mut self, key: &str, default: &str) -> Result<SocketAddr> {
        let text: String = self.or(key, default)?;
        let address = text.trim().to_socket_addrs().ok().and_then(|mut found| found.next());
        address
            .ok_or_else(|| self.error(key, format!("{text:?} is not an address and port, such as {default}")))
    }

    /// Reads a secret that is given in place, or in the file that `<key>_file` names. If both are set, the stronger
    /// source wins, and one source may not set both.
    pub fn secret(&mut self, key: &str) -> Result<Option<Secret>> {
        let file_key = format!("{key}_file");
        let layer = |reader: &Self, key: &str| reader.entry(key).map(|entry| entry.layer);
        match (self.optional::<String>(key)?, self.optional::<String>(&file_key)?) {
            (Some(_), Some(_)) if layer(self, key) == layer(self, &file_key) => {
                Err(self.error(key, format!("`{file_key}` is set too; keep one of them")))
            }
            (Some(text), path) if path.is_none() || layer(self, key) > layer(self, &file_key) => {
                Ok(Some(text.as_str().into()))
            }
            (_, Some(path)) => match std::fs::read_to_string(&path) {
                Ok(text) => Ok(Some(text.trim_end_matches(['\r', '\n']).into())),
                Err(error) => Err(self.error(&file_key, format!("cannot read {path}: {error}"))),
            },
            (_, None) => Ok(None),
        }
    }

    /// Reads a secret as [`Self::secret`] does, and refuses one of fewer than 32 characters.
    pub fn strong_secret(&mut self, key: &str) -> Result<Option<Secret>> {
        self.secret(key)?.map(Secret::strong).transpose().map_err(|problem| self.error(key, problem))
    }

    /// Turns an absent value into an error that tells the user to set `key` to `what`.
    pub fn require<T>(&self, key: &str, value: Option<T>, what: &str) -> Result<T> {
        value.ok_or_else(|| self.error(key, format!("it is missing; set it to {what}")))
    }
}
