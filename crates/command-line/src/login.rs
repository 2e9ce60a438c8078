//! The login that is kept in the user's configuration folder.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use cfleet_types::{BaseUrl, Fingerprint, Secret};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

/// What `cfleet login` and `cfleetd dev` save for later commands.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedLogin {
    /// The coordinator that issued the token.
    pub url: BaseUrl,
    /// The bearer token that each request carries.
    pub token: Secret,
    /// A PEM file of the authorities that may sign the coordinator's certificate.
    pub ca_file: Option<PathBuf>,
    /// The fingerprint of the coordinator's self-signed certificate, if that is pinned.
    pub fingerprint: Option<Fingerprint>,
}

impl SavedLogin {
    /// Reads the saved login, or returns `None` if the user has not logged in.
    pub fn load() -> io::Result<Option<Self>> {
        let Some(path) = Self::path() else { return Ok(None) };
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        serde_json::from_slice(&bytes)
            .map_err(|error| io::Error::other(format!("{} is damaged: {error}", path.display())))
    }

    /// Replaces the saved login atomically. On Unix, only the user can read the file. On Windows, it inherits the
    /// permissions of the user's profile folder.
    pub fn save(&self) -> io::Result<()> {
        let path =
            Self::path().ok_or_else(|| io::Error::other("there is no home folder to save the login in"))?;
        let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
        let mut folders = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        folders.recursive(true).create(folder)?;

        let file = NamedTempFile::new_in(folder)?;
        serde_json::to_writer_pretty(&file, self)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        Ok(())
    }

    /// Deletes the saved login, if there is one.
    pub fn forget() -> io::Result<()> {
        match Self::path().map(fs::remove_file) {
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    fn path() -> Option<PathBuf> {
        let configured =
            std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let folder = match configured {
            Some(folder) => folder,
            None => std::env::home_dir()?.join(".config"),
        };
        Some(folder.join("cfleet/login.json"))
    }
}
