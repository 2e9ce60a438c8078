//! What every HTTP client in cfleet shares: which certificates it trusts, and how it words a failure.
//!
//! The CLI depends on this crate, so it uses nothing that is particular to Unix.

#![warn(missing_docs)]

mod failures;
mod replies;
mod trust;

use std::time::Duration;

pub use failures::{explain_failure, root_cause};
pub use replies::{detail_lines_of, detail_of, error_body_of, is_problem};
pub use trust::{CRYPTO, Trust, load_authorities, pin_protocol};

/// How long cfleet's servers let a peer take over a handshake or a request's headers, or stay idle between requests.
/// A client closes its idle connections well before that.
pub const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
