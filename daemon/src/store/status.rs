//! The cluster at a glance, and the replicas' word of themselves.

use cfleet_api_types::{ClusterStatus, NodeCounts, Replica};
use cfleet_runtime::loops::LoopStatus;
use postgres_types::Json;
use uuid::Uuid;

use super::database::{from_row, json, prepared, sql};
use super::queue::LANES;
use super::{Result, Store, nodes};

/// A replica that has crashed and come back has two rows for a while.
const REPLICAS: &str = "
    select distinct on (details->>'name', details->>'url') details, loops from replicas
    where seen_at > now() - interval '15 seconds' order by details->>'name', details->>'url', seen_at desc";

/// Whether a replica of release 0.1.0 is running, which knows nothing of home folders.
pub(super) const HAS_FIRST_RELEASE: &str = "
    exists (select from replicas where seen_at > now() - interval '15 seconds' and details->>'version' like '0.1.%')";

from_row!(ClusterStatus { held_since } with |row| {
    replicas: json(row, "replicas")?, nodes: None, instances: json(row, "instances")?, profiles: json(row, "profiles")?,
});
from_row!(NodeCounts { ready, closed, ailing, unreachable, used_slots, free_slots });

impl Store {
    pub async fn record_replica(&self, id: Uuid, replica: &Replica, loops: &[LoopStatus]) -> Result<()> {
        sql!(
            "insert into replicas (id, details, loops) values (@id, @details, @loops)
             on conflict (id) do update set seen_at = now(), loops = excluded.loops",
            id,
            details = Json(replica),
            loops = Json(loops),
        )
        .execute(&self.db)
        .await
    }

    /// Returns each running replica with what it last recorded of its loops.
    pub async fn replica_loops(&self) -> Result<Vec<(Replica, Vec<LoopStatus>)>> {
        let rows = self.db.all(REPLICAS, &[]).await?;
        Ok(rows.into_iter().map(|(Json(replica), Json(loops))| (replica, loops)).collect())
    }

    pub async fn forget_replica(&self, id: Uuid) -> Result<()> {
        sql!("delete from replicas where id = @id", id).execute(&self.db).await
    }

    pub async fn replicas(&self) -> Result<Vec<Replica>> {
        Ok(self.db.column(REPLICAS, &[]).await?.into_iter().map(|Json(replica)| replica).collect())
    }

    pub async fn has_replica_of_first_release(&self) -> Result<bool> {
        sql!("select {HAS_FIRST_RELEASE}" with [HAS_FIRST_RELEASE]).value(&self.db).await
    }

    /// Without the nodes, which cost more to count.
    pub async fn status(&self) -> Result<ClusterStatus> {
        let sql = format!(
            "with {LANES}, unpaused as (
                 select * from unfinished
                 where state <> 'queued' or not exists (select from sweeps where id = sweep_id and state <> 'running')
             ), first as (
                 select id from lanes where not exists (select from sweeps where id = sweep_id and state <> 'running')
                 order by seq limit 1
             )
             select held_since, (select coalesce(jsonb_agg(details), '[]') from ({REPLICAS}) replicas) as replicas,
                    (select jsonb_build_object(
                         'queued', coalesce(sum(count) filter (where state = 'queued'), 0)
                             + (select coalesce(sum(candidates - fed), 0) from sweeps where ended_at is null and state = 'running'),
                         'starting', coalesce(sum(count) filter (where state = 'starting'), 0),
                         'running', coalesce(sum(count) filter (where state = 'running'), 0),
                         'stopping', coalesce(sum(count) filter (where state = 'stopping'), 0),
                         'longestWaitSeconds', coalesce((
                             select extract(epoch from now() - max(at))::bigint from events
                             where instance_id = (select id from first)), 0),
                         'unhealthy', (select count(*) from attempts
                                       where ended_at is null and (is_unhealthy or is_unknown)),
                         'leased', (select count(*) from attempts where ended_at is null and is_fenced and lease_expires_at > now()))
                     from unpaused) as instances,
                    (select jsonb_build_object(
                         'active', count(*), 'unhosted', count(*) filter (where coalesce(lease_expires_at < now(), true)),
                         'ailing', count(*) filter (where lease_expires_at > now() and (
                             report->>'source_problem' is not null or report @? '$.destinations.*.problem ? (@ != null)')),
                         'ordersInDoubt', (select count(*) from copy_journal where not is_retired and status = 'inDoubt' and dismissed_at is null))
                     from copy_profiles where state <> 'stopped') as profiles
             from cluster"
        );
        self.db.one(prepared(&sql), &[]).await
    }

    pub async fn node_counts(&self) -> Result<NodeCounts> {
        let sql = format!(
            "with sorted as (
                 select *, case when intake = 'revoked' then 'closed' when not is_reachable then 'unreachable'
                                when problem is not null then 'ailing' when intake = 'open' then 'ready' else 'closed' end as sort
                 from ({}) nodes
             )
             select count(*) filter (where sort = 'ready') as ready, count(*) filter (where sort = 'closed') as closed,
                    count(*) filter (where sort = 'ailing') as ailing, count(*) filter (where sort = 'unreachable') as unreachable,
                    coalesce(sum(active_instances), 0) as used_slots,
                    coalesce(sum(greatest(max_instances - active_instances, 0)) filter (where sort = 'ready'), 0) as free_slots
             from sorted",
            *nodes::ALL
        );
        self.db.one(&sql, &[]).await
    }
}
