//! The coordinator's decisions. Nothing here does I/O or reads a clock.

pub mod access;
pub mod admission;
pub mod balance;
pub mod definition;
pub mod desk;
pub mod doctor;
pub mod drain;
pub mod egress;
pub mod health;
pub mod lifecycle;
pub mod masking;
pub mod notifications;
pub mod observation;
pub mod options;
pub mod placement;
pub mod queue;
pub mod refusal;
pub mod revisions;
pub mod rollout;
pub mod snapshot;
pub mod spec;
pub mod sweep;
pub mod takeover;
pub mod totp;
pub mod verdict;
pub mod waiting;
