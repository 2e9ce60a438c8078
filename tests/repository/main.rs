//! Checks of the repository's text that neither the compiler nor rustfmt makes.

#![allow(clippy::unwrap_used, reason = "helpers of tests panic as tests do")]

mod links;
mod modules;

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

const MAX_COLUMNS: usize = 120;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Returns every text file under `folder` with its content, leaving out hidden and built files.
fn text_files(folder: &Path) -> Vec<(PathBuf, String)> {
    let is_source = |entry: &DirEntry| {
        let is_hidden = entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
        !is_hidden && entry.path() != root().join("target")
    };
    let paths = WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_source);
    let paths = paths.map(|entry| entry.unwrap().into_path());
    let files: Vec<_> =
        paths.filter_map(|path| std::fs::read_to_string(&path).ok().map(|text| (path, text))).collect();
    assert!(!files.is_empty(), "{} has no text files", folder.display());
    files
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension == wanted)
}

#[test]
fn no_line_is_too_long_to_read() {
    // A released migration is never edited, and the OpenAPI document and the desk file's schema are generated.
    let is_exempt = |path: &Path| {
        let name = path.file_name().unwrap().to_string_lossy();
        name == "openapi.json"
            || name == "desk.schema.json"
            || path.starts_with(root().join("migrations")) && *name < *"0008"
    };
    let mut too_long = Vec::new();
    for (path, text) in text_files(root()).iter().filter(|(path, _)| !is_exempt(path)) {
        for (index, line) in text.lines().enumerate() {
            // Markdown cannot wrap a row of a table, whether the table is its own or a command's output.
            let is_table_row = has_extension(path, "md")
                && (line.trim_start().starts_with('|') || line.trim().contains("  "));
            if line.chars().count() > MAX_COLUMNS && !is_table_row {
                too_long.push(format!("{}:{}", path.display(), index + 1));
            }
        }
    }
    assert!(too_long.is_empty(), "These lines are over {MAX_COLUMNS} columns:\n{}", too_long.join("\n"));
}
