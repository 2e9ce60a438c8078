//! The revisions of runs, and the one transaction that gives a run a new one.

use cfleet_api_types::{Revision, RevisionCause, RevisionNumber};
use cfleet_runtime::work_on_bytes;
use cfleet_types::InstanceId;
use postgres_types::Json;
use tokio_postgres::Row;
use uuid::Uuid;

use super::database::{FromRow, Session, from_row, sql};
use super::queue::lane_of;
use super::rollouts::{lock_rollout, write_rollout};
use super::snapshots::{read_snapshot, write_change};
use super::{Result, Store, StoredRun};
use crate::decide::definition::Definition;
use crate::decide::revisions::OptionList;
use crate::decide::rollout::{Prepared, RolloutSnapshot, Switch};

from_row!(Revision { number, at, author, cause, restores } with |_row| { differences: Vec::new() });

/// A revision's encrypted columns, with the id of the row that they are for.
struct SealedRevision {
    id: Uuid,
    definition: Vec<u8>,
    options: Vec<u8>,
}

impl Store {
    /// Returns the run's revisions with their options, oldest first. Their differences are left to the caller.
    pub async fn revisions(&self, run: &StoredRun) -> Result<Vec<(Revision, OptionList)>> {
        let rows: Vec<Row> =
            sql!(file "sql/revisions/list.sql", run = run.id, first_cause = RevisionCause::Submit)
                .all(&self.db)
                .await?;
        let read = |row: &Row| {
            let options = match row.try_get("sealed_options")? {
                Some(sealed) => self.keyring.open_json(row.try_get("id")?, sealed)?,
                None => OptionList::of(&run.definition),
            };
            Ok((Revision::from_row(row)?, options))
        };
        rows.iter().map(read).collect()
    }

    /// Returns the definition that the run had in a revision, unless there is no such revision.
    pub async fn definition_in(&self, run: &StoredRun, number: RevisionNumber) -> Result<Option<Definition>> {
        if number == run.revision {
            return Ok(Some(run.definition.clone()));
        }
        let row: Option<(Uuid, Vec<u8>)> = sql!(
            "select id, sealed_definition from revisions where instance_id = @run and number = @number",
            run = run.id,
            number,
        )
        .first(&self.db)
        .await?;
        row.map(|(id, sealed)| self.keyring.open_json(id, &sealed)).transpose()
    }

    /// Gives the run of a rollout's step the definition `target` as its next revision, and asks its container to stop.
    ///
    /// Returns the rollout as it is afterwards. It returns `None`, and writes nothing, if the rollout or the run has
    /// changed meanwhile.
    pub async fn switch_revision(
        &self,
        rollout: &RolloutSnapshot,
        index: usize,
        run: &StoredRun,
        target: &Definition,
        prepared: Prepared,
    ) -> Result<Option<RolloutSnapshot>> {
        let first = &(run.revision == RevisionNumber::FIRST).then(|| self.seal_revision(&run.definition));
        let next = &self.seal_revision(target);
        let sealed_spec =
            &work_on_bytes(target.spec.file_bytes(), || self.keyring.seal_json(run.id.0, &target.spec));
        let write = |session: Session| async move {
            if !lock_rollout(&session, rollout).await? {
                return Ok(None);
            }
            let snapshot = read_snapshot(&session, run.id, None).await?;
            let snapshot = snapshot.filter(|snapshot| snapshot.instance.revision == run.revision);
            let Some(switch) =
                snapshot.and_then(|snapshot| rollout.switch(index, &snapshot, target, prepared))
            else {
                return Ok(None);
            };
            // From here on the run's row is locked and has a new version, so no placement uses its old requirements.
            if !write_change(&session, &switch.run).await? {
                return Ok(None);
            }
            if let Some(first) = first {
                insert_first_revision(&session, run.id, first).await?;
            }
            write_revision(&session, &switch, target, next, sealed_spec).await?;
            if let Prepared::Node { node, replaces } = prepared
                && switch.run.instance.planned_stop.is_some()
            {
                sql!("update attempts set move_to = @node where id = @replaces", node, replaces)
                    .execute(&session)
                    .await?;
            }
            write_rollout(&session, &switch.rollout).await?;
            Ok(Some(switch))
        };
        let Some(switch) = self.db.for_bytes(sealed_spec.len()).transaction(write).await? else {
            return Ok(None);
        };
        self.announce(&switch.run);
        Ok(Some(RolloutSnapshot { version: rollout.version + 1, alerts: Vec::new(), ..switch.rollout }))
    }

    fn seal_revision(&self, definition: &Definition) -> SealedRevision {
        let id = Uuid::new_v4();
        work_on_bytes(definition.spec.file_bytes(), || SealedRevision {
            id,
            definition: self.keyring.seal_json(id, definition),
            options: self.keyring.seal_json(id, &OptionList::of(definition)),
        })
    }
}

async fn insert_first_revision(session: &Session, run: InstanceId, first: &SealedRevision) -> Result<()> {
    sql!(
        "insert into revisions (id, instance_id, number, author_id, at, cause, sealed_definition, sealed_options)
         select @id, id, 1, coalesce(author_id, user_id), created_at, @cause, @definition, @options
         from instances where id = @run",
        id = first.id,
        run,
        cause = RevisionCause::Submit,
        definition = first.definition,
        options = first.options,
    )
    .execute(session)
    .await
}

async fn write_revision(
    session: &Session,
    switch: &Switch,
    target: &Definition,
    sealed: &SealedRevision,
    sealed_spec: &[u8],
) -> Result<()> {
    let Definition { requirements, priority, policy, cbot, group, .. } = target;
    sql!(
        file "sql/revisions/write_revision.sql",
        run = switch.run.instance.id,
        // These are written to the run.
        image = requirements.image,
        needs = requirements.needs,
        labels = requirements.labels,
        memory_mib = requirements.memory_mib,
        priority,
        lane = lane_of(switch.rollout.user_id, None, *priority, requirements),
        policy = Json(policy),
        cbot = cbot.as_ref().map(Json),
        cbot_id = cbot.as_ref().map(|cbot| cbot.id),
        account_id = cbot.as_ref().map(|cbot| cbot.account_id),
        group,
        sealed_spec,
        // These are written to its history.
        id = sealed.id,
        author = switch.rollout.author_id,
        cause = switch.cause,
        restores = switch.restores,
        sealed_definition = sealed.definition,
        sealed_options = sealed.options,
    )
    .execute(session)
    .await
}
