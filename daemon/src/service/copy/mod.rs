//! Setting up and steering copy trading.

mod destinations;
mod links;
mod preview;
mod profiles;
