//! Reads the files of rules and of symbol maps that the user names.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use cfleet_copy_engine::Rules;
use cfleet_copy_engine::symbols::Sheet;
use cfleet_types::{MIB, parse_strictly};

use crate::files::read_file;

/// Reads the JSON that `cfleet copy export` writes.
pub fn read_rules(path: &Path) -> Result<Rules> {
    parse_rules(&read_file(path, MIB)?).with_context(|| path.display().to_string())
}

fn parse_rules(file: &[u8]) -> Result<Rules> {
    // Decoding follows a byte order mark, so it also reads the UTF-16 that a redirect in PowerShell writes.
    let (text, ..) = encoding_rs::UTF_8.decode(file);
    // A misspelt rule would otherwise leave the destination without that limit.
    parse_strictly(text.as_bytes()).map_err(|problem| anyhow!(problem))
}

/// Reads a symbol map from a CSV file.
pub fn read_sheet(path: &Path) -> Result<Sheet> {
    Sheet::parse(&read_file(path, Sheet::MAX_LEN)?).with_context(|| path.display().to_string())
}
