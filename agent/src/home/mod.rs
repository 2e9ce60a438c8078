//! A run's home folder, which a coordinator keeps between attempts as a gzipped tar archive.

mod archive;
#[cfg(test)]
mod tests;
mod walk;

use std::io;
use std::time::Duration;

use cfleet_runtime::blocking;
use tokio::sync::Mutex;
use tokio::time::timeout;

use self::archive::Packer;
pub use self::archive::{Archive, unpack};
use crate::docker::{Engine, HOME_MOUNT};
use crate::layout::{AttemptFolder, mounted_part};

/// How long Docker may take to send the folder. It sends every file, also one that is far too large to keep.
const DOCKER_TIMEOUT: Duration = Duration::from_secs(25);

/// Packs as much of the attempt's home folder as fits in `limit` bytes.
pub async fn pack(
    docker: &Engine,
    container: &str,
    attempt: &AttemptFolder,
    limit: usize,
) -> io::Result<Archive> {
    // An archive is made in memory, so only one is made at a time.
    static TURN: Mutex<()> = Mutex::const_new(());
    let folder = mounted_part(&attempt.home());
    let turn = TURN.lock().await;
    // The lock moves into the blocking work, which goes on even if the caller hangs up.
    let (walked, _turn) = blocking(move || {
        let mut packer = Packer::new(limit);
        (walk::add_folder(&folder, &mut packer).and_then(|()| packer.finish()), turn)
    })
    .await;
    match walked {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            // A container that runs as root has made a file unreadable, so Docker must fetch the folder.
            let read = docker.read_archive(container, HOME_MOUNT, move |archive| {
                let mut packer = Packer::new(limit);
                packer.add_archive(archive).and_then(|()| packer.finish())
            });
            timeout(DOCKER_TIMEOUT, read).await??.ok_or_else(|| io::Error::other("its container is gone"))
        }
        walked => walked,
    }
}
