//! How well a destination has copied, according to its journal.

use std::time::Duration;

use cfleet_api_types::DestinationReport;
use cfleet_copy_engine::DestinationId;
use postgres_types::Json;

use crate::store::database::{Interval, sql};
use crate::store::{Result, Store};

impl Store {
    /// Sums up the destination's orders of the `period` that ends now.
    pub async fn destination_report(&self, id: DestinationId, period: Duration) -> Result<DestinationReport> {
        let Json(report) = sql!(file "../sql/copy_report/summarize.sql", id, period = Interval(period))
            .value(&self.db)
            .await?;
        Ok(report)
    }
}
