//! Sweeps: what their members are, and when each is queued.

mod feeding;
mod progress;
mod ranking;
mod spec;
mod walk_forward;

pub use self::feeding::{SweepAction, SweepStatus};
pub use self::progress::{eta_seconds, with_unqueued_members};
pub use self::ranking::Ranking;
pub use self::spec::{SweepSpec, complete_backtest};
pub use self::walk_forward::{stitched_returns, walk_forward_result};
