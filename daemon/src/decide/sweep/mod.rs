//! Sweeps: what their members are, and when each is queued.

mod feeding;
mod progress;
mod spec;

pub use self::feeding::{SweepAction, SweepStatus};
pub use self::progress::{efficiency_percent, eta_seconds, with_unqueued_members};
pub use self::spec::{SweepSpec, complete_backtest};
