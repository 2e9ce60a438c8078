//! What the agent and the container init agree on: the files that are mounted into the container.
//!
//! The container init is the first process of a container, and is this crate's binary. The paths and file formats here
//! never change, because a new agent resumes the containers that an old one started.

#![warn(missing_docs)]

use std::time::Duration;

/// Where the container init's executable is mounted in the container.
pub const INIT_PATH: &str = "/.cfleet-guard";
/// With this as its first argument, the executable is a command that tries a container's files, and is no init.
pub const SELF_TEST_FLAG: &str = "--cfleet-self-test";
/// The read-only file that contains the container's [`Lease`]. Only the container of a failover run has it.
pub const LEASE_PATH: &str = "/.cfleet-lease";
/// The file in which the container init records an [`EndReason`], as the file's length.
pub const VERDICT_PATH: &str = "/.cfleet-verdict";

/// This variable is set if the image has a stop signal of its own. Any signal from outside is then a request to stop.
pub const OWN_STOP_SIGNAL_VARIABLE: &str = "CFLEET_IMAGE_STOP_SIGNAL";

/// When a container must end. The times are readings of the kernel's boot clock, which no one can set and which keeps
/// counting through a suspend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Deadlines {
    /// When the command is sent SIGTERM.
    pub term: Duration,
    /// When the container init exits, which makes the kernel kill every process that is left.
    pub kill: Duration,
}

/// The permission for a failover run's container to go on running. The agent renews it after each heartbeat that grants
/// one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    /// The boot id and the time at which the lease was first written. It never changes, because the container init of
    /// release 0.1.0 needs its lease to keep the boot id alone here.
    origin: String,
    /// When the container must end unless the lease is renewed.
    pub deadlines: Deadlines,
}

impl Lease {
    /// Returns a lease that has expired already, so that nothing starts before the first renewal.
    pub fn new(boot_id: &str, now: Duration) -> Self {
        let deadlines = Deadlines { term: Duration::ZERO, kill: Duration::ZERO };
        Self { origin: format!("{boot_id}@{}", now.as_millis()), deadlines }
    }

    /// Whether the lease was first written during the boot with this id.
    ///
    /// Only the agent can ask this. On a machine that is itself a container, the container init reads another boot id.
    pub fn is_from_boot(&self, boot_id: &str) -> bool {
        self.origin.starts_with(boot_id)
    }

    /// Whether the lease is in force at `now`. A lease that was first written later than `now` is from before the boot
    /// clock started again, and allows nothing.
    pub fn allows_start_at(&self, now: Duration) -> bool {
        let written_at = self.origin.split_once('@').and_then(|(_, digits)| parse_millis(digits));
        written_at.is_some_and(|written_at| written_at <= now && now < self.deadlines.term)
    }

    /// Returns the content of the lease file.
    ///
    /// A fixed length lets the agent renew in place, even on a full disk. The line is written twice so that a reader
    /// can tell when it has caught a renewal half-way.
    pub fn encode(&self) -> String {
        let Deadlines { term, kill } = self.deadlines;
        format!("{} {:020} {:020}\n", self.origin, term.as_millis(), kill.as_millis()).repeat(2)
    }

    /// Parses the lease file. Returns `None` if it is malformed, or was read in the middle of a renewal.
    pub fn decode(text: &str) -> Option<Self> {
        let (line, copy) = text.trim_end().split_once('\n')?;
        let (origin, deadlines) = line.split_once(' ')?;
        let (term, kill) = deadlines.split_once(' ')?;
        let deadlines = Deadlines { term: parse_millis(term)?, kill: parse_millis(kill)? };
        (line == copy).then(|| Self { origin: origin.to_owned(), deadlines })
    }
}

fn parse_millis(digits: &str) -> Option<Duration> {
    digits.parse().ok().map(Duration::from_millis)
}

/// What the container init last recorded about its command. It is stored as a file's length, since setting that needs
/// no free space and cannot block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EndReason {
    /// The lease ran out. This is all that the container init of release 0.1.0 records.
    Fenced,
    /// The command was started. If the container is dead, it was killed without warning.
    Started,
    /// Something outside the container asked it to stop.
    Signalled,
    /// The lease ran out, and the command then exited with 0.
    FencedCleanly,
    /// Something outside the container asked it to stop, and the command then exited with 0.
    SignalledCleanly,
    /// The command ended by itself, with this status.
    Exited(u8),
}

impl EndReason {
    const FIRST_EXIT_LENGTH: u64 = 256;

    /// Returns the length of the file that records this reason.
    pub fn length(self) -> u64 {
        match self {
            Self::Fenced => 1,
            Self::Started => 2,
            Self::Signalled => 3,
            Self::FencedCleanly => 4,
            Self::SignalledCleanly => 5,
            Self::Exited(status) => Self::FIRST_EXIT_LENGTH + u64::from(status),
        }
    }

    /// Reads a reason from the file's length. Returns `None` if the container init has recorded nothing.
    pub fn from_length(length: u64) -> Option<Self> {
        match length.checked_sub(Self::FIRST_EXIT_LENGTH) {
            Some(status) => status.try_into().ok().map(Self::Exited),
            None => {
                [Self::Fenced, Self::Started, Self::Signalled, Self::FencedCleanly, Self::SignalledCleanly]
                    .into_iter()
                    .find(|reason| reason.length() == length)
            }
        }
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
        assert!(lease.is_from_boot("boot-a"));
        assert!(!lease.is_from_boot("boot-b"));
        assert_eq!(Lease::decode(&text.replacen("5000", "9000", 1)), None);
        assert_eq!(Lease::decode(""), None);
    }

    #[test]
    fn a_lease_of_the_first_release_keeps_its_form() {
        let text = "boot-a 00000000000000005000 00000000000000007000\n".repeat(2);
        assert_eq!(Lease::decode(&text).unwrap().encode(), text);
    }

    #[test]
    fn an_end_reason_is_read_back_from_its_length() {
        for reason in [
            EndReason::Fenced,
            EndReason::Started,
            EndReason::Signalled,
            EndReason::FencedCleanly,
            EndReason::SignalledCleanly,
            EndReason::Exited(0),
            EndReason::Exited(255),
        ] {
            assert_eq!(EndReason::from_length(reason.length()), Some(reason));
        }
        assert_eq!([0, 6, 512].map(EndReason::from_length), [None; 3]);
    }
}
