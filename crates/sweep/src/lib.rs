//! Which backtests a sweep is made of, and how they are ranked. Nothing here does I/O.
//!
//! A sweep backtests one cBot many times, and each backtest is a member. A member is worked out from its number
//! alone, so a sweep of any size is stored as one [`Plan`].

#![warn(missing_docs)]

mod heat_map;
mod optset;
mod plan;
mod ranking;
mod values;
mod windows;

pub use heat_map::HeatMap;
pub use optset::OptSet;
pub use plan::{Axis, Fold, MAX_MEMBERS, MemberNumber, Plan, Point, Sample};
pub use ranking::{Comparison, Condition, Filter, Metric};
pub use values::Values;
pub use windows::{CalendarLength, Dates, WalkForward, Window};
