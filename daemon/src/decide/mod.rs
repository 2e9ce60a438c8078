//! The coordinator's decisions. Nothing here does I/O or reads a clock.

pub mod access;
pub mod admission;
pub mod diagnosis;
pub mod drain;
pub mod health;
pub mod lifecycle;
pub mod news;
pub mod outlook;
pub mod placement;
pub mod queue;
pub mod quota;
pub mod reach;
pub mod refusal;
pub mod sighting;
pub mod snapshot;
pub mod spec;
pub mod sweep;
pub mod takeover;
pub mod verdict;
