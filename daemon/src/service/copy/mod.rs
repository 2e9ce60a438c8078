//! The use cases that set up and control copy trading.

pub(super) mod destinations;
mod guards;
mod links;
mod preview;
mod profiles;
