//! Readers for `#[serde(deserialize_with)]` that pass over keywords which a later release has added.

use std::str::FromStr;

use serde::{Deserialize, Deserializer};

/// Leaves out the keywords that this release does not know.
pub fn list<'de, D, T, C>(deserializer: D) -> Result<C, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr,
    C: FromIterator<T> + IntoIterator<Item = T>,
{
    Ok(Vec::<String>::deserialize(deserializer)?.iter().filter_map(|word| word.parse().ok()).collect())
}

/// Reads a keyword that this release does not know as `None`.
pub fn optional<'de, D: Deserializer<'de>, T: FromStr>(deserializer: D) -> Result<Option<T>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|word| word.parse().ok()))
}
