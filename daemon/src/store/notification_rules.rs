//! Copies [`NotificationRule::of`] into the table that the trigger on `events` goes by.
//!
//! Many statements write events, and so do replicas of other releases. A trigger sees them all, in the transaction that
//! writes them, so no notification can be lost or forgotten. It knows no kind by name, so a new kind needs no
//! migration.

use cfleet_api_types::EventKind;
use postgres_types::Json;
use serde::Serialize;
use tokio_postgres::Client;

use super::Result;
use super::database::sql;
use crate::decide::notifications::{NotificationRule, Subject};

/// A row of `notification_rules`. The migration that creates the table explains its columns.
#[derive(Debug, Serialize)]
struct RuleRow {
    kind: EventKind,
    notifies: bool,
    needs_pause_reason: bool,
    topic_subject: Option<Subject>,
    topic_name: Option<&'static str>,
}

impl RuleRow {
    fn of(kind: EventKind) -> Self {
        let rule = NotificationRule::of(kind);
        let topic = match rule {
            NotificationRule::Limited(topic) => Some(topic),
            NotificationRule::Never | NotificationRule::Always | NotificationRule::IfSweepPausedItself => {
                None
            }
        };
        Self {
            kind,
            notifies: rule != NotificationRule::Never,
            needs_pause_reason: rule == NotificationRule::IfSweepPausedItself,
            topic_subject: topic.map(|topic| topic.subject),
            topic_name: topic.and_then(|topic| topic.name),
        }
    }
}

/// Stores this release's rule for each kind that it knows, unless a later release has stored one.
///
/// A replica calls this under the migration lock, before it writes any event.
pub(super) async fn store(client: &Client) -> Result<()> {
    let version =
        [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"), env!("CARGO_PKG_VERSION_PATCH")];
    sql!(
        file "sql/notification_rules/store.sql",
        rules = Json(Vec::from_iter(EventKind::ALL.iter().copied().map(RuleRow::of))),
        release = version.as_slice(),
    )
    .execute(client)
    .await
}
