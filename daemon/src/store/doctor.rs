//! What `cfleetd doctor` asks of Postgres.

use chrono::{DateTime, Utc};

use super::Store;
use super::database::{from_row, sql};
use super::migrate::{self, MIGRATIONS, SchemaVersion};

/// What the Postgres server says about itself.
pub struct ServerInfo {
    pub version: String,
    /// How many connections the server allows to users other than its superuser.
    pub connections: i32,
    /// The time by the server's clock.
    pub now: DateTime<Utc>,
}

from_row!(ServerInfo { version, connections, now });

impl Store {
    /// Fails unless the schema is this release's, or a later one that it can use, and the secret key fits.
    pub async fn inspect(&self) -> anyhow::Result<ServerInfo> {
        self.db.ping().await?;
        let has_schema: bool = sql!("select to_regclass('cluster') is not null").value(&self.db).await?;
        anyhow::ensure!(has_schema, "the database is empty; the first start of cfleetd fills it");
        let schema = SchemaVersion::read(&self.db).await?;
        schema.check()?;
        anyhow::ensure!(
            schema.applied as usize >= MIGRATIONS.len(),
            "the schema is an earlier release's; restarting cfleetd migrates it"
        );
        migrate::check_key(&self.db, &self.keyring).await?;
        let server = sql!(
            "select split_part(current_setting('server_version'), ' ', 1) as version, now(),
                    current_setting('max_connections')::int
                        - current_setting('superuser_reserved_connections')::int as connections"
        )
        .one(&self.db)
        .await?;
        Ok(server)
    }
}
