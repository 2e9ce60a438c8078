//! A client of cTrader's Open API: protobuf over TLS, and OAuth. No live broker has been tried.

mod account;
mod connection;
mod driver;
mod error;
mod market;
pub mod oauth;
mod pace;
mod permit;
mod session;
pub mod translate;
pub mod wire;

pub use account::{Account, Description, Notice};
pub use connection::{Application, Connection, Endpoint};
pub use error::{Error, Result};
pub use permit::Permit;
