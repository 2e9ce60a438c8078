//! Turning a sweep's members into instances. Each write holds only if the sweep is as it was read.

use cfleet_api_types::SweepId;
use cfleet_sweep::MemberNumber;
use cfleet_types::{AttemptId, InstanceId};
use chrono::{DateTime, Utc};
use postgres_types::Json;

use super::{LOG_CHANGE, TALLY};
use crate::decide::placement::market_data;
use crate::decide::sweep::{SweepSpec, SweepStatus};
use crate::store::database::{from_row, prepared};
use crate::store::queue::lane_of;
use crate::store::{Result, Store};

from_row!(SweepStatus { id, user_id, revision, state, candidates, fed, queued, unfinished, retry_before });

impl Store {
    /// The sweeps that have not ended. A retry that crossed a cancellation can leave one that has with a member.
    pub async fn sweep_statuses(&self) -> Result<Vec<SweepStatus>> {
        let sql = "
            with members as materialized (
                select sweep_id, sum(count) filter (where state = 'queued') as queued, sum(count) as count from unfinished
                where sweep_id is not null group by sweep_id
            )
            select user_id, id, revision, state, candidates, fed, coalesce(queued, 0)::int as queued, coalesce(count, 0)::int as unfinished,
                   (select s.retry_before from instances
                    where sweep_id = s.id and state = 'failed' and ended_at < s.retry_before order by ended_at limit 1) as retry_before
            from sweeps s left join members on sweep_id = id
            where id = any(array(select id from sweeps where ended_at is null union select sweep_id from members))";
        self.db.all(prepared(sql), &[]).await
    }

    /// Lets the members of a sweep run side by side once one has got past its login, or ended otherwise.
    pub async fn record_logins(&self) -> Result<()> {
        let sql = "
            update sweeps s set has_logged_in = true
            where ended_at is null and state = 'running' and not has_logged_in and exists (
                select from instances i join attempts a on a.instance_id = i.id
                where i.sweep_id = s.id and a.placed_at >= s.resumed_at
                  and (i.state = 'running' and a.activity in ('loading', 'backtesting', 'reported')
                       or i.state in ('completed', 'failed') and i.ended_at >= s.resumed_at and a.exit_code is not null
                          and a.activity is distinct from 'failingLogin'))";
        if self.db.execute(sql, &[]).await? > 0 {
            self.signals.wake_queue();
        }
        Ok(())
    }

    /// Members that exist already are left as they are.
    pub async fn feed(
        &self,
        sweep: &SweepStatus,
        sweep_spec: &SweepSpec,
        members: &[MemberNumber],
    ) -> Result<()> {
        let sql = "
            with sweep as (
                update sweeps set fed = least(candidates, greatest(fed, $3)), revision = gen_random_uuid()
                where id = $1 and revision = $2
                returning id, user_id
            ), added as (
                insert into instances (id, user_id, sweep_id, member, cbot, market_data,
                                       kind, image, needs, labels, memory_mib, priority, policy, lane)
                select gen_random_uuid(), user_id, sweep.id, (member->>0)::int, member->2, decode(member->>1, 'hex'),
                       $5, $6, $7, $8, $9, $10, $11, $12
                from sweep, jsonb_array_elements($4) with ordinality as members (member, place)
                order by place
                on conflict (sweep_id, member) where sweep_id is not null do nothing
                returning id, member
            )
            insert into events (kind, message, instance_id)
            select 'instance.queued', format('Queued as member %s of its sweep', member), id from added";
        let describe = |member: &MemberNumber| {
            sweep_spec.details(*member).map(|cbot| (*member, market_data(&cbot), cbot))
        };
        let rows: Vec<_> = members.iter().filter_map(describe).collect();
        let SweepSpec { demand, priority, policy, .. } = sweep_spec;
        let lane = lane_of(sweep.user_id, Some(sweep.id), *priority, demand);
        self.db
            .execute(
                sql,
                &[
                    &sweep.id,
                    &sweep.revision,
                    &members.iter().max(),
                    &Json(rows),
                    &demand.kind,
                    &demand.image,
                    &demand.needs,
                    &demand.labels,
                    &demand.memory_mib,
                    priority,
                    &Json(policy),
                    &lane,
                ],
            )
            .await?;
        self.signals.wake_queue();
        Ok(())
    }

    pub async fn members_failed_before(
        &self,
        sweep: SweepId,
        before: DateTime<Utc>,
        most: i32,
    ) -> Result<Vec<InstanceId>> {
        let sql = "select id from instances where sweep_id = $1 and state = 'failed' and ended_at < $2 order by ended_at limit $3";
        self.db.column(sql, &[&sweep, &before, &most]).await
    }

    /// Those that are on nodes come first, with their attempts.
    pub async fn members_to_stop(&self, sweep: SweepId) -> Result<Vec<(InstanceId, Option<AttemptId>)>> {
        let sql = "
            select i.id, a.id from instances i left join attempts a on a.instance_id = i.id and a.ended_at is null
            where sweep_id = $1 and i.state in ('queued', 'starting', 'running') order by a.id";
        self.db.all(sql, &[&sweep]).await
    }

    /// A running sweep becomes completed.
    pub async fn end_sweep(&self, sweep: &SweepStatus) -> Result<()> {
        let sql = format!(
            "with ended as (
                 update sweeps s
                 set state = case when state = 'running' then 'completed' else state end, ended_at = now(),
                     tally = (select counted from ({TALLY}) members), revision = gen_random_uuid()
                 where id = $1 and revision = $2 and ended_at is null
                 returning *
             ), changed as (select * from ended where state = 'completed') {LOG_CHANGE}"
        );
        self.db.execute(&sql, &[&sweep.id, &sweep.revision]).await.map(drop)
    }
}
