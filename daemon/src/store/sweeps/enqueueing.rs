//! Turning a sweep's members into queued instances, and ending the sweep once they are done.
//!
//! A write that was decided from a [`SweepStatus`] names its revision, and does nothing if the sweep has changed since.

use cfleet_api_types::{CbotDetails, SweepId};
use cfleet_sweep::{Coordinates, MemberNumber};
use cfleet_types::{AttemptId, Fingerprint, InstanceId};
use chrono::{DateTime, Utc};
use postgres_types::Json;
use serde::Serialize;

use super::{COUNT_MEMBERS, RECORD_CHANGE};
use crate::decide::placement::market_data;
use crate::decide::sweep::{SweepSpec, SweepStatus};
use crate::store::database::{from_row, sql};
use crate::store::queue::lane_of;
use crate::store::{Result, Store};

from_row!(SweepStatus {
    id,
    user_id,
    revision,
    state,
    candidates,
    fed,
    is_guided,
    extended_after,
    queued,
    unfinished,
    retry_before
});

/// What differs from one member's instance to the next, in the form that `enqueue_members.sql` reads.
#[derive(Debug, Serialize)]
struct NewMember<'a> {
    proposal: Option<(u32, &'a Coordinates)>,
    number: MemberNumber,
    market_data: Option<Fingerprint>,
    cbot: CbotDetails,
}

impl Store {
    /// Returns the status of each sweep that has not ended, or that still has an unfinished member.
    pub async fn sweep_statuses(&self) -> Result<Vec<SweepStatus>> {
        sql!(file "../sql/sweeps/read_statuses.sql").prepared().all(&self.db).await
    }

    /// Whether a running guided sweep has budget left. This is cheaper to ask than the statuses.
    pub async fn is_any_sweep_searching(&self) -> Result<bool> {
        sql!(
            "select exists (
                 select from sweeps
                 where ended_at is null and is_guided and state = {SweepState::Running} and fed < candidates)"
        )
        .prepared()
        .value(&self.db)
        .await
    }

    /// Gives up the rest of a guided sweep's budget.
    pub async fn record_convergence(&self, sweep: &SweepStatus) -> Result<()> {
        sql!(
            "update sweeps set candidates = fed, has_converged = true, revision = gen_random_uuid()
             where id = @sweep and revision = @revision",
            sweep = sweep.id,
            revision = sweep.revision,
        )
        .execute(&self.db)
        .await?;
        self.signals.wake_queue();
        Ok(())
    }

    /// Lets the members of a sweep run side by side once one of them has got past its login.
    pub async fn record_logins(&self) -> Result<()> {
        let changed = sql!(file "../sql/sweeps/record_logins.sql").count_changes(&self.db).await?;
        if changed > 0 {
            self.signals.wake_queue();
        }
        Ok(())
    }

    /// Queues these members as instances. Members that are instances already are left as they are.
    pub async fn enqueue_members(
        &self,
        sweep: &SweepStatus,
        sweep_spec: &SweepSpec,
        members: &[MemberNumber],
    ) -> Result<()> {
        let describe = |&number: &MemberNumber| {
            let cbot = sweep_spec.details(number)?;
            Some(NewMember {
                proposal: sweep_spec.plan.proposal(number),
                number,
                market_data: market_data(&cbot),
                cbot,
            })
        };
        let new_members = Vec::from_iter(members.iter().filter_map(describe));
        let SweepSpec { requirements, priority, policy, .. } = sweep_spec;
        sql!(
            file "../sql/sweeps/enqueue_members.sql",
            sweep = sweep.id,
            revision = sweep.revision,
            highest_member = members.iter().max(),
            members = Json(new_members),
            kind = requirements.kind,
            image = requirements.image,
            needs = requirements.needs,
            labels = requirements.labels,
            memory_mib = requirements.memory_mib,
            priority,
            policy = Json(policy),
            lane = lane_of(sweep.user_id, Some(sweep.id), *priority, requirements),
        )
        .execute(&self.db)
        .await?;
        self.signals.wake_queue();
        Ok(())
    }

    /// Returns up to `limit` members that failed before the given time, the earliest first.
    pub async fn members_failed_before(
        &self,
        sweep: SweepId,
        before: DateTime<Utc>,
        limit: i32,
    ) -> Result<Vec<InstanceId>> {
        sql!(
            "select id from instances where sweep_id = @sweep and state = {State::Failed} and ended_at < @before
             order by ended_at limit @limit",
            sweep,
            before,
            limit,
        )
        .column(&self.db)
        .await
    }

    /// Returns the members that have yet to be told to stop. Those that are on nodes come first, with their attempts.
    pub async fn members_to_stop(&self, sweep: SweepId) -> Result<Vec<(InstanceId, Option<AttemptId>)>> {
        sql!(
            "select i.id, a.id from instances i left join attempts a on a.instance_id = i.id and a.ended_at is null
             where sweep_id = @sweep and i.state in ({State::Queued}, {State::Starting}, {State::Running})
             order by a.id",
            sweep,
        )
        .all(&self.db)
        .await
    }

    /// Ends the sweep and stores its final counts. A running sweep becomes completed, and any other keeps its state.
    pub async fn end_sweep(&self, sweep: &SweepStatus) -> Result<()> {
        sql!(
            file "../sql/sweeps/end.sql" with [COUNT_MEMBERS, RECORD_CHANGE],
            sweep = sweep.id,
            revision = sweep.revision,
        )
        .execute(&self.db)
        .await
    }
}
