//! What the doctor asks of Postgres.

use chrono::{DateTime, Utc};

use super::Store;
use super::database::from_row;
use super::migrate::{self, MIGRATIONS};

pub struct Server {
    pub version: String,
    /// How many it allows users other than its superuser.
    pub connections: i32,
    pub now: DateTime<Utc>,
}

from_row!(Server { version, connections, now });

impl Store {
    /// Fails unless the schema is this release's, or a later one that it can use, and the key fits.
    pub async fn inspect(&self) -> anyhow::Result<Server> {
        self.db.ping().await?;
        let has_schema = self.db.one::<(bool,)>("select to_regclass('cluster') is not null", &[]).await?.0;
        anyhow::ensure!(has_schema, "the database is empty; the first start of cfleetd fills it");
        let (applied, oldest_compatible) = self.db.one(migrate::VERSIONS, &[]).await?;
        migrate::check_version(applied, oldest_compatible)?;
        anyhow::ensure!(
            applied as usize >= MIGRATIONS.len(),
            "the schema is an earlier release's; restarting cfleetd migrates it"
        );
        let (check,): (Vec<u8>,) = self.db.one("select sealed_key_check from cluster", &[]).await?;
        migrate::check_key(&self.keyring, &check)?;
        let sql = "
            select split_part(current_setting('server_version'), ' ', 1) as version, now(),
                   current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int as connections";
        Ok(self.db.one(sql, &[]).await?)
    }
}
