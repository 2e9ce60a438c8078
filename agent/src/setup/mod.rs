//! The commands that a person runs on a node: `join`, `doctor` and `stop`.

mod doctor;
mod join;
mod join_check;
mod loops;
mod stop;
mod trial_run;

use std::path::Path;

use cfleet_runtime::installation::Installation;

pub use self::doctor::doctor;
pub use self::join::Join;
pub use self::stop::stop;
use crate::Settings;

/// Finds the agent's installation. `file` is the settings file that `--config` names, if any.
pub fn installation(file: Option<&Path>) -> anyhow::Result<Installation> {
    Installation::find("cfleet-agent", &Settings::SOURCES, file)
}
