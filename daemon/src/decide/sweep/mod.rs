//! Sweeps: what their members are, and when each is queued.

mod blueprint;
mod feeding;
mod progress;

pub use self::blueprint::{Blueprint, complete_backtest};
pub use self::feeding::{Move, Standing};
pub use self::progress::{efficiency_percent, eta_seconds, whole_tally};
