//! A time limit that can be turned off.

use std::fmt;
use std::str::FromStr;

use cfleet_types::{HumanDuration, Invalid, json_as_text};

const FORMAT: &str = "a duration such as 10s or 2m, or `never`";

/// A duration, or `None` if the time never runs out.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Timeout(pub Option<HumanDuration>);

impl FromStr for Timeout {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if ["never", "off"].iter().any(|word| word.eq_ignore_ascii_case(text.trim())) {
            return Ok(Self(None));
        }
        text.parse().map(|duration| Self(Some(duration))).map_err(|_| Invalid::value(text, FORMAT))
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(duration) => duration.fmt(f),
            None => f.write_str("never"),
        }
    }
}

json_as_text!(Timeout, |schema| schema.description(Some(FORMAT)));
