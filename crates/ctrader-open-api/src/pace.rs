//! Which request goes next, and when, under the broker's limits for one connection.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

/// The limits are 50 and 5 in any second. The rest allows for requests bunching up on the way.
const REQUESTS: usize = 45;
const HISTORY_REQUESTS: usize = 4;
const WINDOW: Duration = Duration::from_millis(1050);

/// Closes go before all else. Among the rest, each step down counts as arriving a second later, so
/// that a stream of trailing stops starves nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Close,
    /// Stops and logins.
    Protect,
    Open,
    Read,
    History,
}

/// The broker may block one payload type and go on serving the others.
type Lane = (Urgency, u32);

pub struct Pace<T> {
    /// Each request with when it arrived.
    lanes: BTreeMap<Lane, VecDeque<(Instant, T)>>,
    blocked_until: BTreeMap<u32, Instant>,
    sent: VecDeque<Instant>,
    history_sent: VecDeque<Instant>,
}

impl<T> Pace<T> {
    pub fn new() -> Self {
        let (lanes, blocked_until, sent, history_sent) = Default::default();
        Self { lanes, blocked_until, sent, history_sent }
    }

    pub fn push(&mut self, lane: Lane, request: T, now: Instant) {
        self.lanes.entry(lane).or_default().push_back((now, request));
    }

    pub fn block(&mut self, payload_type: u32, until: Instant) {
        self.blocked_until.insert(payload_type, until);
    }

    /// When [`Self::pop`] will next give something. `None` while nothing waits.
    pub fn due(&self) -> Option<Instant> {
        self.heads().map(|(.., due)| due).min()
    }

    pub fn pop(&mut self, now: Instant) -> Option<T> {
        let (lane, ..) =
            self.heads().filter(|(.., due)| *due <= now).min_by_key(|((urgency, _), arrived, _)| {
                (*urgency != Urgency::Close, *arrived + Duration::from_secs(*urgency as u64))
            })?;
        let count = |sent: &mut VecDeque<Instant>, limit| {
            sent.push_back(now);
            sent.drain(..sent.len().saturating_sub(limit));
        };
        count(&mut self.sent, REQUESTS);
        if lane.0 == Urgency::History {
            count(&mut self.history_sent, HISTORY_REQUESTS);
        }
        self.lanes.get_mut(&lane)?.pop_front().map(|(_, request)| request)
    }

    /// Takes out the requests that are no longer to be sent.
    pub fn withdraw(&mut self, is_void: impl Fn(&T) -> bool) -> Vec<T> {
        let mut void = Vec::new();
        let is_void = |(_, request): &(Instant, T)| is_void(request);
        for queue in self.lanes.values_mut().filter(|queue| queue.iter().any(is_void)) {
            let (gone, kept): (VecDeque<_>, _) = queue.drain(..).partition(is_void);
            *queue = kept;
            void.extend(gone.into_iter().map(|(_, request)| request));
        }
        void
    }

    /// When the first request of each lane arrived, and when it may go.
    fn heads(&self) -> impl Iterator<Item = (Lane, Instant, Instant)> {
        let free_at = |sent: &VecDeque<Instant>, limit| {
            sent.front().filter(|_| sent.len() == limit).map(|oldest| *oldest + WINDOW)
        };
        self.lanes.iter().filter_map(move |(lane, queue)| {
            let arrived = queue.front()?.0;
            let history =
                free_at(&self.history_sent, HISTORY_REQUESTS).filter(|_| lane.0 == Urgency::History);
            let obstacles =
                [free_at(&self.sent, REQUESTS), history, self.blocked_until.get(&lane.1).copied()];
            Some((*lane, arrived, obstacles.into_iter().flatten().fold(arrived, Instant::max)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(pace: &mut Pace<Urgency>, now: &mut Instant) -> Option<(Urgency, Instant)> {
        *now = pace.due()?.max(*now);
        Some((pace.pop(*now)?, *now))
    }

    #[test]
    fn closes_go_ahead_of_opens_and_no_second_is_overfull() {
        let (mut pace, mut now) = (Pace::new(), Instant::now());
        for urgency in [Urgency::History, Urgency::Open, Urgency::Close] {
            (0..60).for_each(|_| pace.push((urgency, 0), urgency, now));
        }
        let sent: Vec<_> = std::iter::from_fn(|| next(&mut pace, &mut now)).collect();
        assert!(sent[..60].iter().all(|(urgency, _)| *urgency == Urgency::Close) && sent.len() == 180);
        let keeps_to = |sent: &[(Urgency, Instant)], limit: usize| {
            sent.windows(limit + 1).all(|run| run[limit].1 - run[0].1 > Duration::from_secs(1))
        };
        assert!(keeps_to(&sent, 50) && keeps_to(&sent[120..], 5));
    }

    #[test]
    fn neither_a_blocked_type_nor_endless_stops_hold_up_the_rest() {
        let (mut pace, mut now) = (Pace::new(), Instant::now());
        pace.block(1, now + Duration::from_secs(600));
        pace.push((Urgency::Close, 1), Urgency::Close, now);
        pace.push((Urgency::Read, 2), Urgency::Read, now);
        let mut sent = (0..200).map(|_| {
            pace.push((Urgency::Protect, 3), Urgency::Protect, now);
            next(&mut pace, &mut now).unwrap().0
        });
        assert_eq!(sent.find(|urgency| *urgency != Urgency::Protect), Some(Urgency::Read));
    }
}
