//! The JSON of cfleetd's public API, shared by the server and the command line.
//!
//! Requests refuse unknown fields, so that a typo cannot silently change what trades. Replies may
//! gain fields in any release.

mod copy;
mod destinations;
mod instances;
mod library;
mod login;
mod nodes;
mod notifications;
mod status;
mod sweeps;
mod users;

use cfleet_types::{InstanceId, Name, NodeId, keyword};
use chrono::{DateTime, Utc};
pub use copy::*;
pub use destinations::*;
pub use instances::*;
pub use library::*;
pub use login::SavedLogin;
pub use nodes::*;
pub use notifications::*;
use serde::{Deserialize, Serialize};
pub use status::*;
pub use sweeps::*;
pub use users::*;
use utoipa::{IntoParams, ToSchema};

pub const IDEMPOTENCY_KEY_HEADER: &str = "idempotency-key";

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` to get the next page.
    pub next: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// From 1 to 1000; the default is 200.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

impl PageQuery {
    pub const MAX_LIMIT: u32 = 1000;
    pub const LARGEST: Self = Self { limit: Some(Self::MAX_LIMIT), cursor: None };
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub product_version: String,
    pub protocol_version: i32,
}

/// Whether the scheduler is placing work.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub held_since: Option<DateTime<Utc>>,
}

keyword! {
    EventKind {
        NodeRegistered = "node.registered",
        NodeOffline = "node.offline",
        NodeOnline = "node.online",
        NodeReenrolled = "node.reenrolled",
        NodeCordoned = "node.cordoned",
        NodeDraining = "node.draining",
        NodeUncordoned = "node.uncordoned",
        NodeSecretRotated = "node.secretRotated",
        NodeRevoked = "node.revoked",
        NodeDeleted = "node.deleted",
        ClusterHeld = "cluster.held",
        ClusterResumed = "cluster.resumed",
        InstanceQueued = "instance.queued",
        InstanceStarting = "instance.starting",
        InstanceRunning = "instance.running",
        InstanceStopping = "instance.stopping",
        InstanceCompleted = "instance.completed",
        InstanceStopped = "instance.stopped",
        InstanceFailed = "instance.failed",
        /// Something on the timeline that is not a change of state.
        InstanceNote = "instance.note",
        /// Its node was lost, and it is queued again. Otherwise it fails.
        InstanceReclaimed = "instance.reclaimed",
        /// A run's cBot has not been trading for `health.unhealthy_after`.
        InstanceUnhealthy = "instance.unhealthy",
        InstanceHealthy = "instance.healthy",
        SweepRunning = "sweep.running",
        SweepPaused = "sweep.paused",
        SweepCompleted = "sweep.completed",
        SweepCancelled = "sweep.cancelled",
        CopyChanged = "copy.changed",
        CopyInDoubt = "copy.inDoubt",
        CopyCloseRefused = "copy.closeRefused",
        CopyWarning = "copy.warning",
        CopyLockedOut = "copy.lockedOut",
        CopyRefreshFailed = "copy.refreshFailed",
        CopyNameShared = "copy.nameShared",
        /// Only ever a notification.
        WebhookTest = "webhook.test",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub id: i64,
    pub at: DateTime<Utc>,
    pub kind: EventKind,
    pub message: String,
    pub instance_id: Option<InstanceId>,
    pub attempt: Option<AttemptNumber>,
    pub node_id: Option<NodeId>,
    pub profile_id: Option<ProfileId>,
    pub sweep_id: Option<SweepId>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct EventFilter {
    pub kind: Option<EventKind>,
    pub node_id: Option<NodeId>,
    pub instance_id: Option<InstanceId>,
    pub profile_id: Option<ProfileId>,
    pub sweep_id: Option<SweepId>,
}

/// An account may be named by its number, with or without quotes.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a text or a whole number")]
enum TextOrNumber {
    Text(String),
    Number(i64),
}

impl TextOrNumber {
    fn name<E: serde::de::Error>(self) -> Result<Name, E> {
        match self {
            Self::Text(text) => text.parse(),
            Self::Number(number) => number.to_string().parse(),
        }
        .map_err(E::custom)
    }
}

pub fn text_or_number<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Name, D::Error> {
    TextOrNumber::deserialize(deserializer)?.name()
}

fn optional_text_or_number<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Name>, D::Error> {
    Option::deserialize(deserializer)?.map(TextOrNumber::name).transpose()
}
