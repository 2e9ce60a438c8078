//! Who is told of an event, and in which words.

use cfleet_api_types::{Event, EventKind};
use cfleet_types::UserId;
use serde::Serialize;
use uuid::Uuid;

/// How many times one topic is told of within `notifications.quiet_period`.
pub const TELLINGS_PER_PERIOD: i32 = 3;

pub struct PendingEvent {
    pub event: Event,
    pub topic: Option<Uuid>,
    /// How often its topic has been told of within the quiet period.
    pub tellings: i32,
    pub user_id: Option<UserId>,
    /// Its instance, such as "run trend".
    pub instance: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct NewNotification {
    pub event_id: i64,
    /// Without one, it is for the admins.
    pub user_id: Option<UserId>,
    pub is_of_node: bool,
    pub message: String,
    pub path: String,
}

/// Each topic of `untold` is in order, and has a telling left. Where a topic has more news than
/// tellings, the latest speaks for all. The last telling is kept for bad news, so silence never follows an all-clear.
pub fn tell(untold: &[PendingEvent]) -> Vec<NewNotification> {
    let tell = |news: &PendingEvent| {
        let mut of_topic = untold.iter().filter(|other| news.topic.is_some() && other.topic == news.topic);
        let count = of_topic.clone().count();
        let latest = &of_topic.next_back().unwrap_or(news).event;
        let is_all_clear =
            [EventKind::NodeOnline, EventKind::InstanceHealthy].contains(&latest.kind.in_first_release());
        let left = TELLINGS_PER_PERIOD - news.tellings - i32::from(is_all_clear);
        let suffix = if count as i32 <= left {
            String::new()
        } else if left > 0 && latest.id == news.event.id {
            format!(" (the last of {count} changes)")
        } else {
            return None;
        };
        let Event { id, kind, message, instance_id, node_id, profile_id, sweep_id, .. } = &news.event;
        let page = |list: &str, id: Option<Uuid>| id.map(|id| format!("/{list}/{id}"));
        let path = page("instances", instance_id.map(|id| id.0))
            .or(page("sweeps", sweep_id.map(|id| id.0)))
            .or(page("copy", profile_id.map(|id| id.0)))
            .or(page("nodes", node_id.map(|id| id.0)).filter(|_| *kind != EventKind::NodeDeleted))
            .unwrap_or(if *kind == EventKind::CopyRefreshFailed { "/accounts" } else { "/" }.into());
        let subject = news.instance.as_ref().map(|instance| {
            format!("The {instance}{}: ", if *kind == EventKind::InstanceFailed { " failed" } else { "" })
        });
        Some(NewNotification {
            event_id: *id,
            user_id: news.user_id,
            is_of_node: kind.as_str().starts_with("node."),
            message: format!("{}{message}{suffix}", subject.unwrap_or_default()),
            path,
        })
    };
    untold.iter().filter_map(tell).collect()
}

#[test]
fn a_topic_that_has_flapped_is_told_of_once() {
    let news = |id: i64, topic: Option<u128>, tellings| {
        let event = serde_json::json!({"id": id, "at": "2025-01-01T00:00:00Z", "kind": "node.offline", "message": id.to_string()});
        PendingEvent {
            event: serde_json::from_value(event).unwrap(),
            topic: topic.map(Uuid::from_u128),
            tellings,
            user_id: None,
            instance: None,
        }
    };
    let mut untold = [
        news(1, Some(1), 2),
        news(2, Some(2), 0),
        news(3, Some(1), 2),
        news(4, None, 0),
        news(5, Some(2), 0),
    ];
    let messages =
        |untold: &[PendingEvent]| Vec::from_iter(tell(untold).into_iter().map(|telling| telling.message));
    assert_eq!(messages(&untold), ["2", "3 (the last of 2 changes)", "4", "5"]);
    untold[2].event.kind = EventKind::NodeOnline;
    assert_eq!(messages(&untold), ["2", "4", "5"]);
}
