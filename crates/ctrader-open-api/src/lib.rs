//! A client of cTrader's Open API: protobuf over TLS, and OAuth. It has not been tried against a live broker.
//!
//! One [`Connection`] to an endpoint serves many accounts. An [`Account`] carries out the copy engine's reads and
//! requests on it, and delivers the broker's events in the engine's types.

#![warn(missing_docs)]

mod acceptance;
mod account;
mod cache;
mod config;
mod connection;
mod driver;
mod equity;
mod error;
mod history;
mod market;
pub mod oauth;
pub mod orders;
mod permit;
mod rate_limiter;
mod session;
mod symbols;
pub mod translate;
mod turns;
pub mod wire;

pub use acceptance::Acceptances;
pub use account::{Account, Description};
pub use config::{Application, Endpoint};
pub use connection::Connection;
pub use error::{Error, Result};
pub use history::{AccountDeal, Closing, Listing};
pub use market::Valuation;
pub use permit::Permit;
pub use session::Notice;
