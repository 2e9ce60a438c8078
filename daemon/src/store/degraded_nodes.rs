//! Notifies people of nodes that are reachable and yet cannot work.

use std::time::Duration;

use super::database::{Interval, sql};
use super::{Result, Store};

impl Store {
    /// Notifies the admins of each node that has had a problem or been uncallable for `delay`, and of its recovery.
    /// The users of the runs on an uncallable node are notified too.
    pub async fn report_degraded_nodes(&self, delay: Duration) -> Result<()> {
        sql!(file "sql/degraded_nodes/report_degraded_nodes.sql", delay = Interval(delay))
            .execute(&self.reserved)
            .await
    }
}
