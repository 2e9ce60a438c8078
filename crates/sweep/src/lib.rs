//! Which backtests a sweep is made of, and how they are ranked. No I/O.
//!
//! A member is worked out from its number alone, so a sweep of any size is stored as one [`Plan`].

mod heat;
mod optset;
mod plan;
mod ranking;
mod values;
mod windows;

pub use heat::HeatMap;
pub use optset::OptSet;
pub use plan::{Axis, Fold, MAX_MEMBERS, MemberNumber, Plan, Point, Sample};
pub use ranking::{Comparison, Condition, Filter, Metric};
pub use values::Values;
pub use windows::{Dates, Stretch, WalkForward, Window};
