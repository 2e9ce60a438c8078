//! Finds the runs whose schedules need attention.

use std::time::Duration;

use cfleet_types::{InstanceId, between};
use chrono::{DateTime, Utc};

use super::database::sql;
use super::{Result, Store};

impl Store {
    /// Returns the unfinished runs whose stored window has ended, and how long it is until the next one does.
    pub async fn ended_windows(&self) -> Result<(Vec<InstanceId>, Option<Duration>)> {
        let (runs, now, next): (_, _, Option<DateTime<Utc>>) = sql!(
            "select array(select id from instances where ended_at is null and window_ends_at <= now()), now(),
                    (select min(window_ends_at) from instances where ended_at is null and window_ends_at > now())"
        )
        .prepared()
        .one(&self.db)
        .await?;
        Ok((runs, next.map(|next| between(now, next))))
    }
}
