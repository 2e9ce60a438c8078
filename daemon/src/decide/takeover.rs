//! When a replica that hosts copy profiles counts as dead before its lease has ended.
//!
//! Each replica holds an advisory lock on its connection to Postgres. When its process dies, that connection ends.
//! A connection can also end while the process lives, so a replica gets some time to connect again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use uuid::Uuid;

/// A living replica connects again in a quarter of this.
const GRACE: Duration = Duration::from_secs(1);
/// After Postgres was away, every replica's connection has ended, and they come back at different times.
const GRACE_AFTER_OUTAGE: Duration = Duration::from_secs(15);

/// Another replica's copy supervisor, as Postgres sees it.
pub struct Peer {
    pub id: Uuid,
    pub is_connected: bool,
    /// Whether Postgres has restarted or failed over since the peer was last seen with its lock.
    pub has_server_changed: bool,
    /// It has this replica's name, and has not been seen since this replica started.
    pub is_predecessor: bool,
}

/// When each peer whose connection has ended will count as dead.
#[derive(Default)]
pub struct Absences {
    deadlines: HashMap<Uuid, Instant>,
    /// How often this replica's own connection had broken at the latest look.
    breaks: u64,
}

impl Absences {
    /// Takes one look at the peers, and returns those that are dead.
    pub fn dead(&mut self, peers: &[Peer], own_breaks: u64, now: Instant) -> Vec<Uuid> {
        let was_away = std::mem::replace(&mut self.breaks, own_breaks) != own_breaks;
        let before = std::mem::take(&mut self.deadlines);
        for peer in peers.iter().filter(|peer| !peer.is_connected) {
            let follows_outage = (was_away || peer.has_server_changed) && !peer.is_predecessor;
            let deadline = before.get(&peer.id).copied().filter(|_| !was_away);
            let grace = if follows_outage { GRACE_AFTER_OUTAGE } else { GRACE };
            self.deadlines.insert(peer.id, deadline.unwrap_or(now + grace));
        }
        self.deadlines.iter().filter(|(_, deadline)| **deadline <= now).map(|(id, _)| *id).collect()
    }
}

#[test]
fn a_peer_is_dead_after_a_second_unless_postgres_was_away() {
    // Returns the first of the looks, which are a second apart, at which the peer is dead.
    let dead_at = |has_server_changed, is_predecessor, own_breaks: fn(u64) -> u64| {
        let (mut absences, start) = (Absences::default(), Instant::now());
        let peers = [Peer { id: Uuid::nil(), is_connected: false, has_server_changed, is_predecessor }];
        (0..60).find(|look| {
            !absences.dead(&peers, own_breaks(*look), start + Duration::from_secs(*look)).is_empty()
        })
    };
    assert_eq!(dead_at(false, false, |_| 0), Some(1));
    assert_eq!(dead_at(true, false, |_| 0), Some(15));
    assert_eq!(dead_at(true, true, |_| 0), Some(1));
    assert_eq!(dead_at(false, false, |look| look.min(1)), Some(16));
    assert_eq!(dead_at(false, false, |look| look), None);
}
