//! The body with which both services answer a request that has failed.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The body of every error reply (RFC 9457).
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Problem {
    /// The type of the problem. It is always `about:blank`, which means that the status says what kind it is.
    #[serde(rename = "type")]
    pub kind: String,
    /// The standard phrase of the HTTP status, such as `Not Found`.
    pub title: String,
    /// The HTTP status of the reply.
    pub status: u16,
    /// What went wrong and what to do about it.
    pub detail: String,
}
