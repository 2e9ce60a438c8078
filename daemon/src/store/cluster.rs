//! What belongs to the cluster as a whole: the hold and the shared certificate.

use cfleet_api_types::Cluster;
use cfleet_runtime::tls::Identity;
use uuid::Uuid;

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

    /// Returns the self-signed identity that replicas have served, if any has.
    pub async fn stored_identity(&self) -> Result<Option<Identity>> {
        let sealed: Option<Vec<u8>> = sql!("select sealed_identity from cluster").value(&self.db).await?;
        sealed.map(|sealed| self.keyring.open_json(Uuid::nil(), &sealed)).transpose()
    }

    /// Returns the TLS identity that all replicas share, which is the one that the first replica to ask has offered.
    pub async fn shared_identity(&self, offered: &Identity) -> Result<Identity> {
        let sealed: Vec<u8> = sql!(
            "update cluster set sealed_identity = coalesce(sealed_identity, @offered) returning sealed_identity",
            offered = self.keyring.seal_json(Uuid::nil(), offered),
        )
        .value(&self.db)
        .await?;
        self.keyring.open_json(Uuid::nil(), &sealed)
    }
}
