//! `cfleet-agent join` and `cfleet-agent doctor`.

mod doctor;
mod join;

use std::path::Path;

use cfleet_service::installation::Installation;

pub use self::doctor::doctor;
pub use self::join::Join;
use crate::Settings;

pub fn installation(file: Option<&Path>) -> anyhow::Result<Installation> {
    Installation::find("cfleet-agent", &Settings::SOURCES, file)
}
