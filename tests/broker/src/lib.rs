//! A simulated cTrader broker, for tests and the demo. No money and no real price is involved.
//!
//! [`Account`] is the broker's side of trading, without I/O. The program puts it behind the Open API's
//! framing over TLS, with OAuth, rate limits and a control API for faults and for the [`Ledger`].
//! Like a real broker, it executes an order as often as it is sent. Its state is kept as the wire's own
//! messages, so its prices are floats.

mod account;
pub mod brokers;
mod conditions;
mod ledger;
mod owner;
pub mod server;
mod waves;

pub use account::Account;
pub use conditions::{Conditions, Variant};
pub use ledger::{History, Holding, Instruction, Ledger, LevelHistory};
pub use owner::{Act, Trigger};

/// A time in milliseconds since the Unix epoch, or a duration in milliseconds.
pub type Millis = i64;

/// One of the Open API's error codes.
pub type Refusal = &'static str;
