//! A cBot's parameter values, each kept exactly as it was written.

use std::collections::BTreeMap;
use std::fmt;

use cfleet_types::{Invalid, checked_text};
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

const MAX_PARAMETERS: usize = 2000;
/// The limit on one value in JSON. A value of the largest allowed size is no longer than this, however it is escaped.
const MAX_VALUE_BYTES: usize = 6 * cfleet_types::MIB;

checked_text! {
    /// The name of a parameter, which is that of a property of the cBot's class.
    ParameterName, "a parameter name of 1 to 255 letters, digits and underscores",
    |text| {
        let name = text.trim();
        let is_identifier = name.chars().all(|c| c.is_alphanumeric() || c == '_');
        (is_identifier && (1..=255).contains(&name.len())).then(|| name.to_owned())
    }
}

impl ParameterName {
    /// Whether both name the same parameter, for which letter case does not count.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.as_str().eq_ignore_ascii_case(other.as_str())
    }
}

/// A cBot's parameter values, by name. Values are text, so `12.0` never becomes `12`. JSON numbers and booleans are
/// read as text too.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(transparent)]
pub struct Parameters(BTreeMap<ParameterName, String>);

impl Parameters {
    /// Adds a value. A second, different value for the same name is refused, since either could have been meant.
    pub fn add(&mut self, name: &str, value: String) -> Result<(), Invalid> {
        let name: ParameterName = name.parse()?;
        if self.0.get(&name).is_some_and(|earlier| *earlier != value) {
            return Err(Invalid(format!("the parameter {name} is given twice, with different values")));
        }
        if value.contains('\0') {
            return Err(Invalid(format!("the value of {name} has a NUL character")));
        }
        if self.0.len() == MAX_PARAMETERS {
            return Err(Invalid(format!("there are more than {MAX_PARAMETERS} parameters")));
        }
        self.0.insert(name, value);
        Ok(())
    }

    /// Overrides a value. A name that differs from a known one only in letter case means that one.
    pub fn set(&mut self, name: ParameterName, value: String) {
        let name = self.find(&name).map_or(name, |(known, _)| known.clone());
        self.0.insert(name, value);
    }

    /// Finds the parameter of exactly this name, or else one that differs only in letter case. It returns the name as
    /// it is stored, and the value.
    pub fn find(&self, name: &ParameterName) -> Option<(&ParameterName, &str)> {
        let similar = || self.0.iter().find(|(known, _)| known.is_same_as(name));
        self.0.get_key_value(name).or_else(similar).map(|(known, value)| (known, value.as_str()))
    }

    /// Removes the parameter that [`Self::find`] finds, if any.
    pub fn remove(&mut self, name: &ParameterName) {
        if let Some(known) = self.find(name).map(|(known, _)| known.clone()) {
            self.0.remove(&known);
        }
    }

    /// Whether no parameter has a value, so that the cBot keeps all its defaults.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Yields each name with its value, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&ParameterName, &str)> {
        self.0.iter().map(|(name, value)| (name, value.as_str()))
    }
}

impl Extend<(ParameterName, String)> for Parameters {
    fn extend<I: IntoIterator<Item = (ParameterName, String)>>(&mut self, overrides: I) {
        for (name, value) in overrides {
            self.set(name, value);
        }
    }
}

impl IntoIterator for Parameters {
    type Item = (ParameterName, String);
    type IntoIter = std::collections::btree_map::IntoIter<ParameterName, String>;
    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'de> Deserialize<'de> for Parameters {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Parameters {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of parameter names and values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = entries.next_entry::<String, Box<RawValue>>()? {
            let text = match value.get() {
                // An unset parameter takes the cBot's default.
                "null" => continue,
                long if long.len() > MAX_VALUE_BYTES => {
                    return Err(de::Error::custom(format!("the value of {name:?} is far too long")));
                }
                quoted if quoted.starts_with('"') => {
                    serde_json::from_str(quoted).map_err(de::Error::custom)?
                }
                nested if nested.starts_with(['{', '[']) => {
                    return Err(de::Error::custom(format!(
                        "the parameter {name:?} must be text, a number, true or false"
                    )));
                }
                literal => literal.to_owned(),
            };
            self.add(&name, text).map_err(de::Error::custom)?;
        }
        Ok(self)
    }
}
