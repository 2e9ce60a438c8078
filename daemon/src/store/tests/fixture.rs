//! A migrated store on a Postgres server of its own.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use cfleet_runtime::settings::Reader;
use tempfile::TempDir;
use tokio_postgres::Client;

use crate::private_postgres::Postgres;
use crate::settings::Settings;
use crate::store::Store;

/// A store with the settings that it was opened with. Dropping the fixture stops its server and deletes its data.
pub struct Fixture {
    pub store: Store,
    pub settings: Settings,
    postgres: Option<Postgres>,
    _folder: TempDir,
}

impl Fixture {
    /// Fails, and does not skip, if Postgres is not installed.
    pub async fn start() -> Self {
        // Under root, Postgres runs as another user, who must be able to reach its folder.
        let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap();
        let postgres = Postgres::start(folder.path().join("postgres")).await.unwrap();
        let file = folder.path().join("cfleetd.toml");
        let secret_key = "a key that only these tests ever use";
        std::fs::write(&file, format!("database.url = {:?}\nsecret_key = {secret_key:?}", postgres.url()))
            .unwrap();
        let settings =
            Reader::load(&Settings::SOURCES, Some(&file)).unwrap().complete(Settings::read).unwrap();
        let store = Store::open(&settings.database, &settings.secret_keys, None).await.unwrap();
        Self { store, settings, postgres: Some(postgres), _folder: folder }
    }

    /// Opens a connection apart from the store's, as another replica would have.
    pub async fn connect(&self) -> Client {
        let (client, connection) = self.settings.database.url.connect().await.unwrap();
        tokio::spawn(connection);
        client
    }
}

impl Drop for Fixture {
    /// Stops the server even if the test has failed. That needs a runtime apart from the test's, which is blocked here.
    fn drop(&mut self) {
        let Some(postgres) = self.postgres.take() else { return };
        let stopping = std::thread::spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(postgres.stop())
        });
        if let Ok(Err(error)) = stopping.join() {
            eprintln!("the test's Postgres did not stop: {error:#}");
        }
    }
}
