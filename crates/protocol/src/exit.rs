//! How a container ended.

use cfleet_ctrader_cli::Ending;
use cfleet_types::{keyword, tolerant};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// The end of a container that has run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "WireExit", into = "WireExit")]
pub struct Exit {
    /// The exit code, which is absent if neither Docker nor the container init knows it.
    pub code: Option<i32>,
    /// What ended the container. The code cannot say, since a bot that is told to stop may exit with 0.
    pub cause: ExitCause,
    /// When the container ended, by the node's clock. It is absent if Docker did not say.
    pub finished_at: Option<DateTime<Utc>>,
    /// What the last lines of the cTrader CLI said, for a coordinator that cannot read the log.
    pub ending: Option<Ending>,
}

impl Exit {
    /// Returns an exit whose time and last lines are unknown.
    pub fn new(code: Option<i32>, cause: ExitCause) -> Self {
        Self { code, cause, finished_at: None, ending: None }
    }
}

keyword! {
    /// What ended a container.
    ExitCause {
        /// The process ended by itself, as far as the agent can tell.
        Own = "own",
        /// A coordinator had it stopped.
        Halted = "halted",
        /// The kernel killed it for exceeding its memory limit.
        OutOfMemory = "outOfMemory",
        /// Its lease ran out, and the container init ended it.
        Fenced = "fenced",
        /// The container is gone, and nothing is known of how it ended.
        Vanished = "vanished",
        /// A reboot, a restart of Docker or a Docker command stopped it.
        Interrupted = "interrupted",
        /// A person stopped it for good with `cfleet-agent stop`.
        StoppedOnNode = "stoppedOnNode",
    }
}

/// An [`Exit`] as it is sent. `cause` has only values that release 0.1.0 can read, and `exact_cause` any other.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireExit {
    code: Option<i32>,
    cause: ExitCause,
    finished_at: Option<DateTime<Utc>>,
    #[serde(default, deserialize_with = "tolerant::optional", skip_serializing_if = "Option::is_none")]
    exact_cause: Option<ExitCause>,
    #[serde(default, deserialize_with = "tolerant::optional", skip_serializing_if = "Option::is_none")]
    ending: Option<Ending>,
}

impl From<WireExit> for Exit {
    fn from(WireExit { code, cause, finished_at, exact_cause, ending }: WireExit) -> Self {
        Self { code, cause: exact_cause.unwrap_or(cause), finished_at, ending }
    }
}

impl From<Exit> for WireExit {
    fn from(Exit { code, cause, finished_at, ending }: Exit) -> Self {
        let (cause, exact_cause) = match cause {
            ExitCause::Interrupted | ExitCause::StoppedOnNode => (ExitCause::Halted, Some(cause)),
            other => (other, None),
        };
        Self { code, cause, finished_at, exact_cause, ending }
    }
}
