//! The test rig, which runs real processes: Postgres, Docker, coordinators and agents. It needs root. The fault drills
//! and the benchmarks are built on it.
//!
//! Each rig has loopback addresses of its own, so rigs run side by side on fixed ports.

#![warn(missing_docs)]
#![allow(clippy::unwrap_used, reason = "a rig that cannot be set up should panic")]

mod api;
pub mod bench;
mod browser;
pub mod copy;
mod disk;
mod docker;
pub mod drill;
mod fake;
mod machine;
mod postgres;
mod process;
mod programs;
mod proxy;
mod rig;
pub mod upgrade;

use std::time::Duration;

use tokio::time::{Instant, sleep};

pub use crate::api::{Api, Reply, items, text};
pub use crate::browser::Browser;
pub use crate::disk::Disk;
pub use crate::docker::{BUSYBOX, Engine, STAND_IN, docker};
pub use crate::fake::{Call, Fake};
pub use crate::machine::Machine;
pub use crate::postgres::Postgres;
pub use crate::process::{Process, shell, variables_of};
pub use crate::programs::{program, tool};
pub use crate::proxy::{Exchange, Proxy, ProxyMode, balance};
pub use crate::rig::{FAST_TIMERS, JOIN_TOKEN, OWNER, PASSWORD, Rig, SECRET_KEY, Settings};

/// Every wait of the rig panics after this long.
const TIMEOUT: Duration = Duration::from_secs(90);

/// Calls `poll` until it gives a value, and returns that. Panics after 90 seconds, with `what` in the message.
pub async fn eventually<T>(what: &str, mut poll: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(value) = poll().await {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(50)).await;
    }
}

/// Waits until the condition is true. Panics after 90 seconds, with `what` in the message.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(())).await;
}
