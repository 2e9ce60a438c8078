//! Matching what the user typed against names and ids.

use anyhow::{Result, bail};
use cfleet_types::Name;

/// Returns whether `typed` is the start of the id, and is long enough to be meant as one.
pub fn is_id_prefix(id: impl ToString, typed: &Name) -> bool {
    typed.as_str().len() >= 4 && id.to_string().starts_with(&typed.as_str().to_lowercase())
}

/// Returns the one match, if any, and fails if there are several. `what` names the kind of thing.
pub fn at_most_one<T>(mut found: Vec<T>, what: &str, typed: &Name) -> Result<Option<T>> {
    if found.len() > 1 {
        bail!("{typed} fits more than one {what}; give its id");
    }
    Ok(found.pop())
}

/// Compares two names without regard to case.
pub fn is_same_name(name: &Name, typed: &Name) -> bool {
    name.as_str().to_lowercase() == typed.as_str().to_lowercase()
}
