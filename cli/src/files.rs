//! Reads and writes the files that the user names.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cfleet_types::{Blob, FileName, MIB};

/// Reads a whole file, and fails if it has more than `limit` bytes.
pub fn read_file(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= limit, "{} is larger than {} MiB", path.display(), limit / MIB);
    Ok(bytes)
}

/// Reads a text file. It is UTF-8, or UTF-16 with a byte order mark, as PowerShell writes it.
pub fn read_text(path: &Path, limit: usize) -> Result<String> {
    let bytes = read_file(path, limit)?;
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!has_errors, "{} is not text in UTF-8; save it in that encoding", path.display());
    Ok(text.into_owned())
}

/// Reads the files for a plain container, which knows each by its name without the folder.
pub fn read_container_files(paths: &[PathBuf]) -> Result<BTreeMap<FileName, Blob>> {
    let mut files = BTreeMap::new();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let earlier = files.insert(name.parse()?, Blob::new(read_file(path, Blob::MAX_LEN)?)?);
        ensure!(earlier.is_none(), "two files are called {name}");
    }
    Ok(files)
}

pub fn has_extension(path: impl AsRef<Path>, wanted: &str) -> bool {
    path.as_ref().extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// Opens a file for writing. On Unix, only its owner may read a file that this creates.
pub fn write_private_file(path: &Path) -> Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.write(true).create(true).truncate(true).open(path);
    file.with_context(|| format!("cannot write {}", path.display()))
}

/// Opens a file for writing, or standard output if there is no path.
pub fn write_file(path: Option<&Path>) -> Result<Box<dyn Write>> {
    Ok(match path {
        Some(path) => {
            Box::new(File::create(path).with_context(|| format!("cannot write {}", path.display()))?)
        }
        None => Box::new(io::stdout()),
    })
}
