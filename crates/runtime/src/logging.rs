//! Logging: to the journal with fields when systemd runs the service, and otherwise to stderr.

use std::sync::OnceLock;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

use crate::settings::Reader;

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

/// Libraries never log below `warn`, because their debug output can contain secrets.
fn filter(level: Level) -> Targets {
    Targets::new().with_default(level.min(Level::WARN)).with_target("cfleet", level)
}

/// Starts logging, which a process may do only once, and logs the warnings about its settings.
pub fn start(level: Level, settings: &Reader) {
    let (filter, handle) = reload::Layer::new(filter(level));
    let journal = is_under_journal().then(tracing_journald::layer).and_then(Result::ok);
    let stderr = journal
        .is_none()
        .then(|| tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false));
    let journal = journal.map(|layer| layer.with_field_prefix(Some("CFLEET".into())));
    tracing_subscriber::registry().with(filter).with(journal).with(stderr).init();
    FILTER.set(handle).ok();
    settings.warnings().for_each(|warning| tracing::warn!("{warning}"));
}

/// Changes the level of a log that has been started.
pub fn set_level(level: Level) {
    if let Some(handle) = FILTER.get() {
        handle.reload(filter(level)).ok();
    }
}

/// Whether standard error leads to the journal. `JOURNAL_STREAM` is inherited, so it counts only if it names this
/// process's own standard error.
fn is_under_journal() -> bool {
    let own = rustix::fs::fstat(std::io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    own.is_ok_and(|own| std::env::var("JOURNAL_STREAM") == Ok(own))
}
