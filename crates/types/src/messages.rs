//! Makes text from outside fit to show in a message.

/// Makes text from outside fit to store and show as a reason.
pub fn one_line(text: &str) -> String {
    text.trim().chars().take(1000).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// A bad value is named by its path, which makes its line and column noise.
pub fn json_error_message(error: &serde_path_to_error::Error<serde_json::Error>) -> String {
    let (whole, inner) = (error.to_string(), error.inner());
    let flaw = match inner.is_data() {
        true => {
            whole.trim_end_matches(&format!(" at line {} column {}", inner.line(), inner.column())).to_owned()
        }
        false => format!("It is not valid JSON: {whole}"),
    };
    flaw.chars().take(600).collect()
}
