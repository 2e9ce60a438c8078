//! What the agent and the guard agree on: the files that are mounted into the container.

use std::time::Duration;

pub const INIT_PATH: &str = "/.cfleet-guard";
/// Only a failover container has this file, which holds its [`Lease`]. It is read-only there.
pub const LEASE_PATH: &str = "/.cfleet-lease";
/// The length of this file is the guard's [`EndReason`].
pub const VERDICT_PATH: &str = "/.cfleet-verdict";

/// This variable is set if the image has a stop signal of its own. Any signal from outside is then a request to stop.
pub const OWN_STOP_SIGNAL_VARIABLE: &str = "CFLEET_IMAGE_STOP_SIGNAL";

/// When a container must end, by the kernel's boot clock, which no one can set and which keeps
/// counting through a suspend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Deadlines {
    pub term: Duration,
    pub kill: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    /// Says when the lease was first written, and never changes. The guard of release 0.1.0 needs it
    /// to be the boot id alone.
    origin: String,
    pub deadlines: Deadlines,
}

impl Lease {
    /// A lease that has expired already.
    pub fn new(boot_id: &str, now: Duration) -> Self {
        let deadlines = Deadlines { term: Duration::ZERO, kill: Duration::ZERO };
        Self { origin: format!("{boot_id}@{}", now.as_millis()), deadlines }
    }

    /// Only the agent can ask this. On a host that is itself a container, the guard reads another boot id.
    pub fn is_of_boot(&self, boot_id: &str) -> bool {
        self.origin.starts_with(boot_id)
    }

    /// A lease that was first written later than `now` is from before the boot clock started again.
    pub fn allows_start_at(&self, now: Duration) -> bool {
        let written_at = self.origin.split_once('@').and_then(|(_, digits)| millis(digits));
        written_at.is_some_and(|written_at| (written_at..self.deadlines.term).contains(&now))
    }

    /// A fixed length lets the agent renew in place, even on a full disk. The line is written
    /// twice so that a reader can tell when it has caught a renewal half-way.
    pub fn encode(&self) -> String {
        let Deadlines { term, kill } = self.deadlines;
        format!("{} {:020} {:020}\n", self.origin, term.as_millis(), kill.as_millis()).repeat(2)
    }

    /// Returns `None` for a torn read.
    pub fn decode(text: &str) -> Option<Self> {
        let (line, copy) = text.trim_end().split_once('\n')?;
        let (origin, deadlines) = line.split_once(' ')?;
        let (term, kill) = deadlines.split_once(' ')?;
        let deadlines = Deadlines { term: millis(term)?, kill: millis(kill)? };
        (line == copy).then(|| Self { origin: origin.to_owned(), deadlines })
    }
}

fn millis(digits: &str) -> Option<Duration> {
    digits.parse().ok().map(Duration::from_millis)
}

/// What the guard last recorded of its command. It is kept as a file's length, since setting that
/// needs no free space and cannot block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EndReason {
    /// The lease ran out. This is all that the guard of release 0.1.0 records.
    Fenced,
    /// The command was started. If the container is dead, it was killed without warning.
    Started,
    /// Something outside the container asked it to stop.
    Signalled,
    /// The command ended by itself, with this status.
    Exited(u8),
}

impl EndReason {
    const FIRST_EXIT_LENGTH: u64 = 256;

    pub fn length(self) -> u64 {
        match self {
            Self::Fenced => 1,
            Self::Started => 2,
            Self::Signalled => 3,
            Self::Exited(status) => Self::FIRST_EXIT_LENGTH + u64::from(status),
        }
    }

    /// Returns `None` if the guard has recorded nothing.
    pub fn of_length(length: u64) -> Option<Self> {
        let exit = length.checked_sub(Self::FIRST_EXIT_LENGTH).and_then(|status| status.try_into().ok());
        let all = [Self::Fenced, Self::Started, Self::Signalled].into_iter().chain(exit.map(Self::Exited));
        all.into_iter().find(|verdict| verdict.length() == length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_lease_that_is_running_now_allows_a_start() {
        let seconds = Duration::from_secs;
        let deadlines = Deadlines { term: seconds(5), kill: seconds(7) };
        let text = Lease { deadlines, ..Lease::new("boot-a", seconds(3)) }.encode();
        let lease = Lease::decode(&text).unwrap();
        assert_eq!([2, 4, 5].map(|now| lease.allows_start_at(seconds(now))), [false, true, false]);
        assert_eq!((lease.is_of_boot("boot-a"), lease.is_of_boot("boot-b")), (true, false));
        assert_eq!(Lease::decode(&text.replacen("5000", "9000", 1)), None);
        assert_eq!(Lease::decode(""), None);
    }

    #[test]
    fn a_lease_of_the_first_release_keeps_its_form() {
        let text = "boot-a 00000000000000005000 00000000000000007000\n".repeat(2);
        assert_eq!(Lease::decode(&text).unwrap().encode(), text);
    }

    #[test]
    fn a_verdict_is_read_back_from_its_length() {
        for verdict in [
            EndReason::Fenced,
            EndReason::Started,
            EndReason::Signalled,
            EndReason::Exited(0),
            EndReason::Exited(255),
        ] {
            assert_eq!(EndReason::of_length(verdict.length()), Some(verdict));
        }
        assert_eq!([0, 4, 512].map(EndReason::of_length), [None; 3]);
    }
}
