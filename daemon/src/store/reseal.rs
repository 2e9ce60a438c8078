//! Moving every secret to the current key.

use uuid::Uuid;

use super::{Result, Store};

/// Every encrypted column, as table and column. The key check is last, so that a replica without
/// the old key is refused until nothing else needs that key.
const SEALED: [(&str, &str); 12] = [
    ("homes", "sealed_archive"),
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
