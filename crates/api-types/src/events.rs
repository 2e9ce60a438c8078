//! What has happened in the cluster.

use cfleet_types::{InstanceId, NodeId, keyword, tolerant};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{AttemptNumber, ProfileId, SweepId};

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
        /// It reports in, but has a problem, cannot be called, or is set aside after a failed start.
        NodeAiling = "node.ailing",
        NodeRecovered = "node.recovered",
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
        /// It is queued again without its user having asked for that.
        InstanceRestarting = "instance.restarting",
        /// A run has completed or stopped without its user having asked for that.
        InstanceEnded = "instance.ended",
        /// A run's node cannot say whether its container is running.
        InstanceUnknown = "instance.unknown",
        /// A run has been waiting to start for `health.unhealthy_after`.
        InstanceWaiting = "instance.waiting",
        /// Event handlers of a run's cBot throw exceptions.
        InstanceCrashing = "instance.crashing",
        /// Something else about a run needs its user's attention.
        InstanceAlert = "instance.alert",
        /// Something is doubtful about what was submitted, or about its result.
        InstanceWarning = "instance.warning",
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
        /// No replica hosts a profile that should be copying.
        CopyUnhosted = "copy.unhosted",
        /// A copy does not have the size or the levels that its source and its rules call for.
        CopyMismatch = "copy.mismatch",
        /// A profile's account is disabled, logged out or unreachable.
        CopyUnreadable = "copy.unreadable",
        /// An account can be read again, or a profile has a host again.
        CopyRecovered = "copy.recovered",
        /// A user's backtests wait because of `storage.max_user_mib`.
        StorageFull = "storage.full",
        /// This is never sent. It stands for a kind that a later release has added.
        Other = "other",
    }
}

impl EventKind {
    /// The nearest kind that release 0.1.0 has. It is a notification there if this is one.
    pub fn in_first_release(self) -> Self {
        match self {
            Self::NodeAiling => Self::NodeOffline,
            Self::NodeRecovered => Self::NodeOnline,
            Self::InstanceRestarting => Self::InstanceReclaimed,
            Self::InstanceEnded
            | Self::InstanceUnknown
            | Self::InstanceWaiting
            | Self::InstanceCrashing
            | Self::InstanceAlert => Self::InstanceUnhealthy,
            Self::InstanceWarning | Self::Other => Self::InstanceNote,
            Self::CopyUnhosted | Self::CopyMismatch | Self::CopyUnreadable | Self::CopyRecovered => {
                Self::CopyWarning
            }
            Self::StorageFull => Self::SweepPaused,
            released => released,
        }
    }

    /// Reads a kind that this release does not know as [`Self::Other`].
    pub(crate) fn tolerant<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(tolerant::optional(deserializer)?.unwrap_or(Self::Other))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub id: i64,
    pub at: DateTime<Utc>,
    #[serde(deserialize_with = "EventKind::tolerant")]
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
