//! A bound on the large values that a replica has in memory at once.

use std::sync::Arc;

use cfleet_types::MIB;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A value takes about three times its size while it is parsed, encrypted and sent on.
const BUDGET_BYTES: usize = 48 * MIB;
/// Smaller values take nothing from the budget, so ordinary work never waits behind large files.
const SMALLEST_COUNTED_BYTES: usize = 256 * 1024;

/// The bytes that large values may take in this replica. Its clones share the one budget.
#[derive(Clone)]
pub struct MemoryBudget(Arc<Semaphore>);

/// A part of the budget, which is given back when this is dropped.
pub struct Reservation {
    _permit: Option<OwnedSemaphorePermit>,
}

impl MemoryBudget {
    pub fn new() -> Self {
        Self(Semaphore::new(BUDGET_BYTES).into())
    }

    /// Waits until `bytes` are free, behind earlier callers. A value that is larger than the whole budget gets all of
    /// it.
    ///
    /// Nobody may wait here while having a reservation, since two such callers could wait for each other.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        if bytes < SMALLEST_COUNTED_BYTES {
            return Reservation { _permit: None };
        }
        Reservation { _permit: self.0.clone().acquire_many_owned(bytes.min(BUDGET_BYTES) as u32).await.ok() }
    }
}
