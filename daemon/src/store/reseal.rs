//! Encrypting every stored secret anew under the current key, so that earlier keys can be dropped.

use uuid::Uuid;

use super::database::Statement;
use super::{Result, Store};

/// Every encrypted column, each after the name of its table.
///
/// The key check comes last, so that a replica without the old key is refused until nothing else needs that key.
const SEALED: [(&str, &str); 17] = [
    ("second_factors", "sealed_key"),
    ("homes", "sealed_archive"),
    ("broker_links", "sealed_tokens"),
    ("nodes", "sealed_secret"),
    ("ctids", "sealed_password"),
    ("cbots", "sealed_content"),
    ("instance_specs", "sealed_spec"),
    ("revisions", "sealed_definition"),
    ("revisions", "sealed_options"),
    ("rollout_steps", "sealed_definition"),
    ("sweeps", "sealed_blueprint"),
    ("parameter_sets", "sealed_set"),
    ("webhooks", "sealed_target"),
    ("idempotency_keys", "sealed_request"),
    ("cluster", "sealed_identity"),
    ("cluster", "sealed_former_identities"),
    ("cluster", "sealed_key_check"),
];

impl Store {
    /// Encrypts under the current key whatever is under another, and returns how many values that was.
    pub async fn reseal(&self) -> Result<u64> {
        let mut count = 0;
        for (table, column) in SEALED {
            count += self.reseal_column(table, column).await?;
        }
        Ok(count)
    }

    /// The names of tables and columns cannot be parameters, so these statements are built at run time.
    async fn reseal_column(&self, table: &str, column: &str) -> Result<u64> {
        let find_stale = Statement {
            text: &format!("select id from {table} where substring({column} for length($1)) <> $1"),
            params: &[&self.keyring.current_id()],
            is_prepared: false,
        };
        let mut count = 0;
        // The values are read one at a time, since each can be large.
        for id in find_stale.column::<Uuid>(&self.db).await? {
            let read = Statement {
                text: &format!("select {column} from {table} where id = $1"),
                params: &[&id],
                is_prepared: false,
            };
            let Some(old) = read.optional_value::<Vec<u8>>(&self.db).await? else { continue };
            let new = self.keyring.seal(id, &self.keyring.open(id, &old)?);
            // A value that a replica has replaced since it was read is left alone.
            let replace = Statement {
                text: &format!("update {table} set {column} = $3 where id = $1 and {column} = $2"),
                params: &[&id, &old, &new],
                is_prepared: false,
            };
            count += replace.count_changes(&self.db).await?;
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
