//! Where things are under `data_root`.
//!
//! No name on disk may change, since a new agent resumes the containers of an old one.
//!
//! A container can change the owner and mode of a folder that is mounted into it. Each mounted folder therefore sits
//! inside one that only the agent controls, and that one is what gets moved.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cfleet_runtime::disk;
use cfleet_types::{AttemptId, Fingerprint, Text, UserId};

/// The data folder, which this process has claimed for itself.
pub struct Layout {
    root: PathBuf,
    /// The open lock file, which keeps other agents out.
    claim: File,
}

impl Layout {
    /// Creates and locks the data folder. It fails if another agent is using it.
    pub fn claim(root: &Path) -> io::Result<Self> {
        disk::create_private_dir(root)?;
        let layout = Self { root: root.canonicalize()?, claim: disk::claim_dir(root)? };
        for folder in [
            layout.attempts(),
            layout.tombstones(),
            layout.caches(),
            layout.kept_files(),
            layout.pulled_images(),
            layout.trash(),
        ] {
            disk::create_private_dir(&folder)?;
        }
        layout.check_unmoved()?;
        Ok(layout)
    }

    /// Refuses a data folder that was moved while it had attempts. Containers are labelled with its path and mount
    /// folders under it, so after a move they would look dead while they run on.
    fn check_unmoved(&self) -> io::Result<()> {
        let record = self.root.join("path");
        let here = self.root.display().to_string();
        match disk::if_found(fs::read_to_string(&record))? {
            Some(former) if former == here => Ok(()),
            Some(former) if !entries(&self.attempts())?.is_empty() => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("it was at {former} and has containers; move it back, and drain the node first"),
            )),
            _ => disk::save(&record, here.as_bytes()),
        }
    }

    /// Whether the folder is still the one that was claimed, and not deleted or hidden by a mount.
    pub fn is_intact(&self) -> bool {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        let claimed = self.claim.metadata();
        let found = fs::metadata(self.root.join("lock"));
        claimed.map(identity).ok() == found.map(identity).ok() && self.attempts().is_dir()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the path of the container init's executable. The file's name is an earlier name of that program.
    pub fn container_init(&self) -> PathBuf {
        self.root.join("guard")
    }

    pub fn attempts(&self) -> PathBuf {
        self.root.join("attempts")
    }

    pub fn attempt(&self, id: AttemptId) -> AttemptFolder {
        AttemptFolder::under(&self.root, id)
    }

    pub fn tombstones(&self) -> PathBuf {
        self.root.join("tombstones")
    }

    /// Returns the folder in which discarded folders wait to be deleted.
    pub fn trash(&self) -> PathBuf {
        self.root.join("trash")
    }

    /// Returns the folder of the files that coordinators have uploaded for later starts.
    pub fn kept_files(&self) -> PathBuf {
        self.root.join("files")
    }

    pub fn kept_file(&self, digest: Fingerprint) -> PathBuf {
        self.kept_files().join(digest.to_string())
    }

    /// Returns the folder that has an empty file for each image that this agent has pulled.
    pub fn pulled_images(&self) -> PathBuf {
        self.root.join("images")
    }

    /// Returns the folder of market data, which has a folder for each user.
    pub fn caches(&self) -> PathBuf {
        self.root.join("caches")
    }

    /// Returns one of a user's caches. The scope is a caller's text, so only its digest goes into the path.
    pub fn cache(&self, user: UserId, scope: Option<&Text>) -> PathBuf {
        let digest = Fingerprint::of(scope.map_or("", Text::as_str).as_bytes());
        self.caches().join(user.to_string()).join(digest.to_string())
    }
}

/// Returns the file of the agent's id and secrets, which may be read without claiming the folder.
pub fn credentials(root: &Path) -> PathBuf {
    root.join("credentials.json")
}

/// Returns the file of the self-signed certificate, which may be read without claiming the folder.
pub fn certificate(root: &Path) -> PathBuf {
    root.join("certificate.json")
}

/// Returns the file of the coordinators' latest fingerprint, which may be read without claiming the folder.
pub fn main_certificate(root: &Path) -> PathBuf {
    root.join("main-certificate.json")
}

/// The folder with all of one attempt's files.
#[derive(Debug, Clone)]
pub struct AttemptFolder(pub PathBuf);

impl AttemptFolder {
    pub fn under(root: &Path, id: AttemptId) -> Self {
        Self(root.join("attempts").join(id.to_string()))
    }

    /// Returns the folder whose mounted part is the container's home folder.
    pub fn home(&self) -> PathBuf {
        self.0.join("home")
    }

    /// Returns the file that `cfleet-agent stop` creates to say that a person has stopped the run for good.
    pub fn stop_mark(&self) -> PathBuf {
        self.0.join("stopped")
    }

    pub fn record(&self) -> PathBuf {
        self.0.join("record.json")
    }

    /// Returns the folder in which the container finds the files of its start, and leaves its reports.
    pub fn work(&self) -> PathBuf {
        mounted_part(&self.0)
    }

    /// Returns the folder of the spool.
    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    pub fn lease(&self) -> PathBuf {
        self.0.join("lease")
    }

    /// Returns the file in which the container init records why the command ended.
    pub fn verdict(&self) -> PathBuf {
        self.0.join("verdict")
    }
}

/// Returns the part of an attempt's folder, a home or a cache that a container sees.
pub fn mounted_part(folder: &Path) -> PathBuf {
    folder.join("files")
}

/// Creates the mounted part so that any user in the container can write to it.
pub fn create_mounted_part(folder: &Path) -> io::Result<()> {
    disk::create_private_dir(folder)?;
    match fs::create_dir(mounted_part(folder)) {
        Ok(()) => fs::set_permissions(mounted_part(folder), Permissions::from_mode(0o777)),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}

/// Returns the paths of everything that is directly in a folder.
pub fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// Sets the time of a file's or a folder's last change to now, from which its retention then counts.
pub fn touch(path: &Path) -> io::Result<()> {
    File::open(path)?.set_modified(SystemTime::now())
}

/// Whether a file or a folder was last changed longer ago than `age`.
pub fn is_older(path: &Path, age: Duration) -> bool {
    path.metadata()
        .and_then(|metadata| metadata.modified())
        .is_ok_and(|at| at.elapsed().is_ok_and(|since| since > age))
}
