//! Copy trading on the simulated broker.

mod broker;
pub mod drill;
mod faults;
pub mod judge;
mod levels;
mod lock_out;
mod profiles;
pub mod review;
mod rules;
pub mod trouble;
pub mod watched;

pub use self::broker::{Broker, FAST_LEASES, SLOW_LEASES};
pub use self::profiles::{beta_rules, gamma_rules};
pub use self::rules::RandomRules;
