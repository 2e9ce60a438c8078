//! When a replica that hosts copy profiles counts as dead before its lease has ended.
//!
//! Each replica has an advisory lock on its connection to Postgres. When its process dies, that connection ends. A
//! connection can also end while the process lives, so a replica gets some time to connect again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use uuid::Uuid;

/// How long a peer may be disconnected. A living replica tries twice to connect again in this time. One that is
/// slower only loses its profiles, since it has stopped sending orders.
pub const GRACE: Duration = Duration::from_millis(450);
/// How long a peer may be disconnected after an outage of Postgres. Every replica's connection has then ended, and
/// they come back at different times.
const GRACE_AFTER_OUTAGE: Duration = Duration::from_secs(15);

/// Another replica's copy supervisor, as Postgres sees it.
pub struct Peer {
    pub id: Uuid,
    pub is_connected: bool,
    /// Whether Postgres has restarted or failed over since the peer was last seen with its lock.
    pub has_server_changed: bool,
    /// Whether the peer is an earlier process of this replica: it has the same name, and has not been seen since this
    /// one started.
    pub is_predecessor: bool,
}

/// When each peer whose connection has ended will count as dead.
#[derive(Default)]
pub struct Absences {
    deadlines: HashMap<Uuid, Instant>,
    /// How often this replica's own connection had broken by the latest check.
    disconnects: u64,
}

impl Absences {
    /// Checks the peers once, and returns those that are dead. `own_disconnects` counts how often this replica's own
    /// connection has broken so far.
    pub fn dead(&mut self, peers: &[Peer], own_disconnects: u64, now: Instant) -> Vec<Uuid> {
        let was_away = std::mem::replace(&mut self.disconnects, own_disconnects) != own_disconnects;
        let before = std::mem::take(&mut self.deadlines);
        for peer in peers.iter().filter(|peer| !peer.is_connected) {
            let follows_outage = (was_away || peer.has_server_changed) && !peer.is_predecessor;
            // If this replica has lost Postgres too, the peer may have had no chance to connect, so its time
            // starts anew.
            let deadline = if was_away { None } else { before.get(&peer.id).copied() };
            let grace = if follows_outage { GRACE_AFTER_OUTAGE } else { GRACE };
            self.deadlines.insert(peer.id, deadline.unwrap_or(now + grace));
        }
        self.deadlines.iter().filter(|(_, deadline)| **deadline <= now).map(|(id, _)| *id).collect()
    }
}

#[test]
fn a_peer_is_soon_dead_unless_postgres_was_away() {
    // Returns the first of the checks, which are a second apart, at which the peer is dead.
    let dead_at = |has_server_changed, is_predecessor, own_disconnects: fn(u64) -> u64| {
        let mut absences = Absences::default();
        let start = Instant::now();
        let peers = [Peer { id: Uuid::nil(), is_connected: false, has_server_changed, is_predecessor }];
        (0..60).find(|check| {
            !absences.dead(&peers, own_disconnects(*check), start + Duration::from_secs(*check)).is_empty()
        })
    };
    assert_eq!(dead_at(false, false, |_| 0), Some(1));
    assert_eq!(dead_at(true, false, |_| 0), Some(15));
    assert_eq!(dead_at(true, true, |_| 0), Some(1));
    assert_eq!(dead_at(false, false, |check| check.min(1)), Some(16));
    assert_eq!(dead_at(false, false, |check| check), None);
}
