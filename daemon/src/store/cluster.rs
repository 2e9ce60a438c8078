//! What belongs to the cluster as a whole: the hold and the shared certificate.

use cfleet_api_types::Cluster;
use cfleet_runtime::tls::Identity;
use uuid::Uuid;

use super::database::{from_row, prepared};
use super::{Result, Store};

from_row!(Cluster { held_since });

impl Store {
    pub async fn cluster(&self) -> Result<Cluster> {
        self.db.one(prepared("select held_since from cluster"), &[]).await
    }

    /// Once a hold has returned, no replica places work.
    pub async fn set_held(&self, is_held: bool) -> Result<()> {
        let sql = "
            with changed as (
                update cluster set held_since = case when $1 then now() end where (held_since is not null) <> $1 returning id
            )
            insert into events (kind, message)
            select case when $1 then 'cluster.held' else 'cluster.resumed' end,
                   case when $1 then 'Placement is held' else 'Placement was resumed' end
            from changed";
        self.between_placements(sql, &[&is_held]).await
    }

    /// The identity that the first replica to ask has offered.
    pub async fn shared_identity(&self, offered: &Identity) -> Result<Identity> {
        let sql =
            "update cluster set sealed_identity = coalesce(sealed_identity, $1) returning sealed_identity";
        let (sealed,): (Vec<u8>,) =
            self.db.one(sql, &[&self.keyring.seal_json(Uuid::nil(), offered)]).await?;
        self.keyring.open_json(Uuid::nil(), &sealed)
    }
}
