//! Frees the profiles of a replica that has died, without waiting for its leases to end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::decide::takeover::Absences;
use crate::service::Service;
use crate::store::Result;

const LOOP: &str = "copy peer watcher";
const POLL: Duration = Duration::from_millis(500);
/// A new supervisor announces itself, so this is only a fallback.
const POLL_WHILE_ALONE: Duration = Duration::from_secs(2);

/// Runs until it is dropped.
pub async fn watch(service: Arc<Service>) {
    let (mut absences, mut changes) = (Absences::default(), service.store.signals.copy());
    loop {
        let pause = service.loops.pass(LOOP, look(&service, &mut absences)).await.unwrap_or_else(|error| {
            tracing::warn!("the {LOOP} will try again: {error}");
            POLL
        });
        changes.wait(service.loops.rest(LOOP, pause)).await;
    }
}

async fn look(service: &Service, absences: &mut Absences) -> Result<Duration> {
    let peers = service.store.copy_peers(service.replica_id).await?;
    let link = *service.store.link().borrow();
    // A replica's absence counts only while this one is connected.
    let dead = if link.is_up { absences.dead(&peers, link.breaks, Instant::now()) } else { Vec::new() };
    for peer in dead {
        if let Some(name) = service.store.depose_supervisor(peer).await? {
            tracing::warn!(
                "the connection of {name} to Postgres has ended, so its copy profiles are taken over"
            );
        }
    }
    Ok(if peers.is_empty() { POLL_WHILE_ALONE } else { POLL })
}
