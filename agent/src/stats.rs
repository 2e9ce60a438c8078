//! The machine's load and free space.

use std::io;
use std::path::Path;

use cfleet_protocol::MachineStats;
use cfleet_types::MIB;
use sysinfo::{MINIMUM_CPU_UPDATE_INTERVAL, System};

use crate::layout::Layout;

/// The size and use of a file system, in bytes.
pub struct DiskSpace {
    pub total: u64,
    pub used: u64,
    pub available: u64,
    /// The inodes, which are absent on a file system that has no fixed number of them.
    pub inodes: Option<Inodes>,
}

/// How many files a file system has room for.
#[derive(Clone, Copy)]
pub struct Inodes {
    pub total: u64,
    pub available: u64,
}

impl DiskSpace {
    pub fn at(path: &Path) -> io::Result<Self> {
        let disk = rustix::fs::statvfs(path)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        Ok(Self {
            total: bytes(disk.f_blocks),
            used: bytes(disk.f_blocks.saturating_sub(disk.f_bfree)),
            available: bytes(disk.f_bavail),
            inodes: (disk.f_files > 0).then_some(Inodes { total: disk.f_files, available: disk.f_favail }),
        })
    }
}

/// Returns how much memory the machine has.
pub fn memory_mib() -> i32 {
    let machine = rustix::system::sysinfo();
    (u128::from(machine.totalram) * u128::from(machine.mem_unit) / MIB as u128).try_into().unwrap_or(i32::MAX)
}

/// Measures the load for `GET /api/node/stats`. It blocks for a moment, since CPU use is the difference between two
/// samples.
pub fn measure(layout: &Layout) -> io::Result<MachineStats> {
    let mut system = System::new().map_err(io::Error::other)?;
    system.refresh_cpu_usage();
    std::thread::sleep(MINIMUM_CPU_UPDATE_INTERVAL);
    system.refresh_cpu_usage();
    system.refresh_memory();

    let disk = DiskSpace::at(layout.root())?;
    let cached =
        walkdir::WalkDir::new(layout.caches()).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
    Ok(MachineStats {
        cpu_percent: system.global_cpu_usage().into(),
        mem_used_bytes: system.used_memory(),
        mem_total_bytes: system.total_memory(),
        disk_used_bytes: disk.used,
        disk_total_bytes: disk.total,
        backtest_data_used_bytes: cached
            .filter(|file| file.is_file())
            .map(|file| file.len())
            .fold(0, u64::saturating_add),
    })
}
