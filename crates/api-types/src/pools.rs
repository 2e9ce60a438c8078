//! Pools of disposable backtest nodes, and the join tokens with which nodes enrol.

use cfleet_types::{HumanDuration, Label, Mode, Name, PoolName, Secret, id, keyword};
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

keyword! {
    /// What starts and ends a pool's machines.
    PoolProvider {
        /// An EC2 Auto Scaling group does.
        Aws = "aws",
        /// A program of the operator's does.
        Command = "command",
        /// An outside autoscaler does, which follows a metric.
        Metric = "metric",
    }
}

/// A set of backtest nodes that grows and shrinks with the queue.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// Its name in the coordinators' settings.
    pub name: PoolName,
    /// What starts and ends its machines: `aws`, a `command`, or an outside autoscaler that follows a `metric`.
    pub provider: PoolProvider,
    /// It keeps this many nodes even while nothing is queued.
    pub min_nodes: u32,
    /// It never grows beyond this many machines.
    pub max_nodes: u32,
    /// How many machines it has, counting those that are booting or have only been asked for.
    pub size: u32,
    /// How many of those have joined as nodes.
    pub joined: u32,
    /// How many nodes the work calls for, within its limits.
    pub wanted: u32,
    /// How many hours its machines have run today, in all. The day is UTC's.
    pub node_hours_today: Decimal,
    /// It is emptied once `nodeHoursToday` reaches this.
    pub max_node_hours_a_day: Decimal,
    /// Why it cannot grow as the work calls for. It is absent if nothing is wrong.
    pub problem: Option<String>,
    /// Its latest changes of size, newest first.
    pub changes: Vec<PoolChange>,
}

/// One change of a pool's size.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PoolChange {
    /// When it was made.
    pub at: DateTime<Utc>,
    /// The size afterwards.
    pub size: i32,
    /// Why it was made, for people to read.
    pub reason: String,
}

id! {
    /// The id of a join token that an admin has made.
    JoinTokenId
}

/// A request for a token with which agents can enrol as new nodes.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewJoinToken {
    /// A name for the token, which must be unique.
    pub name: Name,
    /// How long it lasts. By default, it lasts until it is revoked.
    pub expires_in: Option<HumanDuration>,
    /// How many nodes it can enrol. By default, there is no limit.
    pub max_uses: Option<u16>,
    /// The pool that its nodes belong to. They then take only backtests, and by default have the pool's labels.
    pub pool: Option<PoolName>,
    /// The mode of its nodes, whatever their agents announce.
    pub mode: Option<Mode>,
    /// The labels of its nodes, whatever their agents announce.
    pub labels: Option<Vec<Label>>,
}

/// A join token, without its secret.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct JoinToken {
    /// The token's id.
    pub id: JoinTokenId,
    /// The token's name.
    pub name: Name,
    /// When it stops working. It is absent if it lasts until it is revoked.
    pub expires_at: Option<DateTime<Utc>>,
    /// How many nodes it can enrol in all. It is absent if there is no limit.
    pub max_uses: Option<i32>,
    /// How many nodes it has enrolled.
    pub uses: i32,
    /// The pool that its nodes belong to, if any.
    pub pool: Option<PoolName>,
    /// The mode of its nodes. It is absent if their agents choose.
    pub mode: Option<Mode>,
    /// The labels of its nodes. It is absent if their agents choose.
    pub labels: Option<Vec<Label>>,
    /// When it was made.
    pub created_at: DateTime<Utc>,
}

impl JoinToken {
    /// Says what the token forces on its nodes, or returns `None` if their agents choose everything.
    pub fn limits_in_words(&self) -> Option<String> {
        let pool = self.pool.as_ref().map(|pool| format!("pool {pool}"));
        let mode = self.mode.map(|mode| format!("mode {mode}"));
        let labels = self.labels.as_ref().map(|labels| match &labels[..] {
            [] => "no labels".to_owned(),
            _ => format!("labels {}", Vec::from_iter(labels.iter().map(Label::as_str)).join(" ")),
        });
        [pool, mode, labels].into_iter().flatten().reduce(|all, next| format!("{all}, {next}"))
    }

    /// Says how often it has been used, and how often it may be.
    pub fn uses_in_words(&self) -> String {
        self.max_uses.map_or(self.uses.to_string(), |most| format!("{} of {most}", self.uses))
    }
}

/// A join token that has just been made.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct IssuedJoinToken {
    /// What an agent is to give as its join token. It is never shown again.
    pub token: Secret,
    /// What the list of tokens shows of it.
    #[serde(flatten)]
    pub details: JoinToken,
}
