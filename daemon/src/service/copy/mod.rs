//! Setting up and steering copy trading.

mod destinations;
mod discovery;
mod links;
mod preview;
mod profiles;
