//! The use cases that set up and control copy trading.

mod destinations;
mod links;
mod preview;
mod profiles;
