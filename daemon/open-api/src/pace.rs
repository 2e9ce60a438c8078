//! Which request goes next, and when, under the broker's limits for one connection.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// The limits are 50 and 5 in any second. The rest allows for requests bunching up on the way.
const REQUESTS: usize = 45;
const HISTORY_REQUESTS: usize = 4;
const WINDOW: Duration = Duration::from_millis(1050);

/// The earlier ones go first.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Urgency {
    Close,
    /// Stops and logins.
    Protect,
    Open,
    Read,
    History,
}

pub struct Pace<T> {
    queues: [VecDeque<T>; 5],
    sent: VecDeque<Instant>,
    history_sent: VecDeque<Instant>,
    paused_until: Instant,
}

impl<T> Pace<T> {
    pub fn new(now: Instant) -> Self {
        Self {
            queues: Default::default(),
            sent: VecDeque::new(),
            history_sent: VecDeque::new(),
            paused_until: now,
        }
    }

    pub fn push(&mut self, urgency: Urgency, request: T) {
        self.queues[urgency as usize].push_back(request);
    }

    pub fn pause_until(&mut self, time: Instant) {
        self.paused_until = self.paused_until.max(time);
    }

    /// When [`Self::pop`] may next be called. `None` while nothing waits.
    pub fn due(&self) -> Option<Instant> {
        let free_at = |sent: &VecDeque<Instant>, limit| {
            sent.front().filter(|_| sent.len() == limit).map(|oldest| *oldest + WINDOW)
        };
        let history = free_at(&self.history_sent, HISTORY_REQUESTS)
            .filter(|_| self.head() == Some(Urgency::History as usize));
        self.head().and(free_at(&self.sent, REQUESTS).max(history).max(Some(self.paused_until)))
    }

    pub fn pop(&mut self, now: Instant) -> Option<T> {
        let head = self.head()?;
        let count = |sent: &mut VecDeque<Instant>, limit| {
            sent.push_back(now);
            sent.drain(..sent.len().saturating_sub(limit));
        };
        count(&mut self.sent, REQUESTS);
        if head == Urgency::History as usize {
            count(&mut self.history_sent, HISTORY_REQUESTS);
        }
        self.queues[head].pop_front()
    }

    /// Takes out the requests that are no longer to be sent.
    pub fn withdraw(&mut self, is_void: impl Fn(&T) -> bool) -> Vec<T> {
        let mut void = Vec::new();
        for queue in self.queues.iter_mut().filter(|queue| queue.iter().any(&is_void)) {
            let (gone, kept): (VecDeque<_>, _) = queue.drain(..).partition(&is_void);
            *queue = kept;
            void.extend(gone);
        }
        void
    }

    fn head(&self) -> Option<usize> {
        self.queues.iter().position(|queue| !queue.is_empty())
    }
}

#[test]
fn closes_go_ahead_of_opens_and_no_second_is_overfull() {
    let start = Instant::now();
    let mut pace = Pace::new(start);
    for urgency in [Urgency::History, Urgency::Open, Urgency::Close] {
        (0..60).for_each(|_| pace.push(urgency, urgency));
    }
    let mut now = start;
    let sent: Vec<_> = std::iter::from_fn(|| {
        now = now.max(pace.due()?);
        Some((pace.pop(now)?, now))
    })
    .collect();
    assert!(sent[..60].iter().all(|(urgency, _)| *urgency == Urgency::Close) && sent.len() == 180);
    let keeps_to = |sent: &[(Urgency, Instant)], limit: usize| {
        sent.windows(limit + 1).all(|run| run[limit].1 - run[0].1 > Duration::from_secs(1))
    };
    assert!(keeps_to(&sent, 50) && keeps_to(&sent[120..], 5));
}
