//! Installs the container init for containers to mount, and reads what it has recorded.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;

use cfleet_container_init::EndReason;
use cfleet_runtime::disk;
use rustix::fs::StatVfsMountFlags;

use crate::layout::{AttemptFolder, Layout};

/// The static executable that the build script has compiled.
const EXECUTABLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/container_init"));

/// Whether the init can be executed. It is run from the data folder, whose file system may forbid that.
pub fn can_run(layout: &Layout) -> bool {
    !rustix::fs::statvfs(layout.root()).is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// Writes the executable into the data folder, unless it is there already.
///
/// It replaces the file, not its content, so the inits of an earlier release keep running.
pub fn install(layout: &Layout) -> io::Result<()> {
    let path = layout.container_init();
    if disk::if_found(fs::read(&path))?.as_deref() != Some(EXECUTABLE) {
        disk::save_as(&path, EXECUTABLE, 0o755, None)?;
    }
    Ok(())
}

/// Creates the empty file in which the init records an [`EndReason`]. Anyone may write to it, since the container's
/// user may be any.
pub fn create_verdict_file(folder: &AttemptFolder) -> io::Result<()> {
    fs::write(folder.verdict(), "")?;
    fs::set_permissions(folder.verdict(), Permissions::from_mode(0o666))
}

/// Returns what the init has recorded, or `None` if there was no init, it recorded nothing, or its file is lost.
pub fn end_reason(folder: &AttemptFolder) -> Option<EndReason> {
    EndReason::from_length(fs::metadata(folder.verdict()).ok()?.len())
}
