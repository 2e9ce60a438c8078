//! Named parameter sets, which belong to a cBot's name and so to all its versions.

use cfleet_api_types::{Page, ParameterSet, SavedParameterSet};
use cfleet_types::{Name, UserId};
use tokio_postgres::Row;
use uuid::Uuid;

use super::database::sql;
use super::{PageCursor, Result, Store};

/// The condition that a parameter set belongs to one of a user's cBots.
const IS_OF_CBOT: &str = "user_id = @user and lower(cbot) = lower(@cbot)";

impl Store {
    pub async fn parameter_sets(
        &self,
        user: UserId,
        cbot: &Name,
        cursor: PageCursor,
    ) -> Result<Page<SavedParameterSet>> {
        let rows = sql!(
            "select * from parameter_sets where {IS_OF_CBOT} and seq < @before order by seq desc limit @limit"
                with [IS_OF_CBOT],
            user,
            cbot,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page_with(rows, |row| self.parameter_set_in(row))
    }

    pub async fn parameter_set(
        &self,
        user: UserId,
        cbot: &Name,
        name: &Name,
    ) -> Result<Option<SavedParameterSet>> {
        let row = sql!(
            "select * from parameter_sets where {IS_OF_CBOT} and lower(name) = lower(@name)" with [IS_OF_CBOT],
            user,
            cbot,
            name,
        )
        .first(&self.db)
        .await?;
        row.map(|row| self.parameter_set_in(&row)).transpose()
    }

    /// Stores a set, in place of any that the cBot has under this name.
    pub async fn save_parameter_set(
        &self,
        user: UserId,
        cbot: &Name,
        name: &Name,
        set: &ParameterSet,
    ) -> Result<()> {
        // A sealed value opens only with the id that it was sealed for, so a row that is replaced takes the new id.
        let id = Uuid::new_v4();
        sql!(
            "insert into parameter_sets (id, user_id, cbot, name, sealed_set)
             values (@id, @user, @cbot, @name, @sealed_set)
             on conflict (user_id, lower(cbot), lower(name)) do update
             set id = @id, name = @name, sealed_set = @sealed_set, saved_at = now()",
            id,
            user,
            cbot,
            name,
            sealed_set = self.keyring.seal_json(id, set),
        )
        .execute(&self.db)
        .await
    }

    pub async fn delete_parameter_set(&self, user: UserId, cbot: &Name, name: &Name) -> Result<()> {
        sql!(
            "delete from parameter_sets where {IS_OF_CBOT} and lower(name) = lower(@name)" with [IS_OF_CBOT],
            user,
            cbot,
            name,
        )
        .execute(&self.db)
        .await
    }

    fn parameter_set_in(&self, row: &Row) -> Result<SavedParameterSet> {
        let set = self.keyring.open_json(row.try_get("id")?, row.try_get("sealed_set")?)?;
        Ok(SavedParameterSet { name: row.try_get("name")?, saved_at: row.try_get("saved_at")?, set })
    }
}
