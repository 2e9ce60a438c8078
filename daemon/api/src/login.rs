use std::io;
use std::path::PathBuf;

use cfleet_service::disk;
use cfleet_types::{BaseUrl, Fingerprint, Secret};
use serde::{Deserialize, Serialize};

/// What `cfleet login` and `cfleetd dev` save for later commands.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedLogin {
    pub url: BaseUrl,
    pub token: Secret,
    pub ca_file: Option<PathBuf>,
    pub fingerprint: Option<Fingerprint>,
}

impl SavedLogin {
    pub fn load() -> io::Result<Option<Self>> {
        Self::path().map_or(Ok(None), |path| disk::load_json(&path))
    }

    pub fn save(&self) -> io::Result<()> {
        let path =
            Self::path().ok_or_else(|| io::Error::other("there is no home folder to save the login in"))?;
        path.parent().map(disk::create_private_dir).transpose()?;
        disk::save_json(&path, self)
    }

    pub fn forget() -> io::Result<()> {
        Self::path().map_or(Ok(()), |path| disk::if_found(std::fs::remove_file(path)).map(drop))
    }

    fn path() -> Option<PathBuf> {
        let configured =
            std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        Some(configured.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("cfleet/login.json"))
    }
}
