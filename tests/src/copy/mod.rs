//! Copy trading on the simulated broker.

mod broker;
pub mod drill;
mod faults;
pub mod judge;
mod lock_out;
mod profiles;
mod rules;

pub use self::broker::{Broker, FAST_LEASES};
pub use self::profiles::{beta_rules, gamma_rules};
pub use self::rules::Drawn;
