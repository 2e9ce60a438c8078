//! Frees the profiles of a replica that has died, without waiting for its leases to end.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use cfleet_runtime::loops::{Loop, LoopSpec};

use crate::context::Context;
use crate::decide::takeover::{Absences, GRACE};
use crate::store::{self, Result, Signal};

/// Two of these pauses, even when jitter shortens them, cover the time for which a peer must have been absent.
const POLL: Duration = Duration::from_millis(GRACE.as_millis() as u64 * 56 / 100);
/// A new supervisor announces itself, so this is only a fallback.
const POLL_WHILE_ALONE: Duration = Duration::from_secs(2);

/// The loop that looks for supervisors whose connection to Postgres has ended.
struct PeerWatcher<'a> {
    context: &'a Context,
    absences: Absences,
    changes: Signal,
}

/// Watches the other supervisors until it is dropped.
pub async fn watch(context: &Context) -> Infallible {
    let watcher =
        PeerWatcher { context, absences: Absences::default(), changes: context.store.signals.copy() };
    context.loops.drive(LoopSpec::named("copy peer watcher"), watcher).await
}

impl Loop for PeerWatcher<'_> {
    type Error = store::Error;

    async fn pass(&mut self) -> Result<Duration> {
        let store = &self.context.store;
        let peers = store.copy_peers(self.context.replica_id).await?;
        let connection = *store.connection_state().borrow();
        // Another replica's absence counts only while this one is connected.
        let dead = if connection.is_up {
            self.absences.dead(&peers, connection.breaks, Instant::now())
        } else {
            Vec::new()
        };
        for peer in dead {
            if let Some(name) = store.depose_supervisor(peer).await? {
                tracing::warn!(
                    "the connection of {name} to Postgres has ended, so its copy profiles are taken over"
                );
            }
        }
        Ok(if peers.is_empty() { POLL_WHILE_ALONE } else { POLL })
    }

    async fn woken(&mut self) {
        self.changes.changed().await;
    }
}
