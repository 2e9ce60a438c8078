//! Why a request got no answer, in words for a user.

/// Returns the innermost cause of an error, which for network errors is the part worth reading.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    anyhow::Chain::new(error).last().unwrap_or(error).to_string()
}

/// Says why a request got no answer, and adds the fix if TLS is the cause. `how_to_trust` names the flags or settings
/// with which the user can trust a certificate.
pub fn explain_failure(error: &reqwest::Error, how_to_trust: &str) -> String {
    let cause = root_cause(error);
    let is_plain = error.url().is_some_and(|url| url.scheme() == "http");
    if cause.contains("certificate") {
        format!("{cause}; see {how_to_trust}")
    } else if cause.contains("corrupt message") {
        format!("{cause}; if it serves plain HTTP, use http://")
    } else if is_plain && !error.is_connect() && !error.is_timeout() {
        format!("{cause}; if it serves TLS, use https://")
    } else {
        cause
    }
}
