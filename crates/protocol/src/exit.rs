//! How a container ended.

use cfleet_ctrader_cli::Ending;
use cfleet_types::{keyword, tolerant};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "WireExit", into = "WireExit")]
pub struct Exit {
    pub code: Option<i32>,
    pub cause: ExitCause,
    /// This is by the node's clock.
    pub finished_at: Option<DateTime<Utc>>,
    /// What a console's last lines said, for a coordinator that cannot read the log.
    pub ending: Option<Ending>,
}

impl Exit {
    pub fn new(code: Option<i32>, cause: ExitCause) -> Self {
        Self { code, cause, finished_at: None, ending: None }
    }
}

keyword! {
    ExitCause {
        /// The process ended by itself, as far as the agent can tell.
        Own = "own",
        /// A coordinator had it stopped.
        Halted = "halted",
        OutOfMemory = "outOfMemory",
        /// Its lease ran out and the guard ended it.
        Fenced = "fenced",
        /// The container is gone, and nothing is known of how it ended.
        Vanished = "vanished",
        /// A reboot, a restart of Docker or a Docker command stopped it.
        Interrupted = "interrupted",
        /// A person stopped it for good with `cfleet-agent stop`.
        StoppedOnNode = "stoppedOnNode",
    }
}

/// `cause` holds only values that release 0.1.0 can read, and `exact_cause` any other.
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
