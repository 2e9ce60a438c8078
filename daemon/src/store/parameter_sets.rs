//! Named parameter sets, which belong to a cBot's name and so to all its versions.

use cfleet_api_types::{Page, ParameterSet, SavedParameterSet};
use cfleet_types::{Name, UserId};
use tokio_postgres::Row;
use uuid::Uuid;

use super::{PageCursor, Result, Store};

const OF_CBOT: &str = "from parameter_sets where user_id = $1 and lower(cbot) = lower($2)";

impl Store {
    pub async fn parameter_sets(
        &self,
        user: UserId,
        cbot: &Name,
        window: PageCursor,
    ) -> Result<Page<SavedParameterSet>> {
        let sql = format!("select * {OF_CBOT} and seq < $3 order by seq desc limit $4");
        window.page_with(
            self.db.all(&sql, &[&user, cbot, &window.before, &window.fetch_limit()]).await?,
            |row| self.set_in(row),
        )
    }

    pub async fn parameter_set(
        &self,
        user: UserId,
        cbot: &Name,
        name: &Name,
    ) -> Result<Option<SavedParameterSet>> {
        let sql = format!("select * {OF_CBOT} and lower(name) = lower($3)");
        self.db.first(&sql, &[&user, cbot, name]).await?.map(|row| self.set_in(&row)).transpose()
    }

    /// Replaces a set of this name.
    pub async fn save_parameter_set(
        &self,
        user: UserId,
        cbot: &Name,
        name: &Name,
        set: &ParameterSet,
    ) -> Result<()> {
        let sql = "
            insert into parameter_sets (id, user_id, cbot, name, sealed_set) values ($1, $2, $3, $4, $5)
            on conflict (user_id, lower(cbot), lower(name)) do update set id = $1, name = $4, sealed_set = $5, saved_at = now()";
        let id = Uuid::new_v4();
        self.db.execute(sql, &[&id, &user, cbot, name, &self.keyring.seal_json(id, set)]).await.map(drop)
    }

    pub async fn delete_parameter_set(&self, user: UserId, cbot: &Name, name: &Name) -> Result<()> {
        self.db
            .execute(&format!("delete {OF_CBOT} and lower(name) = lower($3)"), &[&user, cbot, name])
            .await
            .map(drop)
    }

    fn set_in(&self, row: &Row) -> Result<SavedParameterSet> {
        let set = self.keyring.open_json(row.try_get("id")?, row.try_get("sealed_set")?)?;
        Ok(SavedParameterSet { name: row.try_get("name")?, saved_at: row.try_get("saved_at")?, set })
    }
}
