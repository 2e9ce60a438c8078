//! Copy trading on the simulated broker.

mod broker;
pub mod drill;
mod faults;
pub mod judge;
mod profiles;

pub use self::broker::{Broker, FAST_LEASES};
pub use self::profiles::{beta_rules, gamma_rules};
