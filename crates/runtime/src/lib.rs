//! What `cfleetd` and `cfleet-agent` share: settings, HTTP, TLS and the process itself.

#![warn(missing_docs)]

pub mod allocator;
pub mod certificates;
pub mod checkup;
pub mod cipher;
pub mod disk;
pub mod http;
pub mod installation;
pub mod instance_metadata;
pub mod logging;
pub mod loops;
pub mod metrics;
pub mod process;
pub mod server;
pub mod settings;
pub mod systemd;
pub mod tls;
pub mod tunnel;

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

/// The release of cfleet that this program belongs to.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Locks a mutex and ignores poisoning. It is for data that stays consistent even if a thread panics with the lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Stores a value in a watch channel, and wakes its receivers only if that differs from the one before.
pub fn send_if_changed<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|stored| std::mem::replace(stored, value) != *stored);
}

/// Runs blocking work off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The work was cancelled, because the runtime is shutting down and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Runs work on a value of `size` bytes on this thread. If the value is large, the thread's other tasks first move to
/// another thread, so that they are not delayed.
pub fn work_on_bytes<T>(size: usize, work: impl FnOnce() -> T) -> T {
    if size > cfleet_types::MIB { tokio::task::block_in_place(work) } else { work() }
}
