//! The time for which a host may send orders.

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// Until when orders may be sent. It is checked at the last moment before each is written.
#[derive(Debug, Clone)]
pub struct Permit(watch::Sender<Option<Instant>>, Option<CancellationToken>);

impl Permit {
    pub fn until(deadline: Instant) -> Self {
        Self(watch::Sender::new(Some(deadline)), None)
    }

    /// A permit for one order, which also ends when the token is cancelled.
    pub fn unless(&self, withdrawal: CancellationToken) -> Self {
        Self(self.0.clone(), Some(withdrawal))
    }

    /// A permit that has lapsed stays so.
    pub fn extend(&self, deadline: Instant) {
        self.0.send_modify(|current| {
            *current = current.filter(|current| *current > Instant::now()).map(|_| deadline)
        });
    }

    pub fn revoke(&self) {
        self.0.send_replace(None);
    }

    pub fn holds(&self) -> bool {
        let is_withdrawn = self.1.as_ref().is_some_and(CancellationToken::is_cancelled);
        !is_withdrawn && self.0.borrow().is_some_and(|deadline| deadline > Instant::now())
    }

    pub async fn lapsed(&self) {
        let mut changes = self.0.subscribe();
        while self.holds() {
            let deadline = changes.borrow_and_update().unwrap_or_else(Instant::now);
            tokio::time::timeout_at(deadline, changes.changed()).await.ok();
        }
    }
}
