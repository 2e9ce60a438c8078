//! Which events notify someone, how often, and in which words.

use cfleet_api_types::{Event, EventKind};
use cfleet_types::UserId;
use serde::Serialize;
use uuid::Uuid;

/// How many notifications one topic may cause within `notifications.quiet_period`.
pub const NOTIFICATIONS_PER_PERIOD: i32 = 3;

/// Whether the events of a kind notify anyone.
///
/// Whatever the rule, the events of a sweep's members and of the coordinator's own instances never do.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum NotificationRule {
    Never,
    Always,
    /// The event can repeat quickly, so its topic limits how often it notifies.
    Limited(Topic),
    /// The event notifies only if its sweep paused itself. A person who paused a sweep knows that.
    IfSweepPausedItself,
}

/// A series of events about one node or one instance, which share [`NOTIFICATIONS_PER_PERIOD`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Topic {
    pub subject: Subject,
    /// The name tells apart the topics of one subject, whose main topic has none. It goes into the topic's stored id.
    pub name: Option<&'static str>,
}

/// What a [`Topic`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Node,
    Instance,
}

impl NotificationRule {
    /// Returns the rule for a kind. Each replica stores these rules in Postgres when it starts.
    pub fn of(kind: EventKind) -> Self {
        use EventKind::*;
        let limited = |subject, name| Self::Limited(Topic { subject, name });
        match kind {
            NodeOffline | NodeOnline => limited(Subject::Node, None),
            NodeAiling | NodeRecovered => limited(Subject::Node, Some("ailing")),
            NodeRegistered | NodeReenrolled | NodeRevoked | NodeDeleted | NodePoolAlert => Self::Always,
            NodeCordoned | NodeDraining | NodeUncordoned | NodeSecretRotated => Self::Never,

            InstanceUnhealthy | InstanceUnknown | InstanceHealthy => limited(Subject::Instance, None),
            InstanceRestarting | InstanceWaiting | InstanceAlert => {
                limited(Subject::Instance, Some(kind.as_str()))
            }
            InstanceFailed | InstanceReclaimed | InstanceEnded | InstanceCrashing => Self::Always,
            InstanceQueued | InstanceStarting | InstanceRunning | InstanceStopping => Self::Never,
            InstanceCompleted | InstanceStopped | InstanceNote | InstanceWarning => Self::Never,

            InstanceRevised => Self::Never,
            RolloutFailed => Self::Always,
            SweepPaused => Self::IfSweepPausedItself,
            SweepCompleted => Self::Always,
            SweepRunning | SweepCancelled => Self::Never,

            CopyInDoubt | CopyCloseRefused | CopyWarning | CopyLockedOut | CopyRefreshFailed => Self::Always,
            CopyNameShared | CopyUnhosted | CopyMismatch | CopyUnreadable | CopyRecovered => Self::Always,
            CopyChanged => Self::Never,
            CopyChangedByColleague => Self::Always,

            StorageFull => Self::Always,
            AccountWarning | AccountLockedOut | AccountUnguarded | AccountRecovered | AccountSummary => {
                Self::Always
            }
            AccountFlattening | AccountNotFlat | AccountFlat => Self::Always,
            ClusterHeld | ClusterResumed | WebhookTest | Other => Self::Never,
        }
    }
}

/// An event that is to notify someone, and has not done so yet.
pub struct PendingEvent {
    pub event: Event,
    /// The id of its [`Topic`], if its rule gives it one.
    pub topic: Option<Uuid>,
    /// How many notifications its topic has caused within the quiet period.
    pub recent_notifications: i32,
    /// The user whose work it is about. This is `None` for an event about a node or the cluster.
    pub user_id: Option<UserId>,
    /// The kind and the name of its instance, such as "run trend".
    pub instance: Option<String>,
}

/// A notification that is to be stored. The statement that does so reads these fields by name.
#[derive(Debug, Serialize)]
pub struct NewNotification {
    pub event_id: i64,
    /// The user who gets it. If there is none, the admins get it, or for a node all who may see nodes.
    pub user_id: Option<UserId>,
    pub is_of_node: bool,
    pub message: String,
    /// The console's page for what the event is about.
    pub path: String,
}

/// Decides which of the pending events notify now. Those of each topic must be in order, and under the topic's limit.
///
/// If a topic has more events than notifications left, only its latest event notifies, and stands for them all.
pub fn build_notifications(pending: &[PendingEvent]) -> Vec<NewNotification> {
    pending.iter().filter_map(|candidate| notification_for(candidate, pending)).collect()
}

fn notification_for(candidate: &PendingEvent, pending: &[PendingEvent]) -> Option<NewNotification> {
    let event = &candidate.event;
    let shares_topic = |other: &&PendingEvent| candidate.topic.is_some() && other.topic == candidate.topic;
    let count = pending.iter().filter(shares_topic).count();
    let latest = &pending.iter().rfind(shares_topic).unwrap_or(candidate).event;

    // A topic's last notification is kept for a problem. Otherwise an all-clear could be followed by silence while the
    // problem is back.
    let reserved = i32::from(is_all_clear(latest.kind));
    let available = NOTIFICATIONS_PER_PERIOD - candidate.recent_notifications - reserved;
    let suffix = if count as i32 <= available {
        String::new()
    } else if available > 0 && latest.id == event.id {
        format!(" (the last of {count} changes)")
    } else {
        return None;
    };
    let prefix = match &candidate.instance {
        Some(instance) if event.kind == EventKind::InstanceFailed => format!("The {instance} failed: "),
        Some(instance) => format!("The {instance}: "),
        None => String::new(),
    };
    Some(NewNotification {
        event_id: event.id,
        user_id: candidate.user_id,
        is_of_node: event.kind.is_about_node(),
        message: format!("{prefix}{}{suffix}", event.message),
        path: console_path(event),
    })
}

/// Whether the kind says that its topic's problem is over.
fn is_all_clear(kind: EventKind) -> bool {
    matches!(kind.in_first_release(), EventKind::NodeOnline | EventKind::InstanceHealthy)
}

fn console_path(event: &Event) -> String {
    if let Some(id) = event.instance_id {
        format!("/instances/{id}")
    } else if let Some(id) = event.sweep_id {
        format!("/sweeps/{id}")
    } else if let Some(id) = event.account_id {
        format!("/trading-accounts/{id}")
    } else if let Some(id) = event.profile_id {
        format!("/copy/{id}")
    } else if let Some(id) = event.node_id
        && event.kind != EventKind::NodeDeleted
    {
        format!("/nodes/{id}")
    } else if event.kind == EventKind::NodePoolAlert {
        "/nodes".into()
    } else if event.kind == EventKind::CopyRefreshFailed {
        "/accounts".into()
    } else {
        "/".into()
    }
}

#[test]
fn a_topic_that_has_flapped_notifies_once() {
    let offline = |id: i64, topic: Option<u128>, recent_notifications| {
        let event = serde_json::json!({
            "id": id, "at": "2025-01-01T00:00:00Z", "kind": "node.offline", "message": id.to_string(),
        });
        PendingEvent {
            event: serde_json::from_value(event).unwrap(),
            topic: topic.map(Uuid::from_u128),
            recent_notifications,
            user_id: None,
            instance: None,
        }
    };
    let mut pending = [
        offline(1, Some(1), 2),
        offline(2, Some(2), 0),
        offline(3, Some(1), 2),
        offline(4, None, 0),
        offline(5, Some(2), 0),
    ];
    let messages = |pending: &[PendingEvent]| {
        Vec::from_iter(build_notifications(pending).into_iter().map(|notification| notification.message))
    };
    assert_eq!(messages(&pending), ["2", "3 (the last of 2 changes)", "4", "5"]);
    pending[2].event.kind = EventKind::NodeOnline;
    assert_eq!(messages(&pending), ["2", "4", "5"]);
}
