//! The time for which a host may send orders.

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// The right to send orders until a deadline. It is checked at the last moment before each order is written.
#[derive(Debug, Clone)]
pub struct Permit {
    /// All clones share the deadline. It is `None` once the permit has been revoked, or extended too late.
    deadline: watch::Sender<Option<Instant>>,
    withdrawal: Option<CancellationToken>,
}

impl Permit {
    /// Creates a permit that lapses at the deadline unless it is extended.
    pub fn until(deadline: Instant) -> Self {
        Self { deadline: watch::Sender::new(Some(deadline)), withdrawal: None }
    }

    /// Returns a permit for one order, which shares this one's deadline and also ends when the token is cancelled.
    pub fn unless(&self, withdrawal: CancellationToken) -> Self {
        Self { deadline: self.deadline.clone(), withdrawal: Some(withdrawal) }
    }

    /// Moves the deadline. A permit that has lapsed stays so, since another host may have taken over meanwhile.
    pub fn extend(&self, deadline: Instant) {
        self.deadline.send_modify(|current| {
            let is_running = current.is_some_and(|current| current > Instant::now());
            *current = if is_running { Some(deadline) } else { None };
        });
    }

    /// Ends the permit and all its clones for good.
    pub fn revoke(&self) {
        self.deadline.send_replace(None);
    }

    /// Whether an order may be sent now.
    pub fn is_valid(&self) -> bool {
        let is_withdrawn = self.withdrawal.as_ref().is_some_and(CancellationToken::is_cancelled);
        !is_withdrawn && self.deadline.borrow().is_some_and(|deadline| deadline > Instant::now())
    }

    /// Waits until the deadline has passed or the permit is revoked.
    pub async fn lapsed(&self) {
        let mut changes = self.deadline.subscribe();
        while self.is_valid() {
            let deadline = changes.borrow_and_update().unwrap_or_else(Instant::now);
            tokio::time::timeout_at(deadline, changes.changed()).await.ok();
        }
    }
}
