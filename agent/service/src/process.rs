//! Being a daemon: logging, signals, readiness and the exit status.

use std::process::ExitCode;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::settings::{Reader, SettingsError};

/// `EX_CONFIG` from sysexits.h: restarting will not help.
const BAD_CONFIGURATION: u8 = 78;

/// Runs a service until it returns. SIGTERM and SIGINT cancel the token that it is given.
pub fn run(service: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<()>) -> ExitCode {
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(async { service(shutdown_on_signal()?).await });
        runtime.shutdown_timeout(Duration::from_secs(1));
        outcome
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    if error.is::<SettingsError>() { ExitCode::from(BAD_CONFIGURATION) } else { ExitCode::FAILURE }
}

fn shutdown_on_signal() -> std::io::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move {
            signals.recv().await;
            notify(NotifyState::Stopping);
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}

/// Logs to stderr. Libraries never log below `warn`, because their debug output can hold secrets.
pub fn start_logging(level: Level, settings: &Reader) {
    let filter = Targets::new().with_default(level.min(Level::WARN)).with_target("cfleet", level);
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(format).with(filter).init();
    settings.warnings().for_each(|warning| tracing::warn!("{warning}"));
}

/// Tells systemd, if it is listening, that the service is serving.
pub fn announce_ready() {
    notify(NotifyState::Ready);
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
