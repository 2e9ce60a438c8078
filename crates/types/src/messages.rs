//! Makes text from outside fit to show in a message.

/// Makes text from outside fit to store and show as a reason: one line of at most 1000 characters.
pub fn one_line(text: &str) -> String {
    text.trim().chars().take(1000).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Cuts a text after so many characters, and marks the cut.
pub fn shortened(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Describes why JSON could not be read. A bad value is named by its path, so its line and column are left out.
pub fn json_error_message(error: &serde_path_to_error::Error<serde_json::Error>) -> String {
    let whole = error.to_string();
    let inner = error.inner();
    let message = if inner.is_data() {
        let position = format!(" at line {} column {}", inner.line(), inner.column());
        whole.trim_end_matches(&position).to_owned()
    } else {
        format!("It is not valid JSON: {whole}")
    };
    message.chars().take(600).collect()
}
