//! Turns a peer's error reply into text that can be shown to a user.

use cfleet_types::{Problem, one_line};
use reqwest::{StatusCode, header};

/// Reading an error reply stops once this much of it has arrived.
const MAX_ERROR_BYTES: usize = 64 * 1024;

/// Returns the reason in an error reply as one line: the `detail` of its problem document, or else its status.
pub async fn detail_of(response: reqwest::Response) -> String {
    one_line(&detail_lines_of(response).await.join(" "))
}

/// Reads as much of an error reply's body as a reason can take.
pub async fn error_body_of(mut response: reqwest::Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body
}

/// Returns the reason in an error reply line by line, for a reply that can list several mistakes.
pub async fn detail_lines_of(response: reqwest::Response) -> Vec<String> {
    let status = response.status();
    match serde_json::from_slice::<Problem>(&error_body_of(response).await) {
        Ok(problem) if !problem.detail.is_empty() => problem.detail.lines().map(one_line).collect(),
        _ if status == StatusCode::PAYLOAD_TOO_LARGE => {
            vec![
                "A proxy has refused the request as too large; in nginx, raise `client_max_body_size`".into(),
            ]
        }
        _ => vec![status.to_string()],
    }
}

/// Whether the reply is an RFC 9457 problem document. Such a reply very likely comes from the peer itself, and not from
/// a proxy in between.
pub fn is_problem(response: &reqwest::Response) -> bool {
    let content_type = response.headers().get(header::CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/problem+json"))
}
