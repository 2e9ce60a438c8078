//! A client of cTrader's Open API: protobuf over TLS, and OAuth. No live broker has been tried.

mod acceptance;
mod account;
mod connection;
mod driver;
mod error;
mod market;
pub mod oauth;
pub mod orders;
mod pace;
mod permit;
mod session;
mod symbols;
pub mod translate;
pub mod wire;

pub use acceptance::Acceptances;
pub use account::{Account, Description, Notice};
pub use connection::{Application, Connection, Endpoint};
pub use error::{Error, Result};
pub use permit::Permit;
