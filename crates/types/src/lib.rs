//! The vocabulary that every part of cfleet shares.
//!
//! Each type checks its value once, when it is parsed, and then travels unchanged through JSON,
//! Postgres, settings and the command line.

#![warn(missing_docs)]

mod backoff;
mod blob;
mod cell;
mod clock;
mod duration;
mod image;
mod json;
mod macros;
mod messages;
mod names;
mod problem;
mod schedule;
mod secret;
pub mod tolerant;

pub use backoff::Backoff;
pub use blob::Blob;
pub use cell::escape_formula;
pub use clock::{TimeOfDay, Zone, between};
pub use duration::HumanDuration;
pub use image::{Image, ImagePrefix};
pub use json::{json_error_message, parse_strictly};
pub use messages::{one_line, shortened};
pub use names::{BaseUrl, EnvName, FileName, Label, Name, PoolName, Text};
pub use problem::Problem;
pub use schedule::{Schedule, WeeklyTimes, Window};
pub use secret::{Fingerprint, Secret, random_bytes};

#[doc(hidden)]
pub mod __macro_support {
    pub use {bytes, postgres_types, serde, utoipa, uuid};

    pub use crate::macros::Parser;
}

/// The number of bytes in a mebibyte.
pub const MIB: usize = 1024 * 1024;

/// Why a piece of text is not a valid value, and what would be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Invalid {
    /// Builds the error "`value` is not `expected`", with the value escaped and shortened.
    pub fn value(value: &str, expected: impl std::fmt::Display) -> Self {
        let shown: String = value.chars().take(60).collect();
        let more = if shown.len() < value.len() { "…" } else { "" };
        Self(format!("{shown:?}{more} is not {expected}"))
    }
}

id! {
    /// The id of a person who logs in to cfleet.
    UserId
}
id! {
    /// The id of a node, which is a machine that runs an agent.
    NodeId
}
id! {
    /// The id of a run or a backtest. It stays the same over all of the instance's attempts.
    InstanceId
}
id! {
    /// The id of one try at running an instance, in one container. The node protocol calls it `instanceId`.
    AttemptId
}
id! {
    /// The id of an agent's data folder. It survives restarts, and is new when the folder is.
    AgentId
}
id! {
    /// The id of one agent process, from its start to its exit.
    SessionId
}

keyword! {
    /// What an instance does: trade until stopped, or compute a result.
    Kind {
        /// The instance keeps going until it is stopped, as a cBot that trades does.
        Run = "run",
        /// The instance computes a result and exits, as a cBot that is tested on past prices does.
        Backtest = "backtest",
    }
}

keyword! {
    /// Which kinds of instance a node takes.
    Mode {
        /// The node takes only runs.
        Run = "Run",
        /// The node takes only backtests.
        Backtest = "Backtest",
        /// The node takes both kinds.
        Mixed = "Mixed",
    }
}

impl Mode {
    /// Whether a node in this mode may be given an instance of this kind.
    pub fn takes(self, kind: Kind) -> bool {
        matches!((self, kind), (Self::Mixed, _) | (Self::Run, Kind::Run) | (Self::Backtest, Kind::Backtest))
    }
}

keyword! {
    /// Something that an agent can do and a legacy agent cannot.
    Capability {
        /// The agent keeps a durable record of each attempt, so it can report phases, halt, and serve logs by offset.
        Attempts = "attempts",
        /// The agent sets environment variables.
        Env = "env",
        /// The agent applies a memory limit that the instance asks for.
        Limits = "limits",
        /// On request, the agent pulls an image that is already present.
        Pull = "pull",
        /// A container ends when its lease does, even if the agent is dead.
        Fence = "fence",
        /// The agent reads the output of the cTrader CLI to learn the cBot's activity, and masks secrets in it. The
        /// name comes from that program's image, `ctrader-console`, and has nothing to do with the web console.
        Console = "console",
        /// The agent keeps files by their digest, so that a start need not carry them.
        Files = "files",
        /// The agent gives a run a home folder, and hands out copies of it.
        Home = "home",
        /// The agent pulls an image ahead of a start.
        Prefetch = "prefetch",
        /// The agent serves the result of cTrader's Monte Carlo test.
        MonteCarlo = "monteCarlo",
    }
}

impl Capability {
    /// Whether release 0.1.0 can read this value.
    pub fn is_in_first_release(self) -> bool {
        !matches!(self, Self::Home | Self::Prefetch | Self::MonteCarlo)
    }
}

keyword! {
    /// What a cBot is doing, as far as the output of the cTrader CLI shows.
    Activity {
        /// The cTrader CLI has not logged in yet.
        Connecting = "connecting",
        /// A run has logged in, and its cBot has yet to start.
        Starting = "starting",
        /// A run's cBot has started, and is connected to its broker.
        Trading = "trading",
        /// The connection to the broker was lost, and the cTrader CLI is trying to restore it.
        Reconnecting = "reconnecting",
        /// The latest login failed, and none has worked since.
        FailingLogin = "failingLogin",
        /// A run's cBot has stopped itself or crashed, and the cTrader CLI has yet to exit.
        Ended = "ended",
        /// A backtest is fetching market data.
        Loading = "loading",
        /// A backtest is running the cBot over the market data.
        Backtesting = "backtesting",
        /// A backtest has written its report, and has yet to exit.
        Reported = "reported",
        /// The node is unreachable, or cannot see the container.
        Unknown = "unknown",
    }
}

impl Activity {
    /// Whether the cBot has got to its work.
    pub fn is_working(self) -> bool {
        matches!(self, Self::Trading | Self::Loading | Self::Backtesting | Self::Reported)
    }

    /// Returns the nearest value that release 0.1.0 can read, if there is one.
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

/// Returns a hint that names the candidate which `typed` most likely meant, to append to an error. The hint is empty
/// if no candidate is close.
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
