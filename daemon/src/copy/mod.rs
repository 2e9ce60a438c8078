//! Copy trading's I/O: leases, hosts around the engine, broker connections and token refreshes.

mod brokers;
mod feed;
mod host;
mod peers;
mod records;
pub mod refresher;
mod supervisor;

pub use self::brokers::{Brokers, Error};
pub use self::supervisor::supervise;
