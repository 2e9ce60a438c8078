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
