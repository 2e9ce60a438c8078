//! Rollouts and their steps.
//!
//! Any replica may carry a rollout on. Each write names the version that it read, so of two replicas that decide the
//! same thing, only one does it.

use std::time::Duration;

use cfleet_api_types::{Effect, Page, RevisionCause, RevisionNumber, RolloutId};
use cfleet_runtime::work_on_bytes;
use cfleet_types::{AttemptId, InstanceId, UserId};
use postgres_types::Json;

use super::database::{Interval, Session, from_row, json, sql};
use super::{PageCursor, Result, Store, StoredRun};
use crate::decide::definition::Definition;
use crate::decide::revisions::{OptionList, effect};
use crate::decide::rollout::{Pace, RolloutSnapshot, Step, StepId};

/// If no replica has looked at a rollout for this long, its steps' waiting starts afresh.
const LONGEST_GAP: Duration = Duration::from_secs(60);

/// Selects rollouts with their steps. A statement appends its own `where`.
const ROLLOUTS: &str = include_str!("sql/rollouts/select_rollouts.sql");

from_row!(RolloutSnapshot {
    id, version, user_id, author_id, author, cause, state, failure_reason, created_at, ended_at, now, attended_since,
    is_held,
} with |row| {
    pace: json(row, "options")?,
    steps: json(row, "steps")?,
    alerts: Vec::new(),
});

/// A rollout that has passed all checks.
pub struct CheckedRollout {
    pub id: RolloutId,
    pub user_id: UserId,
    pub author_id: UserId,
    pub cause: RevisionCause,
    pub pace: Pace,
    pub steps: Vec<NewStep>,
}

/// A run as it was read, and what it is to become.
pub struct NewStep {
    pub run: StoredRun,
    pub target: Definition,
    /// The revision that `target` was taken from, in a rollback.
    pub restores: Option<RevisionNumber>,
}

impl Store {
    /// Stores a rollout. It returns false, and stores nothing, if one of its runs has another revision by now.
    pub async fn add_rollout(&self, rollout: &CheckedRollout) -> Result<bool> {
        let CheckedRollout { id, user_id, author_id, cause, pace, steps } = rollout;
        let seal = |step: &NewStep| {
            let id = StepId::random();
            (id, work_on_bytes(step.target.spec.file_bytes(), || self.keyring.seal_json(id.0, &step.target)))
        };
        let (step_ids, sealed): &(Vec<_>, Vec<_>) = &steps.iter().map(seal).unzip();
        let described = &Json(Vec::from_iter(steps.iter().map(step_as_json)));
        let add = |session: Session| async move {
            let added = sql!(
                file "sql/rollouts/add.sql",
                id, user_id, author_id, cause, options = Json(pace), step_ids, sealed, steps = described,
            );
            added.execute(&session).await?;
            // The steps now keep other rollouts away from the runs, so what this statement sees stays true.
            let stale = sql!(
                "delete from rollouts where id = @id and version = 0 and exists (
                     select from rollout_steps s join instances i on i.id = s.instance_id
                     where rollout_id = @id and run_revision <> old_revision)",
                id,
            );
            Ok(stale.count_changes(&session).await? == 0)
        };
        let is_added = self.db.for_bytes(sealed.iter().map(Vec::len).sum()).transaction(add).await?;
        self.signals.wake_rollouts();
        Ok(is_added)
    }

    /// Lists the user's rollouts, newest first, or only the one with the id `only`.
    pub async fn rollouts(
        &self,
        user: UserId,
        only: Option<RolloutId>,
        cursor: PageCursor,
    ) -> Result<Page<RolloutSnapshot>> {
        let rows = sql!(
            "{ROLLOUTS} where r.user_id = @user and (@only is null or r.id = @only) and r.seq < @before
             order by r.seq desc limit @limit" with [ROLLOUTS],
            user,
            only,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }

    /// Returns all unfinished rollouts, and records that a replica is attending to them.
    pub async fn attend_rollouts(&self) -> Result<Vec<RolloutSnapshot>> {
        let has_any: bool = sql!(file "sql/rollouts/attend.sql", longest_gap = Interval(LONGEST_GAP))
            .prepared()
            .value(&self.db)
            .await?;
        if !has_any {
            return Ok(Vec::new());
        }
        sql!("{ROLLOUTS} where r.ended_at is null" with [ROLLOUTS]).all(&self.db).await
    }

    /// Writes what has been decided on a snapshot. It returns false if the rollout has changed since that was read.
    pub async fn save_rollout(&self, rollout: &RolloutSnapshot) -> Result<bool> {
        let save = |session: Session| async move {
            let is_current = lock_rollout(&session, rollout).await?;
            if is_current {
                write_rollout(&session, rollout).await?;
            }
            Ok(is_current)
        };
        let is_saved = self.db.transaction(save).await?;
        self.signals.wake_rollouts();
        Ok(is_saved)
    }

    /// Returns what the step's run is to become, in the direction that the step now has.
    pub async fn step_target(&self, step: &Step, run: &StoredRun) -> Result<Option<Definition>> {
        if step.is_rollback {
            return self.definition_in(run, step.old_revision).await;
        }
        let sealed: Option<Option<Vec<u8>>> =
            sql!("select sealed_definition from rollout_steps where id = @id", id = step.id)
                .optional_value(&self.db)
                .await?;
        sealed.flatten().map(|sealed| self.keyring.open_json(step.id.0, &sealed)).transpose()
    }

    /// Returns the runs that are still marked as on trial, though no rollout is watching them.
    pub async fn ended_trials(&self) -> Result<Vec<(InstanceId, RevisionNumber)>> {
        sql!(
            "select id, run_revision from instances i
             where trial is not null and not exists (
                 select from rollout_steps where instance_id = i.id and is_open and new_revision = i.run_revision
                   and state in ({StepState::Preparing}, {StepState::Verifying}))"
        )
        .prepared()
        .all(&self.db)
        .await
    }

    /// Returns whether the cBot's handlers threw in the last container of an earlier revision than this attempt's.
    pub async fn crashed_in_earlier_revision(&self, attempt: AttemptId) -> Result<bool> {
        let crashed = sql!(
            "select earlier.handler_crashes > 0
             from attempts a join attempts earlier using (instance_id)
             where a.id = @attempt and earlier.run_revision < a.run_revision and earlier.started_at is not null
             order by earlier.number desc limit 1",
            attempt,
        );
        Ok(crashed.optional_value(&self.db).await?.unwrap_or(false))
    }
}

/// Describes a step as `add.sql` takes it.
fn step_as_json(NewStep { run, target, restores }: &NewStep) -> serde_json::Value {
    let cbots = [&run.definition.cbot, &target.cbot].into_iter().flatten();
    // A run that a change of its schedule starts has a new container too, which must prove itself.
    let starts = effect(&run.definition, target, run.is_stopped, run.now) == Effect::Start;
    serde_json::json!({
        "instance_id": run.id,
        "old_revision": run.revision,
        "restores": restores,
        "needs_restart": starts || OptionList::of(&run.definition).needs_restart_for(&OptionList::of(target)),
        "uses": Vec::from_iter(cbots.flat_map(|cbot| [cbot.id.0, cbot.account_id.0])),
    })
}

/// Locks the rollout until the transaction ends, and returns whether it is still as it was read.
pub(super) async fn lock_rollout(session: &Session, rollout: &RolloutSnapshot) -> Result<bool> {
    let locked = sql!(
        "select from rollouts where id = @id and version = @version for no key update",
        id = rollout.id,
        version = rollout.version,
    );
    locked.exists(session).await
}

/// Writes a rollout whose lock the transaction has.
pub(super) async fn write_rollout(session: &Session, rollout: &RolloutSnapshot) -> Result<()> {
    sql!(
        file "sql/rollouts/write.sql",
        id = rollout.id,
        state = rollout.state,
        has_ended = rollout.state.has_ended(),
        failure_reason = rollout.failure_reason,
        steps = Json(&rollout.steps),
        alerts = Json(&rollout.alerts),
    )
    .execute(session)
    .await
}
