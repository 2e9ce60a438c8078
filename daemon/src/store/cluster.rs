//! What belongs to the cluster as a whole: the hold, the shared certificate and the encryption key.

use cfleet_api::Cluster;
use cfleet_service::tls::Identity;
use uuid::Uuid;

use super::database::from_row;
use super::{Result, Store};

from_row!(Cluster { held_since });

/// Every encrypted column, as table and column. The key check is last, so that a replica without
/// the old key is refused until nothing else needs that key.
const SEALED: [(&str, &str); 11] = [
    ("broker_links", "sealed_tokens"),
    ("nodes", "sealed_secret"),
    ("ctids", "sealed_password"),
    ("cbots", "sealed_content"),
    ("instance_specs", "sealed_spec"),
    ("sweeps", "sealed_blueprint"),
    ("parameter_sets", "sealed_set"),
    ("webhooks", "sealed_target"),
    ("idempotency_keys", "sealed_request"),
    ("cluster", "sealed_identity"),
    ("cluster", "sealed_key_check"),
];

impl Store {
    pub async fn cluster(&self) -> Result<Cluster> {
        self.db.one("select held_since from cluster", &[]).await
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

    /// Encrypts under the current key whatever is under another, and returns how many values that was.
    pub async fn reseal(&self) -> Result<u64> {
        let (key, mut count) = (self.keyring.current_id(), 0);
        for (table, column) in SEALED {
            let stale = format!("select id from {table} where substring({column} for length($1)) <> $1");
            let read = format!("select {column} from {table} where id = $1");
            let write = format!("update {table} set {column} = $3 where id = $1 and {column} = $2");
            for id in self.db.column::<Uuid>(&stale, &[&key]).await? {
                let Some(old) = self.db.column::<Vec<u8>>(&read, &[&id]).await?.pop() else { continue };
                let new = self.keyring.seal(id, &self.keyring.open(id, &old)?);
                count += self.db.execute(&write, &[&id, &old, &new]).await?;
            }
        }
        Ok(count)
    }
}

#[test]
fn every_sealed_column_is_resealed() {
    let schema = super::migrate::MIGRATIONS.iter().flat_map(|migration| migration.sql.lines());
    let columns: Vec<_> = schema
        .filter_map(|line| line.split_whitespace().next())
        .filter(|word| word.starts_with("sealed_"))
        .collect();
    assert_eq!(columns.len(), SEALED.len());
    assert!(columns.iter().all(|column| SEALED.iter().any(|(_, known)| known == column)));
}
