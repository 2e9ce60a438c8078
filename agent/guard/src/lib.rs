//! What the agent and the guard agree on: two files, mounted into the container.

use std::time::Duration;

pub const GUARD_PATH: &str = "/.cfleet-guard";
/// Read-only in the container. Holds [`Deadlines`].
pub const LEASE_PATH: &str = "/.cfleet-lease";
/// Empty until the guard ends the container.
pub const VERDICT_PATH: &str = "/.cfleet-verdict";

/// When a container must end, by the kernel's boot clock, which no one can set and which keeps
/// counting through a suspend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Deadlines {
    pub term: Duration,
    pub kill: Duration,
}

/// Changes at every boot, when the boot clock starts again from zero.
pub fn boot_id() -> std::io::Result<String> {
    Ok(std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

impl Deadlines {
    /// A fixed length lets the agent renew in place, even on a full disk. The line is written
    /// twice so that a reader can tell when it has caught a renewal half-way.
    pub fn encode(self, boot_id: &str) -> String {
        format!("{boot_id} {:020} {:020}\n", self.term.as_millis(), self.kill.as_millis()).repeat(2)
    }

    /// `None` for a torn read, or for a lease from before the last boot.
    pub fn decode(text: &str, boot_id: &str) -> Option<Self> {
        let (line, copy) = text.trim_end().split_once('\n')?;
        let (term, kill) = line.strip_prefix(boot_id)?.trim_start().split_once(' ')?;
        let millis = |digits: &str| digits.parse().ok().map(Duration::from_millis);
        (line == copy).then_some(Self { term: millis(term)?, kill: millis(kill)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_lease_from_this_boot_counts() {
        let lease = Deadlines { term: Duration::from_secs(5), kill: Duration::from_secs(7) };
        let text = lease.encode("boot-a");
        assert_eq!(Deadlines::decode(&text, "boot-a"), Some(lease));
        assert_eq!(Deadlines::decode(&text, "boot-b"), None);
        assert_eq!(Deadlines::decode(&text.replacen("5000", "9000", 1), "boot-a"), None);
        assert_eq!(Deadlines::decode("", "boot-a"), None);
    }
}
