//! The timers that decide when a silent node is given up, and the times that are derived from them.

use std::time::Duration;

use cfleet_protocol::Lease;
use cfleet_runtime::settings::{Reader, Result};
use cfleet_types::HumanDuration;

/// The timers among the `discovery.*` settings.
#[derive(Debug, Clone, Copy)]
pub struct Timers {
    pub heartbeat_interval: Duration,
    /// The silence after which a node is unreachable.
    pub heartbeat_ttl: Duration,
    /// The further silence after which the node's work is reclaimed.
    pub reclaim_grace: Duration,
    /// The longest time between two checks for silent nodes.
    pub monitor_interval: Duration,
}

impl Timers {
    const SHORTEST_TTL: Duration = Duration::from_secs(1);
    /// A third of the grace period lies between the container init's SIGKILL and the end of the run's lease.
    const SHORTEST_GRACE: Duration = Duration::from_secs(1);

    pub(super) fn read(settings: &mut Reader) -> Result<Result<Self>> {
        let timers = Self {
            heartbeat_interval: settings.duration("discovery.heartbeat_interval", "30s")?,
            heartbeat_ttl: settings.duration("discovery.heartbeat_ttl", "90s")?,
            reclaim_grace: settings.duration("discovery.instance_reclaim_grace", "60s")?,
            monitor_interval: settings.duration("discovery.monitor_interval", "30s")?,
        };
        let shortest_ttl = Self::SHORTEST_TTL.max(timers.heartbeat_interval * 3);
        Ok(if timers.heartbeat_ttl < shortest_ttl {
            let problem = format!(
                "must be {} or longer, and 3 times `discovery.heartbeat_interval`, or one late heartbeat would stop \
                 healthy bots",
                HumanDuration(shortest_ttl)
            );
            Err(settings.error("discovery.heartbeat_ttl", problem))
        } else if timers.reclaim_grace < Self::SHORTEST_GRACE {
            let problem = format!(
                "must be {} or longer, so that a cut-off run is dead before it moves",
                HumanDuration(Self::SHORTEST_GRACE)
            );
            Err(settings.error("discovery.instance_reclaim_grace", problem))
        } else {
            Ok(timers)
        })
    }

    /// Returns how long a node may be silent before its work is given up. A lease lasts as long.
    pub fn reclaim_after(self) -> Duration {
        self.heartbeat_ttl + self.reclaim_grace
    }

    /// Returns when the container init stops, and then kills, a failover run whose lease is not renewed. Both come
    /// before [`Self::reclaim_after`], so the run is dead before it starts elsewhere.
    pub fn lease(self) -> Lease {
        let millis = |duration: Duration| duration.as_millis().try_into().unwrap_or(u64::MAX);
        Lease {
            term_after_ms: millis(self.heartbeat_ttl + self.reclaim_grace / 4),
            kill_after_ms: millis(self.heartbeat_ttl + self.reclaim_grace * 2 / 3),
        }
    }

    /// Returns the longest time for which no replica may be listening for heartbeats. A longer gap gives every node a
    /// fresh start. A shorter one, plus a heartbeat interval, is still within the TTL.
    pub fn max_listener_gap(self) -> Duration {
        self.heartbeat_ttl / 3
    }

    /// Returns how often a run's log and home folder are saved. With the delays of a claim, a save comes within a
    /// minute.
    pub fn save_interval(self) -> Duration {
        self.heartbeat_ttl.min(Duration::from_secs(30))
    }

    /// Returns how often the monitor runs, which is at least twice within [`Self::max_listener_gap`].
    pub fn check_interval(self) -> Duration {
        self.monitor_interval.min(self.max_listener_gap() / 2)
    }
}
