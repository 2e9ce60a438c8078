//! Which request goes next, and when, under the broker's limits for one connection.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

/// The broker allows 50 requests in any second, and 5 for history. The margin allows for requests bunching up on the
/// way.
const REQUESTS: usize = 45;
/// Reads never use all of those, so that a guard's close does not wait for the next window because of them.
const READS: usize = 40;
const HISTORY_REQUESTS: usize = 4;
const WINDOW: Duration = Duration::from_millis(1050);

/// Decides which of the waiting requests goes first.
///
/// Closes go before all else. Among the rest, each step down counts as arriving a second later, so that a stream of
/// trailing stops starves nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Close,
    /// Changes of levels and of pending orders, and logins.
    Protect,
    Open,
    Read,
    History,
}

/// Requests are queued by priority and payload type, since the broker may block one type and go on serving the others.
type QueueKey = (Priority, u32);

/// The requests that wait to be sent on one connection.
pub struct RateLimiter<T> {
    /// The waiting requests, each with the time when it arrived.
    queues: BTreeMap<QueueKey, VecDeque<(Instant, T)>>,
    blocked_until: BTreeMap<u32, Instant>,
    /// When the latest requests were sent, for as many as one window allows.
    sent: VecDeque<Instant>,
    reads_sent: VecDeque<Instant>,
    history_sent: VecDeque<Instant>,
}

/// The first request of one queue.
struct Head {
    key: QueueKey,
    arrived: Instant,
    /// When the limits let it go.
    due: Instant,
}

impl Head {
    /// Of the requests that may go, the one with the lowest rank goes first.
    fn rank(&self) -> (bool, Instant) {
        let (priority, _) = self.key;
        (priority != Priority::Close, self.arrived + Duration::from_secs(priority as u64))
    }
}

impl<T> RateLimiter<T> {
    pub fn new() -> Self {
        Self {
            queues: BTreeMap::new(),
            blocked_until: BTreeMap::new(),
            sent: VecDeque::new(),
            reads_sent: VecDeque::new(),
            history_sent: VecDeque::new(),
        }
    }

    pub fn push(&mut self, key: QueueKey, request: T, now: Instant) {
        self.queues.entry(key).or_default().push_back((now, request));
    }

    /// Sends nothing of this payload type until then.
    pub fn block(&mut self, payload_type: u32, until: Instant) {
        self.blocked_until.insert(payload_type, until);
    }

    /// Returns how many requests are waiting, other than those for history.
    pub fn queue_length(&self) -> usize {
        let ordinary = self.queues.iter().filter(|((priority, _), _)| *priority != Priority::History);
        ordinary.map(|(_, queue)| queue.len()).sum()
    }

    /// Returns when [`Self::pop`] will next give something, or `None` while nothing waits.
    pub fn due(&self) -> Option<Instant> {
        self.heads().map(|head| head.due).min()
    }

    /// Takes the request that is to be sent now, and counts it against the limits.
    pub fn pop(&mut self, now: Instant) -> Option<T> {
        let key = self.heads().filter(|head| head.due <= now).min_by_key(Head::rank)?.key;
        let count = |sent: &mut VecDeque<Instant>, limit| {
            sent.push_back(now);
            sent.drain(..sent.len().saturating_sub(limit));
        };
        count(&mut self.sent, REQUESTS);
        if key.0 >= Priority::Read {
            count(&mut self.reads_sent, READS);
        }
        if key.0 == Priority::History {
            count(&mut self.history_sent, HISTORY_REQUESTS);
        }
        self.queues.get_mut(&key)?.pop_front().map(|(_, request)| request)
    }

    /// Takes out the requests that are no longer to be sent.
    pub fn withdraw(&mut self, is_void: impl Fn(&T) -> bool) -> Vec<T> {
        let mut void = Vec::new();
        let is_void = |(_, request): &(Instant, T)| is_void(request);
        for queue in self.queues.values_mut().filter(|queue| queue.iter().any(is_void)) {
            let (gone, kept): (VecDeque<_>, _) = queue.drain(..).partition(is_void);
            *queue = kept;
            void.extend(gone.into_iter().map(|(_, request)| request));
        }
        void
    }

    /// Returns the first request of each queue.
    fn heads(&self) -> impl Iterator<Item = Head> {
        let free_at = |sent: &VecDeque<Instant>, limit| {
            sent.len().checked_sub(limit).map(|oldest| sent[oldest] + WINDOW)
        };
        self.queues.iter().filter_map(move |(key, queue)| {
            let arrived = queue.front()?.0;
            let (priority, payload_type) = *key;
            let obstacles = [
                free_at(&self.sent, REQUESTS),
                free_at(&self.reads_sent, READS).filter(|_| priority >= Priority::Read),
                free_at(&self.history_sent, HISTORY_REQUESTS).filter(|_| priority == Priority::History),
                self.blocked_until.get(&payload_type).copied(),
            ];
            Some(Head {
                key: *key,
                arrived,
                due: obstacles.into_iter().flatten().fold(arrived, Instant::max),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(limiter: &mut RateLimiter<Priority>, now: &mut Instant) -> Option<(Priority, Instant)> {
        *now = limiter.due()?.max(*now);
        Some((limiter.pop(*now)?, *now))
    }

    #[test]
    fn closes_go_ahead_of_opens_and_no_second_is_overfull() {
        let mut limiter = RateLimiter::new();
        let mut now = Instant::now();
        for priority in [Priority::History, Priority::Open, Priority::Close] {
            (0..60).for_each(|_| limiter.push((priority, 0), priority, now));
        }
        let sent: Vec<_> = std::iter::from_fn(|| next(&mut limiter, &mut now)).collect();
        assert!(sent[..60].iter().all(|(priority, _)| *priority == Priority::Close) && sent.len() == 180);
        let keeps_to = |sent: &[(Priority, Instant)], limit: usize| {
            sent.windows(limit + 1).all(|run| run[limit].1 - run[0].1 > Duration::from_secs(1))
        };
        assert!(keeps_to(&sent, 50) && keeps_to(&sent[120..], 5));
    }

    #[test]
    fn a_flood_of_reads_leaves_room_for_a_few_closes() {
        let mut limiter = RateLimiter::new();
        let now = Instant::now();
        (0..200).for_each(|_| limiter.push((Priority::Read, 0), Priority::Read, now));
        while limiter.pop(now).is_some() {}
        for _ in 0..5 {
            limiter.push((Priority::Close, 1), Priority::Close, now);
            assert_eq!(limiter.pop(now), Some(Priority::Close));
        }
    }

    #[test]
    fn an_even_stream_of_stops_does_not_starve_a_read() {
        let mut limiter = RateLimiter::new();
        let began = Instant::now();
        let mut sent = (0..400).flat_map(|step| {
            let now = began + Duration::from_millis(24) * step;
            limiter.push((Priority::Protect, 0), Priority::Protect, now);
            if step == 100 {
                limiter.push((Priority::Read, 1), Priority::Read, now);
            }
            Vec::from_iter(std::iter::from_fn(|| limiter.pop(now)))
        });
        assert!(sent.any(|priority| priority == Priority::Read));
    }

    #[test]
    fn neither_a_blocked_type_nor_endless_stops_delay_the_rest() {
        let mut limiter = RateLimiter::new();
        let mut now = Instant::now();
        limiter.block(1, now + Duration::from_secs(600));
        limiter.push((Priority::Close, 1), Priority::Close, now);
        limiter.push((Priority::Read, 2), Priority::Read, now);
        let mut sent = (0..200).map(|_| {
            limiter.push((Priority::Protect, 3), Priority::Protect, now);
            next(&mut limiter, &mut now).unwrap().0
        });
        assert_eq!(sent.find(|priority| *priority != Priority::Protect), Some(Priority::Read));
    }
}
