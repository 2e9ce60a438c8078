//! The JSON of cfleetd's public API, shared by the server and the command line.
//!
//! Requests refuse unknown fields, so that a typo cannot silently change what trades. Replies may
//! gain fields in any release. [`ApiVersion`] says who gets new values in closed sets.

mod copy;
mod destinations;
mod events;
mod instances;
mod library;
mod nodes;
mod notifications;
mod status;
mod storage;
mod sweeps;
mod users;
mod version;

use cfleet_types::Name;
use chrono::{DateTime, Utc};
pub use copy::*;
pub use destinations::*;
pub use events::*;
pub use instances::*;
pub use library::*;
pub use nodes::*;
pub use notifications::*;
use serde::{Deserialize, Serialize};
pub use status::*;
pub use storage::*;
pub use sweeps::*;
pub use users::*;
use utoipa::{IntoParams, ToSchema};
pub use version::*;

pub const IDEMPOTENCY_KEY_HEADER: &str = "idempotency-key";

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` to get the next page.
    pub next: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// From 1 to 1000; the default is 200.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

impl PageQuery {
    pub const MAX_LIMIT: u32 = 1000;
    pub const LARGEST: Self = Self { limit: Some(Self::MAX_LIMIT), cursor: None };
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub product_version: String,
    pub protocol_version: i32,
}

/// Whether the scheduler is placing work.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub held_since: Option<DateTime<Utc>>,
}

/// An account may be named by its number, with or without quotes.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a text or a whole number")]
enum TextOrNumber {
    Text(String),
    Number(i64),
}

impl TextOrNumber {
    fn name<E: serde::de::Error>(self) -> Result<Name, E> {
        match self {
            Self::Text(text) => text.parse(),
            Self::Number(number) => number.to_string().parse(),
        }
        .map_err(E::custom)
    }
}

pub fn text_or_number<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Name, D::Error> {
    TextOrNumber::deserialize(deserializer)?.name()
}

fn optional_text_or_number<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Name>, D::Error> {
    Option::deserialize(deserializer)?.map(TextOrNumber::name).transpose()
}
