//! Instances as users submit and see them.

use std::sync::LazyLock;

use cfleet_api_types::{
    Attempt, CbotDetails, Event, EventKind, HandlerCrashes, Instance, InstanceFilter, Page, State, SweepState,
};
use cfleet_protocol::container_name;
use cfleet_runtime::work_on_bytes;
use cfleet_types::{AttemptId, InstanceId, Kind, UserId};
use chrono::{DateTime, Utc};
use postgres_types::Json;
use tokio_postgres::Row;
use uuid::Uuid;

use super::ailments::SET_ASIDE;
use super::database::{FromRow, json, optional_json, prepared};
use super::events::StoredEvent;
use super::queue::lane_of;
use super::{PageCursor, Result, Store};
use crate::decide::placement::{Requirements, market_data};
use crate::decide::snapshot::Policy;
use crate::decide::spec::{Spec, Submission};

/// An instance, with what is needed to say why it is queued.
pub struct InstanceRow {
    pub instance: Instance,
    pub demand: Requirements,
    pub paused_until: Option<DateTime<Utc>>,
    pub sweep_state: Option<SweepState>,
    /// The latest failure for which a node is set aside for such work.
    pub failed_start: Option<String>,
}

static LISTED: LazyLock<String> = LazyLock::new(|| {
    format!("
    select i.id, i.seq, i.name, i.kind, i.state, i.image, i.needs, i.labels, i.memory_mib, i.priority, i.policy, i.cbot,
           i.sweep_id, i.member, i.failure_reason, i.summary, i.ended_early, i.created_at, i.ended_at,
           n.name as node, latest.exit_code, latest.handler_crashes, latest.latest_handler_crash,
           coalesce('Its state is unknown: ' || doubt.reason, latest.note,
                    case when i.state = 'running' and n.intake = 'draining' then latest.move_note end) as note,
           case when i.state <> 'running' then null
                when doubt.reason is not null then 'unknown'
                when latest.activity = 'connecting' then coalesce(latest.exact_activity, 'connecting')
                else latest.activity end as activity,
           case when i.state = 'running' then latest.percent end as percent,
           i.state = 'running' and (latest.is_unhealthy or latest.is_unknown) is true as is_unhealthy,
           i.state = 'queued' and exists (select from homes where id = i.id and sealed_archive is not null) as has_home,
           (select nodes.name || ': ' || reason from {SET_ASIDE} s join nodes on nodes.id = node_id
            where i.state = 'queued' and lane = i.lane order by set_at desc limit 1) as failed_start,
           (select state from sweeps where id = i.sweep_id) as sweep_state,
           case when i.not_before > now() then i.not_before end as paused_until,
           (select coalesce(json_agg(json_build_array(a.id, json_build_object(
                'number', number, 'node', nodes.name, 'state', state, 'exitCode', exit_code, 'reason', reason,
                'container', container, 'containerName', '', 'placedAt', placed_at, 'startedAt', started_at,
                'endedAt', ended_at)) order by number), '[]')
            from attempts a join nodes on nodes.id = node_id where instance_id = i.id) as attempts,
           (select coalesce(json_agg(json_build_object(
                'id', id, 'at', at, 'kind', kind, 'message', message, 'instanceId', instance_id, 'attempt', attempt,
                'nodeId', node_id, 'exactKind', exact_kind) order by id), '[]')
            from events where instance_id = i.id) as events
    from instances i
    left join attempts latest on latest.instance_id = i.id and latest.number = i.latest_attempt and i.state <> 'queued'
    left join nodes n on n.id = latest.node_id, lateral (
        select case when latest.ended_at is not null then null
                    when n.unreachable_since is not null then n.name || ' is unreachable'
                    else n.name || ' cannot see it: ' || latest.unconfirmed end as reason
    ) doubt
    where i.user_id = $1")
});

impl FromRow for InstanceRow {
    fn from_row(row: &Row) -> Result<Self> {
        let demand = Requirements::from_row(row)?;
        let Policy { retries, on_node_loss, restart, time_limit } = json(row, "policy")?;
        let attempts = json::<Vec<(AttemptId, Attempt)>>(row, "attempts")?.into_iter();
        let events = Vec::from_iter(json::<Vec<StoredEvent>>(row, "events")?.into_iter().map(Event::from));
        // What was doubtful before a person started it again may no longer be so.
        let ends = [EventKind::InstanceCompleted, EventKind::InstanceStopped, EventKind::InstanceFailed];
        let is_new_start =
            |pair: &[Event]| ends.contains(&pair[0].kind) && pair[1].kind == EventKind::InstanceQueued;
        let changes =
            Vec::from_iter(events.iter().filter(|event| event.kind != EventKind::InstanceNote).cloned());
        let since_start = &changes[changes.windows(2).rposition(is_new_start).unwrap_or(0)..];
        let warnings = since_start.iter().filter(|event| event.kind == EventKind::InstanceWarning);
        let crashes =
            row.try_get::<_, Option<i32>>("handler_crashes")?.zip(row.try_get("latest_handler_crash")?);
        let instance = Instance {
            id: row.try_get("id")?,
            name: row.try_get("name")?,
            kind: demand.kind,
            state: row.try_get("state")?,
            image: demand.image.clone(),
            cbot: optional_json(row, "cbot")?,
            node: row.try_get("node")?,
            exit_code: row.try_get("exit_code")?,
            failure_reason: row.try_get("failure_reason")?,
            wait_reason: row.try_get("note")?,
            retries,
            on_node_loss,
            restart,
            time_limit,
            priority: row.try_get("priority")?,
            labels: demand.labels.clone(),
            sweep_id: row.try_get("sweep_id")?,
            member: row.try_get("member")?,
            activity: row.try_get::<_, Option<&str>>("activity")?.and_then(|word| word.parse().ok()),
            progress_percent: row.try_get("percent")?,
            is_unhealthy: row.try_get("is_unhealthy")?,
            handler_crashes: crashes.map(|(count, latest)| HandlerCrashes { count, latest }),
            warnings: warnings.map(|event| event.message.clone()).collect(),
            summary: optional_json(row, "summary")?,
            ended_early: row.try_get("ended_early")?,
            created_at: row.try_get("created_at")?,
            ended_at: row.try_get("ended_at")?,
            attempts: attempts
                .map(|(id, attempt)| Attempt { container_name: container_name(demand.kind, id), ..attempt })
                .collect(),
            events,
        };
        Ok(Self {
            instance,
            demand: demand.with_home(row.try_get("has_home")?),
            failed_start: row.try_get("failed_start")?,
            paused_until: row.try_get("paused_until")?,
            sweep_state: row.try_get("sweep_state")?,
        })
    }
}

impl Store {
    /// Does nothing if an instance has the id already.
    pub async fn submit(&self, id: InstanceId, submission: Submission) -> Result<()> {
        let sql = "
            with added as (
                insert into instances (id, user_id, name, kind, image, needs, labels, memory_mib, priority, lane, market_data,
                                       policy, cbot, cbot_id, account_id, is_forced, is_internal)
                values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13,
                        (select id from cbots where id = $14 for key share),
                        (select id from accounts where id = $15 for key share), $17, $18)
                on conflict (id) do nothing
                returning id
            ), specified as (
                insert into instance_specs select id, $16 from added
            )
            insert into events (kind, exact_kind, message, instance_id)
            select 'instance.queued', null, 'Submitted', id from added
            union all
            select 'instance.note', 'instance.warning', unnest($19), id from added";
        let Submission {
            user_id,
            name,
            demand,
            priority,
            policy,
            cbot,
            spec,
            is_forced,
            is_internal,
            warnings,
        } = submission;
        let (lane, data) = (lane_of(user_id, None, priority, &demand), cbot.as_ref().and_then(market_data));
        let (cbot_id, account_id) = cbot.as_ref().map(|cbot| (cbot.id, cbot.account_id)).unzip();
        let (Requirements { kind, image, needs, labels, memory_mib }, sealed) =
            (&demand, work_on_bytes(spec.file_bytes(), || self.keyring.seal_json(id.0, &spec)));
        drop(spec);
        self.db
            .for_bytes(sealed.len())
            .execute(
                prepared(sql),
                &[
                    &id,
                    &user_id,
                    &name,
                    kind,
                    image,
                    needs,
                    labels,
                    memory_mib,
                    &priority,
                    &lane,
                    &data,
                    &Json(policy),
                    &cbot.map(Json),
                    &cbot_id,
                    &account_id,
                    &sealed,
                    &is_forced,
                    &is_internal,
                    &warnings,
                ],
            )
            .await?;
        self.signals.wake_queue();
        Ok(())
    }

    /// It is absent for a sweep's member, and once its files have been cleared away.
    pub async fn spec(&self, id: InstanceId) -> Result<Option<Spec>> {
        let row: Option<Row> =
            self.db.first("select sealed_spec from instance_specs where id = $1", &[&id]).await?;
        row.map(|row| self.keyring.open_json(id.0, row.try_get(0)?)).transpose()
    }

    pub async fn has_spec(&self, id: InstanceId) -> Result<bool> {
        Ok(self.db.execute("select from instance_specs where id = $1", &[&id]).await? > 0)
    }

    /// The user's runs that may be trading with this cBot, in any version, on the same account and chart.
    pub async fn runs_like(&self, user: UserId, run: InstanceId, cbot: &CbotDetails) -> Result<Vec<String>> {
        let sql = "
            select coalesce(name, left(id::text, 8)) from instances i
            where user_id = $1 and account_id = $2 and kind = 'run' and lower(cbot->>'name') = lower($3)
              and lower(cbot->>'symbol') = lower($4) and cbot->>'period' = $5 and id <> $6
              and (ended_at is null or exists (
                  select from attempts
                  where instance_id = i.id and container in ('pending', 'alive', 'missing') and not is_fenced))
            order by seq limit 5";
        self.db.column(sql, &[&user, &cbot.account_id, &cbot.name, &cbot.symbol, &cbot.period, &run]).await
    }

    pub async fn instance(&self, user: UserId, id: InstanceId) -> Result<Option<InstanceRow>> {
        self.db.first(prepared(&format!("{} and i.id = $2", *LISTED)), &[&user, &id]).await
    }

    pub async fn instances(
        &self,
        user: UserId,
        filter: &InstanceFilter,
        window: PageCursor,
    ) -> Result<Page<InstanceRow>> {
        let InstanceFilter { state, kind, node, search } = filter;
        let ids = search.as_ref().and_then(|search| ids_starting_with(search.as_str()));
        let among = match (ids, node) {
            (Some(_), _) => "(i.sweep_id is null or i.id between $8 and $9)",
            (None, Some(_)) => "true",
            (None, None) => "i.sweep_id is null",
        };
        let sql = format!(
            "{listed} and {among} and ($7 is not null or not i.is_internal)
             and i.seq < $2 and ($4 is null or i.state = $4) and ($5 is null or i.kind = $5)
               and ($6 is null or n.name = $6)
               and ($7 is null or lower(i.name) = lower($7) or starts_with(i.id::text, lower($7)))
             order by i.seq desc limit $3",
            listed = *LISTED
        );
        let (lowest, highest) = ids.unzip();
        window.page(
            self.db
                .all(
                    &sql,
                    &[
                        &user,
                        &window.before,
                        &window.fetch_limit(),
                        state,
                        kind,
                        node,
                        search,
                        &lowest,
                        &highest,
                    ],
                )
                .await?,
        )
    }

    /// Runs first, and without the members of sweeps.
    pub async fn unfinished_instances(&self, user: UserId) -> Result<Vec<InstanceId>> {
        let sql = "select id from instances where user_id = $1 and ended_at is null and sweep_id is null order by kind desc";
        self.db.column(sql, &[&user]).await
    }

    /// Its kind, and whether it is of a cBot.
    pub async fn instance_kind(&self, user: UserId, id: InstanceId) -> Result<Option<(Kind, bool)>> {
        let sql = "select kind, cbot is not null from instances where user_id = $1 and id = $2";
        self.db.first(sql, &[&user, &id]).await
    }

    /// The instance's state and the number of its latest attempt, which is 0 before the first.
    pub async fn standing(
        &self,
        user: UserId,
        id: InstanceId,
    ) -> Result<Option<(State, cfleet_api_types::AttemptNumber)>> {
        self.db
            .first(
                prepared("select state, latest_attempt from instances where user_id = $1 and id = $2"),
                &[&user, &id],
            )
            .await
    }
}

/// The lowest and the highest that share its first 8 digits.
fn ids_starting_with(text: &str) -> Option<(Uuid, Uuid)> {
    let start = u128::from(u32::from_str_radix(text.get(..8)?, 16).ok()?) << 96;
    Some((Uuid::from_u128(start), Uuid::from_u128(start | u128::MAX >> 32)))
}
