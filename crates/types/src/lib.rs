//! The vocabulary that every part of cfleet shares.
//!
//! Each type checks its value once, when it is parsed, and then travels unchanged through JSON,
//! Postgres, settings and the command line.

mod backoff;
mod blob;
mod cell;
mod duration;
mod image;
mod macros;
mod messages;
mod names;
mod problem;
mod secret;
pub mod tolerant;

pub use backoff::Backoff;
pub use blob::Blob;
pub use cell::escape_formula;
pub use duration::HumanDuration;
pub use image::{Image, ImagePrefix};
pub use messages::{json_error_message, one_line};
pub use names::{BaseUrl, EnvName, FileName, Label, Name, Text};
pub use problem::Problem;
pub use secret::{Fingerprint, Secret, random_bytes};

#[doc(hidden)]
pub mod __macro_support {
    pub use {bytes, postgres_types, serde, utoipa, uuid};

    pub use crate::macros::Parser;
}

pub const MIB: usize = 1024 * 1024;

/// Why a piece of text is not a valid value, and what would be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Invalid {
    /// "`value` is not `expected`", with the value escaped and shortened.
    pub fn value(value: &str, expected: impl std::fmt::Display) -> Self {
        let shown: String = value.chars().take(60).collect();
        let more = if shown.len() < value.len() { "…" } else { "" };
        Self(format!("{shown:?}{more} is not {expected}"))
    }
}

id!(UserId);
id!(NodeId);
id!(InstanceId);
id! {
    /// One try at running an instance. The node protocol calls it `instanceId`.
    AttemptId
}
id! {
    /// An agent's disk: it survives restarts, and is new when the data folder is.
    AgentId
}
id! {
    /// One agent process, from start to exit.
    SessionId
}

keyword! {
    /// What an instance does: trade until stopped, or compute a result.
    Kind { Run = "run", Backtest = "backtest" }
}

keyword! {
    /// Which kinds of instance a node takes.
    Mode { Run = "Run", Backtest = "Backtest", Mixed = "Mixed" }
}

impl Mode {
    pub fn takes(self, kind: Kind) -> bool {
        matches!((self, kind), (Self::Mixed, _) | (Self::Run, Kind::Run) | (Self::Backtest, Kind::Backtest))
    }
}

keyword! {
    /// Something an agent can do beyond protocol 1.
    Capability {
        /// Keeps a durable record of each attempt: phases, halting, and logs by offset.
        Attempts = "attempts",
        /// Sets environment variables.
        Env = "env",
        /// Applies a memory limit that the instance asks for.
        Limits = "limits",
        /// Pulls an image that is already present, on request.
        Pull = "pull",
        /// Ends a container when its lease does, even with the agent dead.
        Fence = "fence",
        /// Reads the output of cTrader's console for a pulse, and masks secrets in it.
        Console = "console",
        /// Keeps files by their digest, so that a start need not carry them.
        Files = "files",
        /// Gives a run a home folder, and hands out copies of it.
        Home = "home",
        /// Pulls an image ahead of a start.
        Prefetch = "prefetch",
    }
}

impl Capability {
    /// Whether release 0.1.0 can read this value.
    pub fn is_in_first_release(self) -> bool {
        !matches!(self, Self::Home | Self::Prefetch)
    }
}

keyword! {
    /// What a cBot is doing, as far as its console's output tells.
    Activity {
        Connecting = "connecting",
        /// A run has logged in, and its cBot has yet to start.
        Starting = "starting",
        Trading = "trading",
        Reconnecting = "reconnecting",
        FailingLogin = "failingLogin",
        /// A run's cBot has stopped itself or crashed, and its console has yet to exit.
        Ended = "ended",
        /// A backtest is fetching market data.
        Loading = "loading",
        Backtesting = "backtesting",
        /// A backtest has written its report, and has yet to exit.
        Reported = "reported",
        /// Its node is unreachable, or cannot see the container.
        Unknown = "unknown",
    }
}

impl Activity {
    /// Whether the cBot has got to its work.
    pub fn is_working(self) -> bool {
        matches!(self, Self::Trading | Self::Loading | Self::Backtesting | Self::Reported)
    }

    /// The nearest value that release 0.1.0 can read.
    pub fn in_first_release(self) -> Option<Self> {
        match self {
            Self::Starting | Self::Ended => Some(Self::Connecting),
            Self::Unknown => None,
            other => Some(other),
        }
    }

    /// Completes the sentence "The cBot is …".
    pub fn in_words(self) -> &'static str {
        match self {
            Self::FailingLogin => "failing to log in",
            Self::Loading => "loading market data",
            Self::Starting => "logged in but not started",
            Self::Unknown => "in an unknown state",
            Self::Reported | Self::Ended => "finishing",
            other => other.as_str(),
        }
    }
}

/// The candidate that `typed` most likely meant, as a sentence to append to an error.
pub fn did_you_mean<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&typed, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= 1 + typed.len() / 4)
        .min()
        .map(|(_, candidate)| format!(" (did you mean `{candidate}`?)"))
        .unwrap_or_default()
}
