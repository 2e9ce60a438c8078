//! The agent's side of the guard: it hands leases to it, and reads its verdict.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use cfleet_container_init::{Deadlines, EndReason, Lease};
use cfleet_runtime::disk;
use rustix::fs::StatVfsMountFlags;
use rustix::time::{ClockId, clock_gettime};

use crate::layout::{AttemptFolder, Layout};

const GUARD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/container_init"));

/// A reading of the boot clock, which the guard shares with the agent.
#[derive(Debug, Clone, Copy)]
pub struct BootTime(Duration);

impl BootTime {
    pub fn now() -> Self {
        Self(clock_gettime(ClockId::Boottime).try_into().unwrap_or_default())
    }

    /// The coordinator counts the same lease from when the heartbeat arrived, which is later.
    pub fn plus(self, lease: cfleet_protocol::Lease) -> Deadlines {
        let after = |millis| self.0.saturating_add(Duration::from_millis(millis));
        Deadlines { term: after(lease.term_after_ms), kill: after(lease.kill_after_ms) }
    }
}

/// It changes at every boot, when the boot clock starts again from zero.
fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

/// The guard is run from the data folder, whose file system may forbid that.
pub fn can_guard(layout: &Layout) -> bool {
    !rustix::fs::statvfs(layout.root()).is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// Creates the files that the container mounts. A lease starts out expired.
pub fn prepare(layout: &Layout, folder: &AttemptFolder, is_fenced: bool) -> io::Result<()> {
    let create = |path: &Path, content: &str, mode| {
        fs::write(path, content)?;
        fs::set_permissions(path, Permissions::from_mode(mode))
    };
    install_guard(layout)?;
    if is_fenced {
        create(&folder.lease(), &Lease::new(&boot_id()?, BootTime::now().0).encode(), 0o644)?;
    }
    create(&folder.verdict(), "", 0o666)
}

/// Replaces the file, not its content, so guards of an earlier release keep running.
fn install_guard(layout: &Layout) -> io::Result<()> {
    let path = layout.guard();
    if disk::if_found(fs::read(&path))?.as_deref() != Some(GUARD) {
        disk::save_as(&path, GUARD, 0o755, None)?;
    }
    Ok(())
}

/// Leaves a lease from an earlier boot as it is, since its container is dead.
pub fn renew(folder: &AttemptFolder, deadlines: Deadlines) -> io::Result<()> {
    let mut lease = read_lease(folder)?;
    if !lease.is_of_boot(&boot_id()?) {
        return Err(io::Error::other("the lease is from an earlier boot"));
    }
    lease.deadlines = deadlines;
    File::options().write(true).open(folder.lease())?.write_all_at(lease.encode().as_bytes(), 0)
}

fn read_lease(folder: &AttemptFolder) -> io::Result<Lease> {
    Lease::decode(&fs::read_to_string(folder.lease())?).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Returns `None` if there was no guard, it recorded nothing, or its file is lost.
pub fn verdict(folder: &AttemptFolder) -> Option<EndReason> {
    EndReason::of_length(fs::metadata(folder.verdict()).ok()?.len())
}

pub fn has_lease_of_earlier_boot(folder: &AttemptFolder) -> bool {
    matches!((read_lease(folder), boot_id()), (Ok(lease), Ok(boot)) if !lease.is_of_boot(&boot))
}
