//! Why a decision ends without an order.

use std::fmt::Display;

use crate::Cause;

/// Why no order is sent.
pub enum SkipReason {
    /// The decision needs something that has been asked for or is awaited, so it is tried again later.
    NotYet,
    /// A rule keeps the order from being sent.
    Skip(Cause, String),
    /// The rules call for the order and it cannot be sent, so it is skipped and the user is notified.
    Fail(Cause, String),
}

pub fn fail(cause: Cause, reason: impl Display) -> SkipReason {
    SkipReason::Fail(cause, reason.to_string())
}

pub fn skip(cause: Cause, reason: impl Display) -> SkipReason {
    SkipReason::Skip(cause, reason.to_string())
}
