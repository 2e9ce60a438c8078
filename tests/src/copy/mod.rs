//! Copy trading on the simulated broker.

pub mod judge;
