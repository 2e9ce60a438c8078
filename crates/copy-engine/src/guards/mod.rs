//! Guards, which are risk limits. Copy destinations and watched accounts share all of this.
//!
//! Guards judge only funds that the broker has stated. Price ticks decide no more than when those are read: see
//! [`EquityBand`]. So one bad tick closes nothing.

mod band;
mod monitor;
mod state;
#[cfg(test)]
mod tests;
mod thresholds;

pub use self::band::{EquityBand, Holdings, Urgency};
pub use self::monitor::GuardMonitor;
pub use self::state::{Alarm, BalanceGap, Day, GuardState, LockOut};
pub use self::thresholds::Headroom;
