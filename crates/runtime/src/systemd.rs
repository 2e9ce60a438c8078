//! What a service reports to systemd. Without systemd, all of it does nothing.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::sleep;

use crate::loops::Loops;

const EXTENSION: Duration = Duration::from_secs(30);
const STATUS_INTERVAL: Duration = Duration::from_secs(2);

/// Sets the line that `systemctl status` shows.
pub fn set_status(status: &str) {
    notify(&[NotifyState::Status(&cfleet_types::one_line(status))]);
}

/// Keeps the start timeout from ending `work`, which must have limits of its own.
pub async fn extending_start<T>(work: impl Future<Output = T>) -> T {
    let extensions = async {
        loop {
            notify(&[NotifyState::ExtendTimeoutUsec(EXTENSION.as_micros() as u32)]);
            sleep(EXTENSION / 6).await;
        }
    };
    tokio::select! {
        biased;
        never = extensions => never,
        outcome = work => outcome,
    }
}

/// Says that the service is ready. From then on it reports `status`, and feeds the watchdog for as long
/// as no loop is stuck.
pub async fn report_health(loops: &Loops, status: impl Fn() -> String) -> std::convert::Infallible {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return std::future::pending().await;
    }
    let pause = sd_notify::watchdog_enabled().map_or(STATUS_INTERVAL, |limit| STATUS_INTERVAL.min(limit / 3));
    notify(&[NotifyState::Ready, NotifyState::Status(&status())]);
    loop {
        sleep(pause).await;
        match loops.stuck().first() {
            None => notify(&[NotifyState::Watchdog, NotifyState::Status(&status())]),
            Some(name) => set_status(&format!("The {name} is stuck")),
        }
    }
}

pub(crate) fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
