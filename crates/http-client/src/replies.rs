//! What peers answer, made fit to show.

use cfleet_types::{Problem, one_line};
use reqwest::header;

/// The reason in an error reply from a peer, whether or not it sent a problem.
pub async fn detail_of(mut response: reqwest::Response) -> String {
    let mut body = Vec::new();
    while let (true, Ok(Some(chunk))) = (body.len() < 64 * 1024, response.chunk().await) {
        body.extend_from_slice(&chunk);
    }
    match serde_json::from_slice::<Problem>(&body) {
        Ok(problem) if !problem.detail.is_empty() => one_line(&problem.detail),
        _ => response.status().to_string(),
    }
}

/// Whether the reply is a problem document, and so hardly from a proxy.
pub fn is_problem(response: &reqwest::Response) -> bool {
    let content_type = response.headers().get(header::CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/problem+json"))
}
