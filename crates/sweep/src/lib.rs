//! Which backtests a sweep is made of, how they are ranked, and whether to believe the best. Nothing here does I/O.
//!
//! A sweep backtests one cBot many times, and each backtest is a member. A member of a grid or a sample is worked out
//! from its number alone, so such a sweep of any size is stored as one [`Plan`]. A guided search adds its proposals.

#![warn(missing_docs)]

mod analysis;
mod filter;
mod guided;
mod heat_map;
mod metric;
mod optset;
mod plan;
mod search;
mod space;
mod values;
mod verdict;
mod windows;

pub use analysis::{Analysis, Importance, Record};
pub use filter::{Comparison, Condition, Filter, MetricCondition, PointCondition};
pub use guided::{Guided, MAX_GUIDED_MEMBERS, Outcomes};
pub use heat_map::{CellFigure, HeatMap};
pub use metric::Metric;
pub use optset::OptSet;
pub use plan::{Axis, Fold, MAX_MEMBERS, MemberNumber, Plan, Point, Sample};
pub use search::{Outcome, Trial, propose};
pub use space::{Coordinates, Dimension, Space};
pub use values::Values;
pub use verdict::{DrawdownRange, Evidence, Neighbours, Rating, Trials, Unseen, Verdict};
pub use windows::{CalendarLength, Dates, WalkForward, Window};
