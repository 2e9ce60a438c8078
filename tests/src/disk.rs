//! A small file system that can be filled.

use std::path::PathBuf;
use std::process::Command;

use crate::shell;

/// A file system of 32 MiB and 2,000 inodes, with the path that it is mounted at. It is unmounted when dropped.
pub struct Disk(pub PathBuf);

impl Disk {
    /// Creates the folder, and mounts an empty file system on it.
    pub async fn mount(path: PathBuf) -> Self {
        shell(&format!(
            "mkdir {0}; mount -t tmpfs -o size=32m,nr_inodes=2000,mode=700 cfleet {0}",
            path.display()
        ))
        .await;
        Self(path)
    }

    /// Makes empty files in the folder until no inode is left.
    pub async fn use_up_inodes(&self, folder: &str) {
        let folder = self.0.join(folder);
        shell(&format!("mkdir -p {0}; cd {0}; ! seq 2000 | xargs touch 2>/dev/null", folder.display())).await;
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).output().ok();
    }
}
