//! The state of the whole cluster, and the hold on it.

use cfleet_api_types::Cluster;

use super::database::{from_row, sql};
use super::{Result, Store};

from_row!(Cluster { held_since, requires_second_factor });

impl Store {
    pub async fn cluster(&self) -> Result<Cluster> {
        sql!("select held_since, requires_second_factor from cluster").prepared().one(&self.db).await
    }

    /// Holds or resumes the cluster. Once a hold has returned, no replica places work.
    pub async fn set_held(&self, is_held: bool) -> Result<()> {
        self.execute_between_placements(sql!(file "sql/cluster/set_held.sql", is_held)).await
    }
}
