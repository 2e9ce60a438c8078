//! Which desk file manages which runs, copy profiles, destinations and watched accounts.

use std::collections::HashMap;

use cfleet_types::{Text, UserId};
use uuid::Uuid;

use super::database::sql;
use super::{Result, Store};

impl Store {
    /// Returns the file that manages each of the user's managed items, by the item's id.
    pub async fn managed_items(&self, user: UserId) -> Result<HashMap<Uuid, Text>> {
        let rows: Vec<(Uuid, Text)> =
            sql!("select id, file from managed_items where user_id = @user", user).all(&self.db).await?;
        Ok(rows.into_iter().collect())
    }

    /// Makes the file manage these items, in place of any other file.
    pub async fn manage(&self, user: UserId, file: &Text, items: &[Uuid]) -> Result<()> {
        sql!(
            "insert into managed_items (id, user_id, file) select id, @user, @file from unnest(@items) id order by id
             on conflict (id) do update set file = @file where managed_items.file <> @file",
            user,
            file,
            items,
        )
        .execute(&self.db)
        .await
    }

    /// Ends the file's management of these items.
    pub async fn release(&self, file: &Text, items: &[Uuid]) -> Result<()> {
        sql!("delete from managed_items where id = any(@items) and file = @file", file, items)
            .execute(&self.db)
            .await
    }
}
