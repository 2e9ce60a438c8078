//! Instances as users submit and see them.

use cfleet_api::{Attempt, Instance, InstanceFilter, Page, State, SweepState};
use cfleet_protocol::container_name;
use cfleet_types::{AttemptId, InstanceId, Kind, UserId};
use chrono::{DateTime, Utc};
use postgres_types::Json;
use tokio_postgres::Row;
use uuid::Uuid;

use super::database::{FromRow, hot, json, optional_json};
use super::queue::lane_of;
use super::{Result, Store, Window};
use crate::decide::placement::{Demand, market_data};
use crate::decide::snapshot::Policy;
use crate::decide::spec::Submission;

/// An instance, with what is needed to say why it is queued.
pub struct Listed {
    pub instance: Instance,
    pub demand: Demand,
    pub paused_until: Option<DateTime<Utc>>,
    pub sweep_state: Option<SweepState>,
}

const LISTED: &str = "
    select i.id, i.seq, i.name, i.kind, i.state, i.image, i.needs, i.labels, i.memory_mib, i.priority, i.policy, i.cbot,
           i.sweep_id, i.member, i.failure_reason, i.summary, i.created_at, i.ended_at, n.name as node, latest.exit_code, latest.note,
           case when i.state = 'running' then latest.activity end as activity,
           case when i.state = 'running' then latest.percent end as percent,
           i.state = 'running' and latest.is_unhealthy is true as is_unhealthy,
           (select state from sweeps where id = i.sweep_id) as sweep_state,
           case when i.not_before > now() then i.not_before end as paused_until,
           (select coalesce(json_agg(json_build_array(a.id, json_build_object(
                'number', number, 'node', nodes.name, 'state', state, 'exitCode', exit_code, 'reason', reason,
                'container', container, 'containerName', '', 'placedAt', placed_at, 'startedAt', started_at,
                'endedAt', ended_at)) order by number), '[]')
            from attempts a join nodes on nodes.id = node_id where instance_id = i.id) as attempts,
           (select coalesce(json_agg(json_build_object(
                'id', id, 'at', at, 'kind', kind, 'message', message, 'instanceId', instance_id, 'attempt', attempt,
                'nodeId', node_id) order by id), '[]')
            from events where instance_id = i.id) as events
    from instances i
    left join attempts latest on latest.instance_id = i.id and latest.number = i.latest_attempt and i.state <> 'queued'
    left join nodes n on n.id = latest.node_id
    where i.user_id = $1";

impl FromRow for Listed {
    fn from_row(row: &Row) -> Result<Self> {
        let demand = Demand::from_row(row)?;
        let Policy { retries, on_node_loss, restart, time_limit } = json(row, "policy")?;
        let attempts = json::<Vec<(AttemptId, Attempt)>>(row, "attempts")?.into_iter();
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
            activity: row.try_get("activity")?,
            progress_percent: row.try_get("percent")?,
            is_unhealthy: row.try_get("is_unhealthy")?,
            summary: optional_json(row, "summary")?,
            created_at: row.try_get("created_at")?,
            ended_at: row.try_get("ended_at")?,
            attempts: attempts
                .map(|(id, attempt)| Attempt { container_name: container_name(demand.kind, id), ..attempt })
                .collect(),
            events: json(row, "events")?,
        };
        Ok(Self {
            instance,
            demand,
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
                                       policy, cbot, cbot_id, account_id)
                values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13,
                        (select id from cbots where id = $14 for key share),
                        (select id from accounts where id = $15 for key share))
                on conflict (id) do nothing
                returning id
            ), specified as (
                insert into instance_specs select id, $16 from added
            )
            insert into events (kind, message, instance_id) select 'instance.queued', 'Submitted', id from added";
        let Submission { user_id, name, demand, priority, policy, cbot, spec } = submission;
        let (lane, data) = (lane_of(user_id, None, priority, &demand), cbot.as_ref().and_then(market_data));
        let (cbot_id, account_id) = cbot.as_ref().map(|cbot| (cbot.id, cbot.account_id)).unzip();
        let (Demand { kind, image, needs, labels, memory_mib }, sealed) =
            (&demand, self.keyring.seal_json(id.0, &spec));
        self.db
            .execute(
                hot(sql),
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
                ],
            )
            .await?;
        self.signals.wake_queue();
        Ok(())
    }

    pub async fn instance(&self, user: UserId, id: InstanceId) -> Result<Option<Listed>> {
        self.db.first(hot(&format!("{LISTED} and i.id = $2")), &[&user, &id]).await
    }

    pub async fn instances(
        &self,
        user: UserId,
        filter: &InstanceFilter,
        window: Window,
    ) -> Result<Page<Listed>> {
        let InstanceFilter { state, kind, node, search } = filter;
        let ids = search.as_ref().and_then(|search| ids_starting_with(search.as_str()));
        let among = match (ids, node) {
            (Some(_), _) => "(i.sweep_id is null or i.id between $8 and $9)",
            (None, Some(_)) => "true",
            (None, None) => "i.sweep_id is null",
        };
        let sql = format!(
            "{LISTED} and {among} and i.seq < $2 and ($4 is null or i.state = $4) and ($5 is null or i.kind = $5)
               and ($6 is null or n.name = $6)
               and ($7 is null or lower(i.name) = lower($7) or starts_with(i.id::text, lower($7)))
             order by i.seq desc limit $3"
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

    pub async fn instance_kind(&self, user: UserId, id: InstanceId) -> Result<Option<Kind>> {
        Ok(self
            .db
            .column("select kind from instances where user_id = $1 and id = $2", &[&user, &id])
            .await?
            .pop())
    }

    /// The instance's state and the number of its latest attempt, which is 0 before the first.
    pub async fn standing(
        &self,
        user: UserId,
        id: InstanceId,
    ) -> Result<Option<(State, cfleet_api::AttemptNumber)>> {
        self.db
            .first(
                hot("select state, latest_attempt from instances where user_id = $1 and id = $2"),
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
