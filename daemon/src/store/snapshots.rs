//! Reads an instance, has the lifecycle decide, and writes the change if nothing came between.

use cfleet_api_types::{AttemptNumber, State};
use cfleet_types::{AttemptId, InstanceId};
use postgres_types::Json;
use tokio_postgres::Row;
use uuid::Uuid;

use super::database::{FromRow, from_row, json, optional_json, prepared};
use super::events::kind_columns;
use super::{Result, Store};
use crate::decide::lifecycle::{self, Change, InvalidTransition, LifecycleInput, Loss};
use crate::decide::snapshot::{AttemptSnapshot, InstanceSnapshot, Snapshot};

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Applied,
    /// It was no news, or there is no such instance.
    Unchanged,
    /// A loss has to wait for a lease to end, or the node is back.
    NotYet,
    Refused(InvalidTransition),
}

from_row!(InstanceSnapshot {
    revision, kind, is_member, is_moving, cut_short, not_before, failure_reason, lingers_on, ended_early, is_forced,
} with |row| {
    id: row.try_get("instance_id")?,
    state: row.try_get("instance_state")?,
    policy: json(row, "policy")?,
    setbacks: json(row, "setbacks")?,
    summary: optional_json(row, "summary")?,
});

from_row!(AttemptSnapshot {
    id,
    number,
    node,
    is_fenced,
    is_unhealthy,
    is_unknown,
    state,
    container,
    exit_code,
    reason,
    note,
    started_at,
    ended_at
});

impl FromRow for Snapshot {
    fn from_row(row: &Row) -> Result<Self> {
        let number: Option<AttemptNumber> = row.try_get("number")?;
        let attempt = number.map(|_| AttemptSnapshot::from_row(row)).transpose()?;
        Ok(Self {
            now: row.try_get("now")?,
            is_held: row.try_get("is_held")?,
            instance: InstanceSnapshot::from_row(row)?,
            attempt,
        })
    }
}

impl Store {
    /// Records what happened to `attempt` or, without one, to the instance and its latest attempt.
    pub async fn record(
        &self,
        instance: InstanceId,
        attempt: Option<AttemptId>,
        happening: &LifecycleInput,
    ) -> Result<Outcome> {
        let mut tried = None;
        loop {
            let Some(snapshot) = self.snapshot(instance, attempt).await? else {
                return Ok(Outcome::Unchanged);
            };
            if tried.replace(snapshot.instance.revision) == Some(snapshot.instance.revision) {
                return Ok(Outcome::NotYet);
            }
            match lifecycle::decide(&snapshot, happening) {
                Err(objection) => return Ok(Outcome::Refused(objection)),
                Ok(None) => return Ok(Outcome::Unchanged),
                Ok(Some(change)) if self.write(&change).await? => {
                    self.signals.wake_instance(instance);
                    if change.instance.state == State::Queued || change.instance.state.has_ended() {
                        self.signals.wake_queue();
                    }
                    change.entries.iter().for_each(|entry| tracing::debug!(%instance, "{}", entry.message));
                    return Ok(Outcome::Applied);
                }
                Ok(Some(_)) => {}
            }
        }
    }

    async fn snapshot(&self, instance: InstanceId, attempt: Option<AttemptId>) -> Result<Option<Snapshot>> {
        // An attempt that is fenced ends only after its lease, so its container cannot linger.
        let sql = "
            select now(), i.id as instance_id, i.state as instance_state, i.revision, i.kind, i.policy, i.is_moving,
                   i.cut_short, i.sweep_id is not null as is_member, i.setbacks, i.not_before, i.failure_reason, i.summary,
                   i.ended_early, i.is_forced, a.is_unknown,
                   a.id, a.number, a.is_fenced, a.is_unhealthy, a.state, a.container, a.exit_code, a.reason, a.note,
                   a.started_at, a.ended_at, n.name as node,
                   (select nodes.name from attempts join nodes on nodes.id = node_id
                    where instance_id = i.id and container in ('pending', 'alive', 'missing') and not is_fenced
                    order by number desc limit 1) as lingers_on,
                   (select held_since is not null from cluster) as is_held
            from instances i
            left join attempts a on a.instance_id = i.id and coalesce(a.id = $2, a.number = i.latest_attempt)
            left join nodes n on n.id = a.node_id
            where i.id = $1";
        self.db.first(prepared(sql), &[&instance, &attempt]).await
    }

    /// Locks the node, the attempt and the instance in that order, as a heartbeat does the first two.
    /// So a loss is written either before a lease is granted, which is then refused, or not at all.
    async fn write(&self, change: &Change) -> Result<bool> {
        let sql = "
            with lost_node as materialized (
                select from nodes
                where id = (select node_id from attempts where id = $10) and unreachable_since = $19
                for share
            ), permitted as materialized (
                select from attempts
                where id = $10 and ($19 is null or exists (select from lost_node))
                  and not ($18 and coalesce(lease_expires_at > clock_timestamp(), false))
                for no key update
            ), instance as (
                update instances
                set revision = $3, state = $4, is_moving = $5, setbacks = $6, not_before = $7, failure_reason = $8,
                    summary = $9, cut_short = $22, ended_early = $24, is_forced = $25,
                    ended_at = case when $21 then coalesce(ended_at, now()) end
                where id = $1 and revision = $2 and ($10 is null or exists (select from permitted))
                returning id
            ), attempt as (
                update attempts
                set state = $11, container = $12, exit_code = $13, reason = $14, note = $15, started_at = $16,
                    ended_at = $17, is_unhealthy = $23, is_unknown = $26,
                    container_since = case when container = $12 then container_since else now() end
                where id = $10 and exists (select from instance)
                returning number, node_id
            ), logged as (
                insert into events (kind, exact_kind, message, instance_id, attempt, node_id, revision)
                select entry->0->>0, entry->0->>1, entry->>1, instance.id, number, node_id, $3
                from instance left join attempt on true, jsonb_array_elements($20) with ordinality as entries (entry, place)
                order by place
            )
            select exists (select from instance) or exists (select from events where instance_id = $1 and revision = $3)";
        let (instance, attempt) = (&change.instance, change.attempt.as_ref());
        let unreachable_since = match change.loss {
            Some(Loss::NodeUnreachable { since }) => Some(since),
            _ => None,
        };
        let (written,) = self
            .db
            .one(
                prepared(sql),
                &[
                    &instance.id,
                    &instance.revision,
                    &Uuid::new_v4(),
                    &instance.state,
                    &instance.is_moving,
                    &Json(instance.setbacks),
                    &instance.not_before,
                    &instance.failure_reason,
                    &instance.summary.as_ref().map(Json),
                    &attempt.map(|attempt| attempt.id),
                    &attempt.map(|attempt| attempt.state),
                    &attempt.map(|attempt| attempt.container),
                    &attempt.and_then(|attempt| attempt.exit_code),
                    &attempt.and_then(|attempt| attempt.reason.as_ref()),
                    &attempt.and_then(|attempt| attempt.note.as_ref()),
                    &attempt.and_then(|attempt| attempt.started_at),
                    &attempt.and_then(|attempt| attempt.ended_at),
                    &change.loss.is_some(),
                    &unreachable_since,
                    &Json(Vec::from_iter(
                        change.entries.iter().map(|entry| (kind_columns(entry.kind), &entry.message)),
                    )),
                    &instance.state.has_ended(),
                    &instance.cut_short,
                    &attempt.map(|attempt| attempt.is_unhealthy),
                    &instance.ended_early,
                    &instance.is_forced,
                    &attempt.map(|attempt| attempt.is_unknown),
                ],
            )
            .await?;
        Ok(written)
    }
}
