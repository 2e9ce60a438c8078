//! The kill switch: closing all that an account or one of its bots has open.

use cfleet_types::{InstanceId, id, keyword};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::BrokerAccount;

id! {
    /// The id of a [`Flattening`].
    FlatteningId
}

keyword! {
    /// How far a flattening has come.
    FlatteningState {
        /// It goes on until nothing is left to close.
        Running = "running",
        /// Nothing was left to close, and nothing that could open more.
        Completed = "completed",
        /// A person has ended it.
        Cancelled = "cancelled",
    }
}

/// A stored request to stop an account's trading, or one bot's, and to close its positions.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Flattening {
    /// The flattening's id.
    pub id: FlatteningId,
    /// The account whose positions are closed.
    pub account: BrokerAccount,
    /// The run whose positions alone are closed. It is absent if the whole account is flattened.
    pub run_id: Option<InstanceId>,
    /// That run's name.
    pub run_name: Option<String>,
    /// Who has asked for it, or which limit was reached.
    pub reason: String,
    /// It is `running` until it is `completed` or `cancelled`.
    pub state: FlatteningState,
    /// What the account's host has last reported. It is absent until the account has been read.
    pub progress: Option<FlatteningProgress>,
    /// What it is waiting for, if that is more than the broker's fills.
    pub wait_reason: Option<String>,
    /// When it was last asked for.
    pub asked_at: DateTime<Utc>,
    /// When it ended. This is absent while it is running.
    pub ended_at: Option<DateTime<Utc>>,
}

/// What a flattening has done, and has left to do.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlatteningProgress {
    /// How many positions it has yet to close.
    pub positions: usize,
    /// How many orders it has yet to cancel, or to see filled.
    pub orders: usize,
    /// How many positions have closed since it began.
    pub closed: usize,
    /// Describes each position that stays open, because it is not attributed to the run.
    pub left_open: Vec<String>,
}

impl Flattening {
    /// Names what is flattened.
    pub fn subject(&self) -> String {
        match &self.run_name {
            Some(run) => format!("the run {run} on account {}", self.account),
            None => format!("account {}", self.account),
        }
    }

    /// Says how far it has come, in one line.
    pub fn status_in_words(&self) -> String {
        let FlatteningProgress { positions, orders, closed, .. } = self.progress.clone().unwrap_or_default();
        let counts = match self.state {
            FlatteningState::Completed => format!("Flat. Positions closed: {closed}"),
            FlatteningState::Cancelled => {
                format!("Cancelled. Positions closed: {closed}, left open: {positions}")
            }
            FlatteningState::Running if self.progress.is_none() => "Not begun".into(),
            FlatteningState::Running => {
                format!("Positions closed: {closed}, left: {positions}. Orders left: {orders}")
            }
        };
        self.wait_reason.iter().fold(counts, |text, reason| format!("{text}. {reason}"))
    }
}

/// What a request to flatten all accounts has begun.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Panic {
    /// One flattening for each linked account that cfleet can close positions on.
    pub flattenings: Vec<Flattening>,
    /// A sentence for each account whose positions stay open, which says why.
    pub omissions: Vec<String>,
}
