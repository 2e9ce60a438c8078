//! The JSON of cfleetd's public API, shared by the server and the command line.
//!
//! Requests refuse unknown fields, so that a typo cannot silently change what trades. Replies may gain fields in any
//! release. [`ApiVersion`] says who gets new values in closed sets.
//!
//! The doc comments of the types and their fields become the OpenAPI document and the schemas of the MCP tools. So
//! they are written for users, and spell the names of fields as JSON does.

#![warn(missing_docs)]

mod batches;
mod changes;
mod comparison;
mod copy;
mod desk;
mod destinations;
mod drift;
mod events;
mod flattenings;
mod instance_queries;
mod instances;
mod library;
mod nodes;
mod notifications;
mod pools;
mod profit;
mod rollouts;
mod second_factors;
mod shares;
mod status;
mod storage;
mod sweeps;
mod trading_accounts;
mod users;
mod version;

pub use batches::*;
use cfleet_types::Name;
pub use changes::*;
use chrono::{DateTime, Utc};
pub use comparison::*;
pub use copy::*;
pub use desk::*;
pub use destinations::*;
pub use drift::*;
pub use events::*;
pub use flattenings::*;
pub use instance_queries::*;
pub use instances::*;
pub use library::*;
pub use nodes::*;
pub use notifications::*;
pub use pools::*;
pub use profit::*;
pub use rollouts::*;
pub use second_factors::*;
use serde::{Deserialize, Serialize};
pub use shares::*;
pub use status::*;
pub use storage::*;
pub use sweeps::*;
pub use trading_accounts::*;
pub use users::*;
use utoipa::{IntoParams, ToSchema};
pub use version::*;

/// The header that makes a request safe to repeat. A second request with the same key creates nothing new.
pub const IDEMPOTENCY_KEY_HEADER: &str = "idempotency-key";

/// One part of a list that may be long.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    /// The entries of this page.
    pub items: Vec<T>,
    /// The value to pass as `cursor` to get the next page. It is absent on the last page.
    pub next: Option<String>,
}

/// Which part of a list to return.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The most entries to return, from 1 to 1000. The default is 200.
    pub limit: Option<u32>,
    /// The `next` of the page before. Without it, the list starts at its beginning.
    pub cursor: Option<String>,
}

impl PageQuery {
    /// The highest `limit` that the server accepts.
    pub const MAX_LIMIT: u32 = 1000;
    /// The query for a first page that is as long as the server allows.
    pub const LARGEST: Self = Self { limit: Some(Self::MAX_LIMIT), cursor: None };
}

/// The versions of the replica that answered.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    /// The release of cfleet, such as `0.2.0`.
    pub product_version: String,
    /// The version of the protocol that it speaks with nodes.
    pub protocol_version: i32,
}

/// Whether the cluster is on hold. A hold pauses the placement of work, and all copy trading with its guards.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// When the hold began. It is absent while the cluster is not held.
    pub held_since: Option<DateTime<Utc>>,
    /// Whether the owner requires every user to have a second factor.
    #[serde(default)]
    pub requires_second_factor: bool,
}

/// A value that JSON may give with or without quotes, such as the number of an account.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a text or a whole number")]
enum TextOrNumber {
    Text(String),
    Number(i64),
}

impl TextOrNumber {
    fn name<E: serde::de::Error>(self) -> Result<Name, E> {
        let text = match self {
            Self::Text(text) => text,
            Self::Number(number) => number.to_string(),
        };
        text.parse().map_err(E::custom)
    }
}

/// Reads a [`Name`] from a string or a whole number, for `#[serde(deserialize_with)]`.
pub fn text_or_number<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Name, D::Error> {
    TextOrNumber::deserialize(deserializer)?.name()
}

fn optional_text_or_number<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Name>, D::Error> {
    Option::deserialize(deserializer)?.map(TextOrNumber::name).transpose()
}
