//! What a process and all its descendants use.

use std::fs::{read_dir, read_to_string};

/// Linux counts CPU time in these, whatever the kernel's own rate.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Usage {
    pub pss_mib: f64,
    /// With that of children that have ended.
    pub cpu_seconds: f64,
}

struct Stat {
    id: u32,
    parent: u32,
    ticks: u64,
}

impl Usage {
    pub fn of(roots: &[u32]) -> Self {
        let all = Vec::from_iter(
            read_dir("/proc")
                .unwrap()
                .filter_map(|entry| stat(entry.ok()?.file_name().to_str()?.parse().ok()?)),
        );
        let (mut usage, mut left) = (
            Self { pss_mib: 0.0, cpu_seconds: 0.0 },
            Vec::from_iter(all.iter().filter(|one| roots.contains(&one.id))),
        );
        while let Some(process) = left.pop() {
            usage.pss_mib += pss_kib(process.id).unwrap_or(0.0) / 1024.0;
            usage.cpu_seconds += process.ticks as f64 / TICKS_PER_SECOND;
            left.extend(all.iter().filter(|other| other.parent == process.id));
        }
        usage
    }
}

fn stat(id: u32) -> Option<Stat> {
    let line = read_to_string(format!("/proc/{id}/stat")).ok()?;
    let fields = Vec::from_iter(line.rsplit_once(')')?.1.split_whitespace());
    Some(Stat {
        id,
        parent: fields[1].parse().ok()?,
        ticks: fields[11..15].iter().filter_map(|ticks| ticks.parse::<u64>().ok()).sum(),
    })
}

fn pss_kib(id: u32) -> Option<f64> {
    let rollup = read_to_string(format!("/proc/{id}/smaps_rollup")).ok()?;
    rollup.split_once("\nPss:")?.1.split_whitespace().next()?.parse().ok()
}
