//! Sends notifications to users' webhooks.

mod message;
mod send;

pub use self::message::Target;
pub use self::send::{check_url, send};
