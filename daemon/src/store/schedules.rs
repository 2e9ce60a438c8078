//! Finds the runs whose schedules need attention.

use std::time::Duration;

use cfleet_types::{InstanceId, between};
use chrono::{DateTime, Utc};

use super::database::sql;
use super::{Result, Store};

/// The condition that an instance is unfinished and has a schedule, as the index `instances_by_window_end` spells it.
pub(super) const IS_SCHEDULED: &str = "window_ends_at is not null and coalesce(ended_at is null, false)";

impl Store {
    /// Returns the unfinished runs whose stored window has ended, and how long it is until the next one does.
    pub async fn ended_windows(&self) -> Result<(Vec<InstanceId>, Option<Duration>)> {
        let (runs, now, next): (_, _, Option<DateTime<Utc>>) = sql!(
            "select array(select id from instances where {IS_SCHEDULED} and window_ends_at <= now()), now(),
                    (select min(window_ends_at) from instances where {IS_SCHEDULED} and window_ends_at > now())"
            with [IS_SCHEDULED]
        )
        .prepared()
        .one(&self.db)
        .await?;
        Ok((runs, next.map(|next| between(now, next))))
    }
}
