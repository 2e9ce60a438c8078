//! Matching what the user typed against names and ids.

use anyhow::{Result, bail};
use cfleet_types::Name;

/// Whether `typed` is enough of the id to be meant as one.
pub fn starts(id: impl ToString, typed: &Name) -> bool {
    typed.as_str().len() >= 4 && id.to_string().starts_with(&typed.as_str().to_lowercase())
}

pub fn only<T>(mut found: Vec<T>, what: &str, called: &Name) -> Result<Option<T>> {
    if found.len() > 1 {
        bail!("{called} fits more than one {what}; give its id");
    }
    Ok(found.pop())
}

pub fn is_called(name: &Name, typed: &Name) -> bool {
    name.as_str().to_lowercase() == typed.as_str().to_lowercase()
}
