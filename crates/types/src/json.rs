//! Reads JSON that a user has written, and says what is wrong with it.

/// Parses JSON and refuses unknown fields, even in types that ignore them when they are read from a reply or from
/// Postgres.
pub fn parse_strictly<T: serde::de::DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path| {
        unknown.get_or_insert_with(|| path.to_string().replace(".?", ""));
    };
    let value = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&mut parser, &mut note))
        .map_err(|error| json_error_message(&error))?;
    parser.end().map_err(|error| format!("It is not valid JSON: {error}"))?;
    match unknown {
        Some(path) => Err(format!("{path}: unknown field `{}`", path.rsplit('.').next().unwrap_or_default())),
        None => Ok(value),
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
