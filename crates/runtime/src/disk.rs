//! Small files that must survive a crash.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Replaces a file atomically and durably. Only its owner can read it.
pub fn save(path: &Path, bytes: &[u8]) -> io::Result<()> {
    save_as(path, bytes, 0o600, None)
}

/// Replaces a file atomically and durably, and gives it this mode and, if there is one, this group.
pub fn save_as(path: &Path, bytes: &[u8], mode: u32, group: Option<u32>) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    // The services' systemd units forbid this system call, even where it would change nothing.
    if group.is_some() {
        std::os::unix::fs::fchown(&file, None, group)?;
    }
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

/// Saves a value as JSON in the way that [`save`] does.
pub fn save_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    save(path, &serde_json::to_vec_pretty(value)?)
}

/// Reads a JSON file, or returns `None` if there is no such file.
pub fn load_json<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let Some(bytes) = if_found(std::fs::read(path))? else { return Ok(None) };
    serde_json::from_slice(&bytes)
        .map_err(|error| io::Error::other(format!("{} is damaged: {error}", path.display())))
}

/// Creates a folder and any missing parents, which only their owner can enter.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Turns "no such file" into `None`.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Claims a folder for this process for as long as the returned file is open.
pub fn claim_dir(path: &Path) -> io::Result<File> {
    let file = File::create(path.join("lock"))?;
    file.try_lock().map_err(|error| match error {
        std::fs::TryLockError::WouldBlock => io::Error::other("another process is using it"),
        std::fs::TryLockError::Error(error) => error,
    })?;
    Ok(file)
}
