//! Bounds on what callers and bursts of work can make a replica do: how often, how much at once, and in how much
//! memory.

mod concurrency;
mod memory;
mod rate;

pub use self::concurrency::{Collections, KeyedSemaphore};
pub use self::memory::{MemoryBudget, Reservation};
pub use self::rate::{RateLimitKey, RateLimiter, Throttled};
