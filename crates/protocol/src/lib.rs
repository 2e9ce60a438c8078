//! The node protocol, version 1, and cfleet's additions to it. See `docs/node-protocol.md`.
//!
//! The base protocol is that of cMind, an earlier system written in .NET. Every addition is an optional field or a new
//! route, and unknown fields are ignored, so either side may be one that knows only the base protocol. Such a peer is
//! called a legacy agent or a legacy coordinator.
//!
//! An *attempt* is one try at running an instance, in one container on one node.

#![warn(missing_docs)]

mod activity;
mod checkup;
mod container;
mod exit;
mod heartbeat;

pub mod token;
pub mod tunnel;

pub use activity::*;
pub use checkup::*;
pub use container::*;
pub use exit::*;
pub use heartbeat::*;

/// The version of the base protocol. cfleet's additions do not change it.
pub const VERSION: i32 = 1;
/// The header that carries [`VERSION`] on every request to an agent.
pub const VERSION_HEADER: &str = "x-node-protocol-version";

/// How far the two sides' clocks may differ.
pub const LEEWAY: std::time::Duration = std::time::Duration::from_secs(30);

/// The header that gives the byte offset at which a log reply starts.
pub const LOG_OFFSET_HEADER: &str = "x-log-offset";

/// The header that gives the digest of a home folder's files.
pub const HOME_DIGEST_HEADER: &str = "x-home-digest";
/// The header that says how many files did not fit into a home folder's archive.
pub const HOME_LEFT_OUT_HEADER: &str = "x-home-left-out";
/// The container label whose value is the id of the attempt's instance.
pub const INSTANCE_LABEL: &str = "cfleet.instance";
/// The container label whose value is the name of the attempt's instance.
pub const NAME_LABEL: &str = "cfleet.name";
/// The size of the largest start request, which allows for its files in base64 and has room for the rest.
pub const MAX_START_BYTES: usize = 96 * cfleet_types::MIB;

/// Returns the line that stands where the start of a log was cut off.
pub fn dropped_log_notice(bytes: u64) -> String {
    format!("[cfleet: {bytes} bytes of earlier output were not kept]\n")
}

/// Reads `null` as an empty collection, because that is how .NET writes an absent one.
fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de> + Default,
{
    <Option<T> as serde::Deserialize>::deserialize(deserializer).map(Option::unwrap_or_default)
}
