//! What the command lines of `cfleet`, `cfleetd` and `cfleet-agent` share.
//!
//! The CLI depends on this crate, so it builds on Windows and macOS too.

#![warn(missing_docs)]

mod login;
mod manual;
mod prompt;

pub use login::SavedLogin;
pub use manual::Manual;
pub use prompt::ask_secret;
