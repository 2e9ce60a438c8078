//! What a service's process needs: signals, reloading and the exit status.

use std::convert::Infallible;
use std::process::ExitCode;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::settings::{Reader, SettingsError};
use crate::systemd;

/// `EX_CONFIG` from sysexits.h, which tells systemd that a restart will not help.
const BAD_CONFIGURATION: u8 = 78;

/// Runs a service until it returns. SIGTERM and SIGINT cancel the token that it is given.
pub fn run(service: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<()>) -> ExitCode {
    run_command(async { service(shutdown_on_signal()?).await })
}

/// Runs a command that a signal simply ends.
pub fn run_command(command: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(command);
        runtime.shutdown_timeout(Duration::from_secs(1));
        outcome
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    systemd::set_status(&format!("{error:#}"));
    if error.is::<SettingsError>() { ExitCode::from(BAD_CONFIGURATION) } else { ExitCode::FAILURE }
}

fn shutdown_on_signal() -> std::io::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signals = signal(kind)?;
        let shutdown = shutdown.clone();
        tokio::spawn(async move {
            signals.recv().await;
            systemd::notify(&[NotifyState::Stopping]);
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}

/// The listener for SIGHUP, which asks a service to reload its settings. It is made before start-up, because the signal
/// would otherwise end the process.
pub struct Reloads {
    hangups: Signal,
    /// The settings that the service was started with.
    original: Reader,
}

impl Reloads {
    /// Starts to catch SIGHUP. A signal that arrives before [`Self::serve`] is handled then.
    pub fn listen(original: Reader) -> std::io::Result<Self> {
        Ok(Self { hangups: signal(SignalKind::hangup())?, original })
    }

    /// Calls `apply` at every SIGHUP, and warns of changes that need a restart.
    ///
    /// `apply` reads the settings anew, and puts the `reloadable` ones into effect. If it fails, the service goes on as
    /// it was.
    pub async fn serve(
        mut self,
        reloadable: &[&str],
        apply: impl Fn() -> anyhow::Result<Reader>,
    ) -> Infallible {
        loop {
            self.hangups.recv().await;
            match apply() {
                Ok(reader) => {
                    tracing::info!("reloaded the settings");
                    let is_applied = |key: &&str| reloadable.iter().any(|applied| key.starts_with(applied));
                    for key in reader.differences(&self.original).filter(|key| !is_applied(key)) {
                        tracing::warn!("the change of `{key}` takes effect at the next restart");
                    }
                }
                Err(error) => tracing::error!("keeping the old settings: {error:#}"),
            }
        }
    }
}

/// Returns this machine's name, as `hostname` prints it.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Raises the limit on open files, since the usual soft limit of 1024 would let a few idle peers lock everyone else
/// out.
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
