//! What a process and all its descendants use.

use std::fs::{read_dir, read_to_string};

/// Linux reports CPU time in ticks of this rate, whatever the kernel's own rate is.
const TICKS_PER_SECOND: f64 = 100.0;

/// The resources that some processes use, added up.
#[derive(Default)]
pub struct Usage {
    /// The proportional set size, in which a shared page is divided among the processes that use it.
    pub pss_mib: f64,
    /// The sum of each process's highest resident memory.
    pub peak_mib: f64,
    /// The number of open file descriptors.
    pub descriptors: usize,
    /// The CPU time so far, including that of children that have ended.
    pub cpu_seconds: f64,
}

struct Stat {
    id: u32,
    parent: u32,
    ticks: u64,
}

impl Usage {
    /// Measures the processes with these ids, and all of their descendants.
    pub fn of(roots: &[u32]) -> Self {
        let all = Vec::from_iter(
            read_dir("/proc")
                .unwrap()
                .filter_map(|entry| stat(entry.ok()?.file_name().to_str()?.parse().ok()?)),
        );
        let mut usage = Self::default();
        let mut left = Vec::from_iter(all.iter().filter(|one| roots.contains(&one.id)));
        while let Some(process) = left.pop() {
            usage.pss_mib += mib(process.id, "smaps_rollup", "\nPss:").unwrap_or(0.0);
            usage.peak_mib += mib(process.id, "status", "\nVmHWM:").unwrap_or(0.0);
            usage.descriptors += read_dir(format!("/proc/{}/fd", process.id)).map_or(0, Iterator::count);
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

fn mib(id: u32, file: &str, field: &str) -> Option<f64> {
    let fields = read_to_string(format!("/proc/{id}/{file}")).ok()?;
    Some(fields.split_once(field)?.1.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}
