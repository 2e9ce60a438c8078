//! Runs with their whole definitions, as a change to them begins by reading.

use cfleet_api_types::{RevisionNumber, RolloutId};
use cfleet_types::{InstanceId, Name, UserId};
use chrono::{DateTime, Utc};
use tokio_postgres::Row;

use super::attempts::MAY_BE_ALIVE;
use super::database::{FromRow, from_row, json, optional_json, sql};
use super::{Result, Store};
use crate::decide::definition::Definition;
use crate::decide::placement::Requirements;

/// A run and its present definition. That has the run's secrets, and must never be shown to a caller.
pub struct StoredRun {
    pub id: InstanceId,
    pub name: Option<Name>,
    pub revision: RevisionNumber,
    pub definition: Definition,
    /// Whether only a person's start can make it run again.
    pub is_stopped: bool,
    pub is_archived: bool,
    /// The unfinished rollout that it is a part of.
    pub rollout_id: Option<RolloutId>,
    /// When this was read, by Postgres's clock.
    pub now: DateTime<Utc>,
}

impl StoredRun {
    /// Returns the run's name, or the start of its id if it has none.
    pub fn label(&self) -> String {
        self.name.as_ref().map_or_else(|| self.id.to_string().chars().take(8).collect(), Name::to_string)
    }
}

/// A run that is unfinished, or is the one that its name means.
pub struct CurrentRun {
    pub id: InstanceId,
    pub name: Option<Name>,
    pub is_archived: bool,
    /// Whether it is unfinished, or has a container that is not known to be dead.
    pub may_trade: bool,
}

from_row!(CurrentRun { id, name, is_archived, may_trade });

impl Store {
    /// Returns the user's current runs, in the order of their names.
    pub async fn current_runs(&self, user: UserId) -> Result<Vec<CurrentRun>> {
        sql!(file "sql/runs/list_current.sql" with [MAY_BE_ALIVE], user).all(&self.db).await
    }

    /// Returns `None` unless the user has such a run, and its files have not been cleared away.
    pub async fn run(&self, user: UserId, id: InstanceId) -> Result<Option<StoredRun>> {
        let row: Option<Row> = sql!(file "sql/runs/read_run.sql", user, id).first(&self.db).await?;
        let Some(row) = row else { return Ok(None) };
        let definition = Definition {
            requirements: Requirements::from_row(&row)?,
            priority: row.try_get("priority")?,
            policy: json(&row, "policy")?,
            cbot: optional_json(&row, "cbot")?,
            spec: self.keyring.open_json(id.0, row.try_get("sealed_spec")?)?,
            schedule: optional_json(&row, "schedule")?,
            group: row.try_get("group_name")?,
        };
        Ok(Some(StoredRun {
            id,
            name: row.try_get("name")?,
            revision: row.try_get("run_revision")?,
            definition,
            is_stopped: row.try_get("is_stopped")?,
            is_archived: row.try_get("is_archived")?,
            rollout_id: row.try_get("rollout_id")?,
            now: row.try_get("now")?,
        }))
    }
}
