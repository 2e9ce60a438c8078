use tokio::sync::watch;
use tokio::time::Instant;

/// Until when orders may be sent. It is checked at the last moment before each is written.
#[derive(Debug, Clone)]
pub struct Permit(watch::Sender<Option<Instant>>);

impl Permit {
    pub fn until(deadline: Instant) -> Self {
        Self(watch::Sender::new(Some(deadline)))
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
        self.0.borrow().is_some_and(|deadline| deadline > Instant::now())
    }

    pub async fn lapsed(&self) {
        let mut changes = self.0.subscribe();
        while self.holds() {
            let deadline = changes.borrow_and_update().unwrap_or_else(Instant::now);
            tokio::time::timeout_at(deadline, changes.changed()).await.ok();
        }
    }
}
