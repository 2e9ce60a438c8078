//! Copy profiles, as users set them up and see them.

use cfleet_api_types::{BrokerAccountId, Destination, Page, Profile, ProfileId};
use cfleet_copy_engine::{Mode, Rules};
use cfleet_types::{Name, UserId};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_postgres::Row;

use super::ACCOUNT;
use super::hosting::Report;
use crate::store::database::{from_row, json, optional_json, sql};
use crate::store::{Error, PageCursor, Result, Store};

/// A profile, with what is needed to explain its status to its user.
pub struct ProfileRow {
    pub profile: Profile,
    /// What its host has reported since the profile last changed.
    pub report: Option<Report>,
    pub is_cluster_held: bool,
    /// Whether the supervisor that owns its lease has missed a renewal.
    pub is_host_overdue: bool,
    /// Why the last replica that tried could not host it.
    pub hosting_problem: Option<String>,
}

from_row!(ProfileRow { is_cluster_held, is_host_overdue, hosting_problem } with |row| {
    profile: Profile::from_row(row)?,
    report: optional_json(row, "report")?,
});

from_row!(Profile { id, name, state, host, lease_expires_at, generation, created_at } with |row| {
    source: json(row, "source")?,
    destinations: destinations_in(row)?,
    wait_reason: None,
    positions: None,
});

fn destinations_in(row: &Row) -> Result<Vec<Destination>> {
    let destinations: Vec<Value> = json(row, "destinations")?;
    destinations.into_iter().map(read_destination).collect()
}

/// Leaves out the rules that this release cannot read, and names them as the destination's problem.
///
/// A later release may have stored such rules, and they must not keep the user from seeing or stopping the profile.
fn read_destination(mut destination: Value) -> Result<Destination> {
    let mut unreadable = Vec::new();
    if let Some(rules) = destination["rules"].as_object_mut() {
        rules.retain(|name, value| {
            let is_readable = Rules::deserialize(json!({name: value})).is_ok();
            if !is_readable {
                unreadable.push(name.clone());
            }
            is_readable
        });
    }
    if !unreadable.is_empty() {
        let problem = format!("This release cannot read its rules for {}", unreadable.join(", "));
        destination["problem"] = problem.into();
    }
    Destination::deserialize(destination)
        .map_err(|error| Error::Failed(format!("a destination cannot be read: {error}")))
}

impl Store {
    /// Lists the user's profiles, or only the one with the id `only`.
    pub async fn profiles(
        &self,
        user: UserId,
        only: Option<ProfileId>,
        cursor: PageCursor,
    ) -> Result<Page<ProfileRow>> {
        let rows = sql!(
            file "../sql/copy_profiles/list.sql" with [ACCOUNT],
            user,
            only,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }

    /// Adds a stopped profile. It does nothing if the id or the name is taken.
    pub async fn add_profile(
        &self,
        user: UserId,
        id: ProfileId,
        name: &Name,
        source: BrokerAccountId,
    ) -> Result<()> {
        sql!(
            "insert into copy_profiles (id, user_id, name, source_id) values (@id, @user, @name, @source)
             on conflict do nothing",
            id,
            user,
            name,
            source,
        )
        .execute(&self.db)
        .await
    }

    /// Deletes the profile, and returns whether it is gone.
    ///
    /// A profile stays if it is not stopped, or if it has a host, an unsettled order or locked settings.
    pub async fn delete_profile(&self, id: ProfileId) -> Result<bool> {
        sql!(file "../sql/copy_profiles/delete.sql", id).value(&self.db).await
    }

    /// Whether the profile has never had a host, and nobody has ever set its state.
    pub async fn is_profile_untouched(&self, id: ProfileId) -> Result<bool> {
        let untouched = sql!(
            "select from copy_profiles where id = @id and generation = 0 and not exists (
                 select from events
                 where instance_id is null and profile_id = @id and kind = {EventKind::CopyChanged})",
            id,
        );
        untouched.exists(&self.db).await
    }

    /// Tells the profile's user that a colleague has done this to it.
    pub async fn report_colleague_change(&self, id: ProfileId, change: &str) -> Result<()> {
        sql!(
            "insert into events (kind, message, user_id, profile_id)
             select {EventKind::CopyChangedByColleague}, format('Profile %s: %s', name, @change::text), user_id, id
             from copy_profiles where id = @id",
            id,
            change,
        )
        .execute(&self.db)
        .await
    }

    /// Starts, pauses, flattens or stops the profile. Whatever the source has opened before a start predates it.
    pub async fn set_mode(&self, id: ProfileId, mode: Mode) -> Result<()> {
        sql!(file "../sql/copy_profiles/set_mode.sql", id, mode).execute(&self.db).await?;
        self.signals.wake_copy();
        Ok(())
    }
}
