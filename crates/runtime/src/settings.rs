//! Settings from a TOML file and the environment, with errors that name the key and its source.
//!
//! A service asks for each key that it knows. Whatever is left over afterwards is unknown.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use cfleet_types::{HumanDuration, Secret, did_you_mean};
use figment::Figment;
use figment::providers::{Format, Toml};
use serde_json::{Map, Value};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

impl SettingsError {
    /// For a failure at start-up that lasts until the settings, or what they name, are changed.
    pub fn lasting(error: impl Into<anyhow::Error>) -> anyhow::Error {
        Self(format!("{:#}", error.into())).into()
    }
}

pub type Result<T> = std::result::Result<T, SettingsError>;

/// Where a service's settings come from.
pub struct Sources {
    pub default_file: &'static str,
    /// Weakest first.
    pub env_prefixes: &'static [&'static str],
    /// Variables whose name is not derived from their key: `(variable, key)`.
    pub env_aliases: &'static [(&'static str, &'static str)],
}

#[derive(Debug)]
struct Entry {
    /// The key or variable as it was written.
    spelling: String,
    /// The TOML file, or `None` for the environment.
    file: Option<String>,
    values: Vec<String>,
    /// An entry of a higher layer overrides.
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

#[derive(Debug, Default)]
pub struct Reader {
    entries: BTreeMap<String, Entry>,
    known: Vec<String>,
    env_prefix: &'static str,
}

/// Makes `copy.lease_ttl`, `COPY__LEASE_TTL` and `Copy__LeaseTtl` the same key.
fn normal_form(key: &str) -> String {
    key.replace("__", ".").replace('_', "").to_lowercase()
}

impl Reader {
    /// Reads `file`, or the default file if there is one, and then the environment.
    pub fn load(sources: &Sources, file: Option<&Path>) -> Result<Self> {
        let path = file.unwrap_or(Path::new(sources.default_file));
        let toml = match std::fs::read_to_string(path) {
            Err(error) if file.is_none() && error.kind() == std::io::ErrorKind::NotFound => String::new(),
            Err(error) if file.is_none() && error.kind() == std::io::ErrorKind::PermissionDenied => {
                let fix = "use sudo, and give the file the service's group and the mode 640";
                return Err(SettingsError(format!("cannot read {}; {fix}", path.display())));
            }
            read => {
                read.map_err(|error| SettingsError(format!("cannot read {}: {error}", path.display())))?
            }
        };
        Self::from_toml(&path.display().to_string(), &toml).map(|reader| reader.with_process_env(sources))
    }

    pub fn with_process_env(self, sources: &Sources) -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        self.with_env(sources, std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    pub fn from_toml(file: &str, toml: &str) -> Result<Self> {
        let table = Figment::from(Toml::string(toml)).extract().map_err(|error| {
            // The parser quotes the offending line, which may hold a secret.
            let message = error.kind.to_string();
            let unquoted: Vec<_> = message.lines().filter(|line| !line.contains(" |")).collect();
            SettingsError(format!("{file}: {}", unquoted.join(": ")))
        })?;
        let mut reader = Self::default();
        reader.add_table(file, "", table);
        Ok(reader)
    }

    fn add_table(&mut self, file: &str, prefix: &str, table: Map<String, Value>) {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        for (name, value) in table {
            let spelling = format!("{prefix}{name}");
            let values = match value {
                Value::Object(inner) => {
                    self.add_table(file, &format!("{spelling}."), inner);
                    continue;
                }
                Value::Array(items) => items.iter().map(text).collect(),
                scalar => vec![text(&scalar)],
            };
            self.entries.insert(
                normal_form(&spelling),
                Entry { spelling, file: Some(file.into()), values, layer: 0 },
            );
        }
    }

    fn with_env(mut self, sources: &Sources, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        self.env_prefix = sources.env_prefixes.last().copied().unwrap_or_default();
        for (spelling, value) in variables {
            let name = spelling.to_uppercase();
            let alias = sources.env_aliases.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(&name));
            let found = alias.map(|(_, key)| (*key, 1)).or_else(|| {
                let mut layers = sources.env_prefixes.iter().zip(2..);
                layers.find_map(|(prefix, layer)| Some((name.strip_prefix(&prefix.to_uppercase())?, layer)))
            });
            let Some((key, layer)) = found else { continue };
            let key = normal_form(key);
            if self.entries.get(&key).is_none_or(|earlier| earlier.layer < layer) {
                self.entries.insert(key, Entry { spelling, file: None, values: vec![value], layer });
            }
        }
        self
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.get(&normal_form(key))
    }

    /// The values of `key`, which is known from now on. An empty value counts as unset.
    fn values(&mut self, key: &str) -> Vec<String> {
        self.known.push(key.to_owned());
        let values = self.entry(key).map(|entry| entry.values.clone()).unwrap_or_default();
        values.into_iter().filter(|value| !value.trim().is_empty()).collect()
    }

    /// An error about `key` that names where its value came from, or how to give it one.
    pub fn error(&self, key: &str, problem: impl Display) -> SettingsError {
        match self.entry(key).or_else(|| self.entry(&format!("{key}_file"))) {
            Some(entry) => entry.error(key, problem),
            None => {
                let variable = format!("{}{}", self.env_prefix, key.replace('.', "__").to_uppercase());
                SettingsError(format!("setting `{key}` (or the variable {variable}): {problem}"))
            }
        }
    }

    pub fn optional<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Option<T>> {
        match &self.values(key)[..] {
            [] => Ok(None),
            [value] => value.parse().map(Some).map_err(|problem| self.error(key, problem)),
            _ => Err(self.error(key, "takes one value, not a list")),
        }
    }

    /// `default` is written as a user would write it.
    pub fn or<T: FromStr<Err: Display>>(&mut self, key: &str, default: &str) -> Result<T> {
        match self.optional(key)? {
            Some(value) => Ok(value),
            None => default.parse().map_err(|problem| self.error(key, problem)),
        }
    }

    /// A TOML array, or values separated by commas.
    pub fn list<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Vec<T>> {
        let values = self.values(key);
        let items =
            values.iter().flat_map(|value| value.split(',')).map(|item| item.trim_matches([' ', '"']));
        let items = items.map(|item| item.trim_start_matches(['[', '"']).trim_end_matches([']', '"']));
        let parse = |item: &str| item.parse().map_err(|problem| self.error(key, problem));
        items.filter(|item| !item.is_empty()).map(parse).collect()
    }

    pub fn flag(&mut self, key: &str, default: bool) -> Result<bool> {
        match self.optional::<String>(key)?.map(|word| word.trim().to_lowercase()).as_deref() {
            None => Ok(default),
            Some("true" | "1") => Ok(true),
            Some("false" | "0") => Ok(false),
            Some(other) => Err(self.error(key, format!("{other:?} is not true or false"))),
        }
    }

    pub fn number<T>(&mut self, key: &str, default: T, range: RangeInclusive<T>) -> Result<T>
    where
        T: FromStr + PartialOrd + Display,
    {
        let Some(text) = self.optional::<String>(key)? else { return Ok(default) };
        text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            self.error(key, format!("{text:?} is not a number from {} to {}", range.start(), range.end()))
        })
    }

    pub fn duration(&mut self, key: &str, default: &str) -> Result<Duration> {
        match self.or(key, default)? {
            HumanDuration(short) if short < Duration::from_millis(10) => {
                Err(self.error(key, "must be 10ms or longer"))
            }
            HumanDuration(duration) => Ok(duration),
        }
    }

    pub fn address(&mut self, key: &str, default: &str) -> Result<SocketAddr> {
        let text: String = self.or(key, default)?;
        let address = text.trim().to_socket_addrs().ok().and_then(|mut found| found.next());
        address
            .ok_or_else(|| self.error(key, format!("{text:?} is not an address and port, such as {default}")))
    }

    /// A secret given in place, or in the file that `<key>_file` names.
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

    /// A secret of 32 characters or more.
    pub fn strong_secret(&mut self, key: &str) -> Result<Option<Secret>> {
        self.secret(key)?.map(Secret::strong).transpose().map_err(|problem| self.error(key, problem))
    }

    pub fn require<T>(&self, key: &str, value: Option<T>, what: &str) -> Result<T> {
        value.ok_or_else(|| self.error(key, format!("is missing; set it to {what}")))
    }

    /// Every key that was asked for.
    pub fn known_keys(&self) -> &[String] {
        &self.known
    }

    /// The known keys whose values are not as in `other`.
    pub fn differences(&self, other: &Self) -> impl Iterator<Item = &str> {
        let differs =
            |key: &&String| self.entry(key).map(|own| &own.values) != other.entry(key).map(|old| &old.values);
        self.known.iter().filter(differs).map(String::as_str)
    }

    /// Reads all settings with `read`, then fails on any key in the file that it did not ask for.
    ///
    /// A mistyped key is often why a required one is missing, so `read` checks for missing keys
    /// last, and an unknown key is reported ahead of them.
    pub fn complete<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<Result<T>>) -> Result<T> {
        let settings = read(self)?;
        match self.unknown().find(|(entry, _)| entry.file.is_some()) {
            Some((entry, hint)) => {
                Err(entry.error(&entry.spelling, format!("no such setting{hint}; rename or remove it")))
            }
            None => settings,
        }
    }

    /// Unknown variables only warn, since orchestrators inject some that share the prefix.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.unknown().map(|(entry, hint)| format!("ignoring the unknown variable {}{hint}", entry.spelling))
    }

    fn unknown(&self) -> impl Iterator<Item = (&Entry, String)> {
        let unknown = self
            .entries
            .iter()
            .filter(|(key, _)| !self.known.iter().any(|known| normal_form(known) == **key));
        unknown.map(|(key, entry)| (entry, did_you_mean(key, self.known.iter().map(String::as_str))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCES: Sources = Sources {
        default_file: "",
        env_prefixes: &["App__", "CFLEETD_"],
        env_aliases: &[("Old", "a.lease_ttl")],
    };

    fn reader(toml: &str, variables: &[(&str, &str)]) -> Reader {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        Reader::from_toml("test.toml", toml).unwrap().with_env(&SOURCES, variables)
    }

    #[test]
    fn each_layer_overrides_the_one_before() {
        let layers = [("CFLEETD_A__LEASE_TTL", "4s"), ("App__A__LeaseTtl", "00:00:03"), ("Old", "2s")];
        for skipped in 0..=3 {
            let ttl =
                reader("[a]\nlease_ttl = '1s'", &layers[skipped..]).duration("a.lease_ttl", "9s").unwrap();
            assert_eq!(ttl.as_secs(), 4 - skipped as u64);
        }
    }

    #[test]
    fn a_secret_of_digits_stays_text() {
        let digits = "00123456789012345678901234567890123";
        let secret = reader("", &[("CFLEETD_KEY", digits)]).strong_secret("key").unwrap().unwrap();
        assert_eq!(secret.expose(), digits);
    }

    #[test]
    fn a_secret_may_come_from_a_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "hunter2\n").unwrap();
        let mut settings = reader("key = 'weaker'", &[("CFLEETD_KEY_FILE", file.path().to_str().unwrap())]);
        assert_eq!(settings.secret("key").unwrap().unwrap().expose(), "hunter2");
    }

    #[test]
    fn errors_name_the_key_and_the_source_but_never_a_secret() {
        let error = reader("", &[("App__Key", "hunter2")]).strong_secret("key").unwrap_err().to_string();
        assert!(
            error.contains("`key`") && error.contains("App__Key") && !error.contains("hunter2"),
            "{error}"
        );
        let error = Reader::from_toml("test.toml", "\nkey = hunter2").unwrap_err().to_string();
        assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn an_unknown_key_fails_in_the_file_and_warns_in_the_environment() {
        let error = reader("lisen = 1", &[]).complete(|settings| {
            let listen = settings.optional::<String>("listen")?;
            Ok(settings.require("listen", listen, "an address"))
        });
        assert!(error.unwrap_err().to_string().contains("did you mean `listen`"));
        let mut settings = reader("", &[("CFLEETD_PORT", "1"), ("HOME", "/")]);
        settings.complete(|_| Ok(Ok(()))).unwrap();
        assert_eq!(settings.warnings().count(), 1);
    }

    #[test]
    fn a_list_is_an_array_or_has_commas() {
        for variable in ["a, b", r#"["a", "b"]"#] {
            assert_eq!(reader("", &[("CFLEETD_X", variable)]).list::<String>("x").unwrap(), ["a", "b"]);
        }
        assert_eq!(reader("x = ['a', 'b']", &[]).list::<String>("x").unwrap(), ["a", "b"]);
    }
}
