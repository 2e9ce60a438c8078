//! Events, which record what has happened in the cluster.

use cfleet_types::{InstanceId, NodeId, keyword, tolerant};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{AttemptNumber, BrokerAccountId, ProfileId, SweepId};

keyword! {
    /// What an event is about. The part of its name before the dot names the subject.
    EventKind {
        /// A node has joined the cluster, by itself or because an admin added it.
        NodeRegistered = "node.registered",
        /// A node has not been heard from for too long, and counts as unreachable.
        NodeOffline = "node.offline",
        /// A node that was unreachable has been heard from again.
        NodeOnline = "node.online",
        /// Another agent has enrolled under an existing node's name.
        NodeReenrolled = "node.reenrolled",
        /// A node has been told to take no new work, and keeps what it has.
        NodeCordoned = "node.cordoned",
        /// A node has been told to take no new work, and to move its runs to other nodes.
        NodeDraining = "node.draining",
        /// A node that was cordoned or draining takes new work again.
        NodeUncordoned = "node.uncordoned",
        /// A node has a new secret.
        NodeSecretRotated = "node.secretRotated",
        /// A node's secret is no longer accepted.
        NodeRevoked = "node.revoked",
        /// A node has been removed from the cluster.
        NodeDeleted = "node.deleted",
        /// A node is degraded. It sends heartbeats, but it has a problem, cannot be called, or is set aside after a
        /// failed start.
        NodeAiling = "node.ailing",
        /// A node that was degraded takes work again.
        NodeRecovered = "node.recovered",
        /// A pool's provider fails, one of its machines has not joined, or it has used up the day's node-hours.
        NodePoolAlert = "node.poolAlert",
        /// The whole cluster has been put on hold.
        ClusterHeld = "cluster.held",
        /// The hold on the cluster has been lifted.
        ClusterResumed = "cluster.resumed",
        /// An instance has been put into the queue.
        InstanceQueued = "instance.queued",
        /// An instance has been placed on a node.
        InstanceStarting = "instance.starting",
        /// An instance's container has started.
        InstanceRunning = "instance.running",
        /// An instance's container is being stopped.
        InstanceStopping = "instance.stopping",
        /// An instance has finished its work.
        InstanceCompleted = "instance.completed",
        /// An instance has been stopped.
        InstanceStopped = "instance.stopped",
        /// An instance has failed, and is not tried again by itself.
        InstanceFailed = "instance.failed",
        /// Something has happened to an instance that is not a change of its state.
        InstanceNote = "instance.note",
        /// An instance's node was lost, and the instance is queued again. One that is not queued again fails instead.
        InstanceReclaimed = "instance.reclaimed",
        /// A run's cBot has not been trading for `health.unhealthy_after`.
        InstanceUnhealthy = "instance.unhealthy",
        /// A run that was unhealthy or unknown is well again.
        InstanceHealthy = "instance.healthy",
        /// An instance is queued again without its user having asked for that.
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
        /// A run has a new revision.
        InstanceRevised = "instance.revised",
        /// A rollout could not update a run, or could not roll one back.
        RolloutFailed = "rollout.failed",
        /// A sweep has been created or resumed.
        SweepRunning = "sweep.running",
        /// A sweep has been paused by its user, or has paused itself because of a problem.
        SweepPaused = "sweep.paused",
        /// All members of a sweep have ended.
        SweepCompleted = "sweep.completed",
        /// A sweep has been cancelled.
        SweepCancelled = "sweep.cancelled",
        /// The mode of a copy profile, or of one of its destinations, has been changed.
        CopyChanged = "copy.changed",
        /// A colleague has stopped, paused or flattened a copy profile, or one of its destinations.
        CopyChangedByColleague = "copy.changedByColleague",
        /// A copied order got no answer, and the broker has no trace of it. A person has to check it.
        CopyInDoubt = "copy.inDoubt",
        /// The broker has refused to close a copy.
        CopyCloseRefused = "copy.closeRefused",
        /// A destination's guard has raised a warning.
        CopyWarning = "copy.warning",
        /// A guard has locked a destination out, so that it opens no new copies.
        CopyLockedOut = "copy.lockedOut",
        /// The tokens of a link to broker accounts cannot be refreshed.
        CopyRefreshFailed = "copy.refreshFailed",
        /// Two replicas have the same `copy.node_name`.
        CopyNameShared = "copy.nameShared",
        /// A user has tested a webhook. Only a notification has this kind, and never an event.
        WebhookTest = "webhook.test",
        /// No replica hosts a profile that should be copying.
        CopyUnhosted = "copy.unhosted",
        /// A copy does not have the size or the levels that its source and its rules call for.
        CopyMismatch = "copy.mismatch",
        /// A profile's account is disabled, logged out or unreachable.
        CopyUnreadable = "copy.unreadable",
        /// An account can be read again, or a profile has a host again.
        CopyRecovered = "copy.recovered",
        /// A watched account's guard has raised a warning.
        AccountWarning = "account.warning",
        /// A guard has locked a watched account out, and flattens it.
        AccountLockedOut = "account.lockedOut",
        /// A watched account's guards have been unable to judge it for 30 seconds.
        AccountUnguarded = "account.unguarded",
        /// The guards of such an account can judge it again.
        AccountRecovered = "account.recovered",
        /// A flattening has been asked for, or cancelled.
        AccountFlattening = "account.flattening",
        /// A flattening is unfinished after 30 seconds.
        AccountNotFlat = "account.notFlat",
        /// A flattening has completed.
        AccountFlat = "account.flat",
        /// A watched account's day has ended, and its user has asked for a summary.
        AccountSummary = "account.summary",
        /// A user's backtests wait because of `storage.max_user_mib`.
        StorageFull = "storage.full",
        /// This is never sent. It stands for a kind that a later release has added.
        Other = "other",
    }
}

impl EventKind {
    /// Whether the kind is about a node itself, and not about work that runs on one.
    pub fn is_about_node(self) -> bool {
        matches!(
            self,
            Self::NodeRegistered
                | Self::NodeOffline
                | Self::NodeOnline
                | Self::NodeReenrolled
                | Self::NodeCordoned
                | Self::NodeDraining
                | Self::NodeUncordoned
                | Self::NodeSecretRotated
                | Self::NodeRevoked
                | Self::NodeDeleted
                | Self::NodeAiling
                | Self::NodeRecovered
                | Self::NodePoolAlert
        )
    }

    /// Returns the nearest kind that release 0.1.0 has, which notifies in that release if this kind notifies.
    ///
    /// Replicas and clients of that release cannot read other kinds, so each kind that is added needs an arm here.
    pub fn in_first_release(self) -> Self {
        match self {
            Self::NodeAiling | Self::NodePoolAlert => Self::NodeOffline,
            Self::NodeRecovered => Self::NodeOnline,
            Self::InstanceRestarting => Self::InstanceReclaimed,
            Self::InstanceEnded
            | Self::InstanceUnknown
            | Self::InstanceWaiting
            | Self::InstanceCrashing
            | Self::RolloutFailed
            | Self::InstanceAlert => Self::InstanceUnhealthy,
            Self::InstanceWarning | Self::InstanceRevised | Self::Other => Self::InstanceNote,
            Self::CopyChangedByColleague
            | Self::CopyUnhosted
            | Self::CopyMismatch
            | Self::CopyUnreadable
            | Self::CopyRecovered => Self::CopyWarning,
            Self::StorageFull => Self::SweepPaused,
            Self::AccountLockedOut => Self::CopyLockedOut,
            Self::AccountWarning
            | Self::AccountUnguarded
            | Self::AccountRecovered
            | Self::AccountFlattening
            | Self::AccountNotFlat
            | Self::AccountFlat
            | Self::AccountSummary => Self::CopyWarning,
            released => released,
        }
    }

    /// Reads a kind that this release does not know as [`Self::Other`].
    pub(crate) fn tolerant<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(tolerant::optional(deserializer)?.unwrap_or(Self::Other))
    }
}

/// Something that has happened to a node, an instance, a sweep, a copy profile or the whole cluster.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    /// A number that is higher for later events.
    pub id: i64,
    /// When it happened, by the database's clock.
    pub at: DateTime<Utc>,
    /// What sort of event it is. Later releases may add kinds.
    #[serde(deserialize_with = "EventKind::tolerant")]
    pub kind: EventKind,
    /// A description for people to read. Its wording may change.
    pub message: String,
    /// The instance that it is about, if any.
    pub instance_id: Option<InstanceId>,
    /// The number of that instance's attempt, if it is about one attempt.
    pub attempt: Option<AttemptNumber>,
    /// The node that it is about, or that the attempt was placed on.
    pub node_id: Option<NodeId>,
    /// The copy profile that it is about, if any.
    pub profile_id: Option<ProfileId>,
    /// The sweep that it is about, if any.
    pub sweep_id: Option<SweepId>,
    /// The linked account that it is about, if any.
    pub account_id: Option<BrokerAccountId>,
}

/// Narrows a list of events. An event must match every field that is given.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct EventFilter {
    /// Lists only the events of this kind.
    pub kind: Option<EventKind>,
    /// Lists only the events of this node itself, without those of the instances that ran on it.
    pub node_id: Option<NodeId>,
    /// Lists only the events of this instance.
    pub instance_id: Option<InstanceId>,
    /// Lists only the events of this copy profile.
    pub profile_id: Option<ProfileId>,
    /// Lists only the events of this sweep itself, without those of its members.
    pub sweep_id: Option<SweepId>,
}

#[test]
fn a_kind_is_about_a_node_exactly_if_its_name_says_so() {
    for kind in EventKind::ALL {
        assert_eq!(kind.is_about_node(), kind.as_str().starts_with("node."), "{kind}");
    }
}
