//! Loads the raw values of settings from a TOML file and the environment.

use std::path::Path;

use figment::Figment;
use figment::providers::{Format, Toml};
use serde_json::{Map, Value};

use super::{Entry, Reader, Result, SettingsError, normal_form};

// A value of a higher layer overrides one of a lower layer. Each prefix has a layer of its own.
const FILE_LAYER: usize = 0;
const ALIAS_LAYER: usize = 1;
const FIRST_PREFIX_LAYER: usize = 2;

/// Where a service's settings come from.
pub struct Sources {
    /// The TOML file that is read unless the command line names another. It need not exist.
    pub default_file: &'static str,
    /// The prefixes of the service's environment variables. A later prefix overrides an earlier one.
    pub env_prefixes: &'static [&'static str],
    /// The variables whose names are not derived from their keys, as `(variable, key)`.
    pub env_aliases: &'static [(&'static str, &'static str)],
}

impl Sources {
    /// Whether the environment variable of this name is one of the service's.
    pub fn owns(&self, variable: &str) -> bool {
        let variable = variable.to_uppercase();
        let mut starts = self.env_prefixes.iter().chain(self.env_aliases.iter().map(|(alias, _)| alias));
        starts.any(|start| variable.starts_with(&start.to_uppercase()))
    }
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

    /// Adds this process's environment variables, which override the file.
    pub fn with_process_env(self, sources: &Sources) -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        self.with_env(sources, std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    /// Parses settings from TOML text. `file` is only the name that errors give it.
    pub fn from_toml(file: &str, toml: &str) -> Result<Self> {
        let table = Figment::from(Toml::string(toml)).extract().map_err(|error| {
            // The parser quotes the offending line, which may contain a secret.
            let message = error.kind.to_string();
            let unquoted: Vec<_> = message.lines().filter(|line| !line.contains(" |")).collect();
            SettingsError(format!("{file}: {}", unquoted.join(": ")))
        })?;
        let mut reader = Self::default();
        reader.add_table(file, "", table);
        Ok(reader)
    }

    /// Adds the values of a table and of the tables inside it, under dotted keys.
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
                Entry { spelling, file: Some(file.into()), values, layer: FILE_LAYER },
            );
        }
    }

    pub(super) fn with_env(
        mut self,
        sources: &Sources,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        self.env_prefix = sources.env_prefixes.last().copied().unwrap_or_default();
        for (spelling, value) in variables {
            let name = spelling.to_uppercase();
            let alias = sources.env_aliases.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(&name));
            let found = alias.map(|(_, key)| (*key, ALIAS_LAYER)).or_else(|| {
                let mut layers = sources.env_prefixes.iter().zip(FIRST_PREFIX_LAYER..);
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
}
