//! A run's home folder, which a coordinator keeps between attempts as a gzipped tar archive.

mod archive;
mod walk;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cfleet_runtime::blocking;
use tokio::sync::Mutex;
use tokio::time::timeout;

use self::archive::Packer;
pub use self::archive::{Archive, unpack};
use crate::attempt::Attempt;
use crate::layout::mounted_part;

pub const HOME_MOUNT: &str = "/mnt/home";
/// Docker sends every file, also one that is far too large to keep.
const DOCKER_TIMEOUT: Duration = Duration::from_secs(25);

/// Packs as much of the attempt's home folder as fits in `limit` bytes.
pub async fn pack(attempt: &Arc<Attempt>, limit: usize) -> io::Result<Archive> {
    // An archive is made in memory, so only one is made at a time.
    static TURN: Mutex<()> = Mutex::const_new(());
    let folder = mounted_part(&attempt.folder.home());
    let turn = TURN.lock().await;
    let (walked, _turn) = blocking(move || {
        let mut packer = Packer::new(limit);
        (walk::add_folder(&folder, &mut packer).and_then(|()| packer.finish()), turn)
    })
    .await;
    match walked {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let read = attempt.machine.docker.read_archive(&attempt.name, HOME_MOUNT, move |archive| {
                let mut packer = Packer::new(limit);
                packer.add_archive(archive).and_then(|()| packer.finish())
            });
            timeout(DOCKER_TIMEOUT, read).await??.ok_or_else(|| io::Error::other("its container is gone"))
        }
        walked => walked,
    }
}
