//! The node protocol, version 1, and cfleet's additions to it. See `docs/node-protocol.md`.
//!
//! Every addition is an optional field or a new route, and unknown fields are ignored, so either
//! side may be one that knows only the base protocol.

mod checkup;
mod container;
mod exit;
mod heartbeat;
mod pulse;
pub mod token;

pub use checkup::*;
pub use container::*;
pub use exit::*;
pub use heartbeat::*;
pub use pulse::*;

pub const VERSION: i32 = 1;
pub const VERSION_HEADER: &str = "x-node-protocol-version";

/// How far the two sides' clocks may differ.
pub const LEEWAY: std::time::Duration = std::time::Duration::from_secs(30);

/// The byte offset at which a log reply starts.
pub const LOG_OFFSET_HEADER: &str = "x-log-offset";

/// The digest of a home folder's files, and how many of them were left out of its archive.
pub const HOME_DIGEST_HEADER: &str = "x-home-digest";
pub const HOME_LEFT_OUT_HEADER: &str = "x-home-left-out";
/// The container labels that name an attempt's instance.
pub const INSTANCE_LABEL: &str = "cfleet.instance";
pub const NAME_LABEL: &str = "cfleet.name";
/// The largest start request: its files in base64, and room for the rest.
pub const MAX_START_BYTES: usize = 96 * cfleet_types::MIB;

/// The line that stands where the start of a log was cut off.
pub fn dropped_log_notice(bytes: u64) -> String {
    format!("[cfleet: {bytes} bytes of earlier output were not kept]\n")
}

/// .NET writes an absent collection as `null`.
fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de> + Default,
{
    <Option<T> as serde::Deserialize>::deserialize(deserializer).map(Option::unwrap_or_default)
}
