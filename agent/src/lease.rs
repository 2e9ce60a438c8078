//! Writes the lease file of a failover run, from which the container init learns when to end the container.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::time::Duration;

use cfleet_container_init::{Deadlines, Lease};
use rustix::time::{ClockId, clock_gettime};

use crate::layout::AttemptFolder;

/// A reading of the boot clock, which the container init shares with the agent.
#[derive(Debug, Clone, Copy)]
pub struct BootTime(Duration);

impl BootTime {
    pub fn now() -> Self {
        Self(clock_gettime(ClockId::Boottime).try_into().unwrap_or_default())
    }

    /// Returns the deadlines of a lease that was granted to a heartbeat sent at this time.
    ///
    /// The coordinator counts the same lease from when the heartbeat arrived, which is later. So the container is dead
    /// before the coordinator replaces it.
    pub fn plus(self, lease: cfleet_protocol::Lease) -> Deadlines {
        let after = |millis| self.0.saturating_add(Duration::from_millis(millis));
        Deadlines { term: after(lease.term_after_ms), kill: after(lease.kill_after_ms) }
    }
}

/// Returns the kernel's boot id. It changes at every boot, when the boot clock starts again from zero.
fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

/// Creates the lease file that the container mounts. The lease has expired until it is first renewed.
pub fn create(folder: &AttemptFolder) -> io::Result<()> {
    fs::write(folder.lease(), Lease::new(&boot_id()?, BootTime::now().0).encode())?;
    fs::set_permissions(folder.lease(), Permissions::from_mode(0o644))
}

/// Writes new deadlines in place. It refuses to renew a lease from an earlier boot, whose container is dead.
pub fn renew(folder: &AttemptFolder, deadlines: Deadlines) -> io::Result<()> {
    let mut lease = read_lease(folder)?;
    if !lease.is_from_boot(&boot_id()?) {
        return Err(io::Error::other("the lease is from an earlier boot"));
    }
    lease.deadlines = deadlines;
    File::options().write(true).open(folder.lease())?.write_all_at(lease.encode().as_bytes(), 0)
}

fn read_lease(folder: &AttemptFolder) -> io::Result<Lease> {
    Lease::decode(&fs::read_to_string(folder.lease())?).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Whether the attempt has a lease that was first written before the machine last booted.
pub fn is_from_earlier_boot(folder: &AttemptFolder) -> bool {
    let Ok(lease) = read_lease(folder) else { return false };
    boot_id().is_ok_and(|boot| !lease.is_from_boot(&boot))
}
