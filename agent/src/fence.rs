//! The agent's side of the fence: it hands leases to the guard inside a failover container.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::time::Duration;

use cfleet_guard::{Deadlines, boot_id};
use cfleet_protocol::Lease;
use cfleet_service::disk;
use rustix::time::{ClockId, clock_gettime};

use crate::layout::{AttemptFolder, Layout};

const GUARD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guard"));

/// A reading of the boot clock, which the guard shares with the agent.
#[derive(Debug, Clone, Copy)]
pub struct BootTime(Duration);

impl BootTime {
    pub fn now() -> Self {
        Self(clock_gettime(ClockId::Boottime).try_into().unwrap_or_default())
    }

    /// The coordinator counts the same lease from when the heartbeat arrived, which is later.
    pub fn plus(self, lease: Lease) -> Deadlines {
        let after = |millis| self.0.saturating_add(Duration::from_millis(millis));
        Deadlines { term: after(lease.term_after_ms), kill: after(lease.kill_after_ms) }
    }
}

/// Creates the files that the container mounts. The lease starts out expired.
pub fn prepare(layout: &Layout, folder: &AttemptFolder) -> io::Result<()> {
    install_guard(layout)?;
    let expired = Deadlines { term: Duration::ZERO, kill: Duration::ZERO };
    for (path, content, mode) in
        [(folder.lease(), expired.encode(&boot_id()?), 0o644), (folder.verdict(), String::new(), 0o666)]
    {
        fs::write(&path, content)?;
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
    }
    Ok(())
}

/// Replaces the file, not its content, so guards of an earlier release keep running.
fn install_guard(layout: &Layout) -> io::Result<()> {
    let path = layout.guard();
    if disk::if_found(fs::read(&path))?.as_deref() != Some(GUARD) {
        disk::save_as(&path, GUARD, 0o755, None)?;
    }
    Ok(())
}

pub fn renew(folder: &AttemptFolder, deadlines: Deadlines) -> io::Result<()> {
    File::options()
        .write(true)
        .open(folder.lease())?
        .write_all_at(deadlines.encode(&boot_id()?).as_bytes(), 0)
}

/// Whether a guarded container's lease ended it, or was itself lost to a reboot or with the disk.
pub fn has_tripped(folder: &AttemptFolder) -> bool {
    let is_current = |lease: String| boot_id().is_ok_and(|boot| lease.starts_with(&boot));
    fs::metadata(folder.verdict()).is_ok_and(|verdict| verdict.len() > 0)
        || !fs::read_to_string(folder.lease()).is_ok_and(is_current)
}
