//! Setting up and steering copy trading.

mod links;
mod profiles;
