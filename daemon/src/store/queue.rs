//! Placement: choosing a node and taking its slot are one transaction, under one lock.
//!
//! The queue is read by lane. A lane is the queued instances that placement cannot tell apart, because they have the
//! same user, sweep, priority and requirements.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use cfleet_api_types::{Node, SweepId};
use cfleet_runtime::lock;
use cfleet_types::{AttemptId, Fingerprint, InstanceId, Kind, Label, NodeId, UserId, between};
use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::attempts::CLAIM_DURATION;
use super::database::{Executor, Interval, Session, from_row, json, sql};
use super::drains::leaving_runs;
use super::nodes::NODES;
use super::schedules::IS_SCHEDULED;
use super::set_aside::SET_ASIDE;
use super::{Lock, Result, Store};
use crate::decide::placement::{Preferences, RankedNodes, Requirements};
use crate::decide::queue::{QueueGroup, Scheduler, Usage, WarmCaches};
use crate::settings::UserLimits;

/// The most instances that one transaction places.
const MAX_PLACEMENTS: i32 = 1024;

/// The value of the column `turns.share` for a user's work that belongs to no sweep.
const NO_SWEEP: Uuid = Uuid::nil();

pub(super) const LANES: &str = include_str!("sql/queue/lanes.sql");
const BEING_COLLECTED: &str = include_str!("sql/queue/being_collected.sql");

/// Counts the instances that are on nodes, and the runs that are pausing before a restart or a rollback.
const ACTIVE: &str = "
    select user_id, kind, sweep_id, count from unfinished where state <> {State::Queued}
    union all
    select user_id, kind, null, 1 from instances where not_before > now() and kind = {Kind::Run}
    union all
    select user_id, kind, null, 1 from instances where trial = {Trial::Failed}";

from_row!(Requirements { kind, image, needs, labels, memory_mib });
from_row!(QueueGroup { user_id, sweep_id, priority, share_limit, avoided } with |row| {
    requirements: Requirements::from_row(row)?,
    user: Usage { active: row.try_get("user_active")?, last_turn: row.try_get("user_turn")? },
    share: Usage { active: row.try_get("share_active")?, last_turn: row.try_get("share_turn")? },
    queued: json(row, "queued")?,
});

/// The decision to start an attempt of an instance on a node.
struct Placement {
    instance: InstanceId,
    /// The version that the instance's row had when the queue was read.
    row_version: Uuid,
    node: NodeId,
    attempt: AttemptId,
}

/// Returns the digest that identifies a lane, which is stored in the column `instances.lane`.
pub(super) fn lane_of(
    user: UserId,
    sweep: Option<SweepId>,
    priority: i32,
    requirements: &Requirements,
) -> Fingerprint {
    Fingerprint::of(serde_json::json!([user, sweep, priority, requirements]).to_string().as_bytes())
}

impl Store {
    /// Places what fits. The caller, and nobody else, may then send the start of each attempt.
    ///
    /// The list includes the attempts of tries whose commit got no reply, and those of instances that were stopped
    /// meanwhile, so some may not exist.
    pub async fn place(&self, limits: UserLimits) -> Result<Vec<AttemptId>> {
        let planned = &Mutex::new(Vec::new());
        let place = |session: Session| async move {
            Lock::Placement.take(&session).await?;
            let placements = plan_placements(&session, limits).await?;
            if placements.is_empty() {
                return Ok(());
            }
            lock(planned).extend(placements.iter().map(|placement| placement.attempt));
            write_placements(&session, &placements).await
        };
        self.db.transaction(place).await?;
        Ok(std::mem::take(&mut lock(planned)))
    }

    /// Returns whether anything is queued while the cluster is not held, and how long it is until the next pause
    /// before a restart or back-off of a node is over, or the next window of a schedule begins.
    pub async fn queue_status(&self) -> Result<(bool, Option<Duration>)> {
        let (is_queued, now, due): (_, _, Option<DateTime<Utc>>) = sql!(
            "select exists (select from unfinished, cluster where state = {State::Queued} and held_since is null),
                    now(),
                    least((select min(not_before) from instances where not_before > now()),
                          (select min(window_starts_at) from instances
                           where {IS_SCHEDULED} and window_starts_at > now()),
                          (select min(until) from set_aside_nodes where until > now()))" with [IS_SCHEDULED]
        )
        .prepared()
        .one(&self.db)
        .await?;
        Ok((is_queued, due.map(|due| between(now, due))))
    }

    /// Returns how many instances of each kind count against the user's limit.
    pub async fn active_by_kind(&self, user: UserId) -> Result<Vec<(Kind, i32)>> {
        sql!(
            "select kind, sum(count)::int from ({ACTIVE}) active where user_id = @user group by kind" with [ACTIVE],
            user,
        )
            .prepared()
            .all(&self.db)
            .await
    }

    /// Forgets which market data the node has cached, so that placement no longer prefers it for that data.
    pub async fn forget_caches(&self, node: NodeId) -> Result<()> {
        sql!("delete from warm_caches where node_id = @node", node).execute(&self.db).await
    }
}

/// Reads the nodes and the queue, and has the scheduler match them. The session must have the placement lock.
async fn plan_placements(session: &Session, limits: UserLimits) -> Result<Vec<Placement>> {
    let nodes: Vec<Node> = sql!("{NODES} and coalesce(slots, 0) < max_instances" with [NODES, SET_ASIDE])
        .prepared()
        .all(session)
        .await?;
    let free_slots =
        nodes.iter().map(|node| node.max_instances - node.active_instances).fold(0, i32::saturating_add);
    if free_slots == 0 {
        return Ok(Vec::new());
    }
    let labels = BTreeSet::from_iter(nodes.iter().flat_map(|node| &node.labels));
    let groups = read_lanes(session, free_slots.min(MAX_PLACEMENTS), &Vec::from_iter(labels)).await?;
    if groups.is_empty() {
        return Ok(Vec::new());
    }
    let ranked_nodes = ranked_nodes(session, nodes).await?;
    let warm = warm_caches(session, &groups).await?;
    let scheduled = Scheduler { groups, ranked_nodes, warm, limits }.take(MAX_PLACEMENTS as usize);
    let placements = scheduled.map(|(queued, node)| Placement {
        instance: queued.id,
        row_version: queued.row_version,
        node,
        attempt: AttemptId::random(),
    });
    Ok(placements.collect())
}

/// Returns the room on the nodes, less the slots that they keep for runs which are leaving draining nodes.
async fn ranked_nodes(session: &Session, nodes: Vec<Node>) -> Result<RankedNodes> {
    let mut ranked = RankedNodes::on(nodes);
    // The order makes Postgres use the index of moves, and not that of all unfinished attempts.
    let moves =
        sql!("select from attempts where ended_at is null and move_to is not null order by move_to limit 1")
            .prepared()
            .count_changes(session)
            .await?;
    if moves > 0 {
        for run in leaving_runs(session).await?.iter().filter(|run| run.move_to.is_some()) {
            ranked.reserve(&run.requirements, Preferences { chosen: run.move_to, ..Preferences::default() });
        }
    }
    Ok(ranked)
}

/// Reads all the runs of each lane, or its first `depth` backtests.
pub(super) async fn read_lanes(
    session: &impl Executor,
    depth: i32,
    labels_on_offer: &[&Label],
) -> Result<Vec<QueueGroup>> {
    sql!(
        file "sql/queue/read_lanes.sql" with [LANES, ACTIVE, SET_ASIDE, BEING_COLLECTED],
        depth,
        no_sweep = NO_SWEEP,
        labels_on_offer,
    )
    .prepared()
    .all(session)
    .await
}

/// Reads which nodes have the market data that the queued backtests need.
async fn warm_caches(session: &Session, groups: &[QueueGroup]) -> Result<WarmCaches> {
    let wanted: Vec<_> =
        groups.iter().flat_map(|lane| &lane.queued).filter_map(|queued| queued.market_data).collect();
    if wanted.is_empty() {
        return Ok(WarmCaches::new());
    }
    let found: Vec<(Fingerprint, Vec<NodeId>)> = sql!(
        "select market_data, array_agg(node_id) from warm_caches where market_data = any(@wanted) group by market_data",
        wanted,
    )
    .all(session)
    .await?;
    Ok(found.into_iter().map(|(data, nodes)| (data, nodes.into_iter().collect())).collect())
}

async fn write_placements(session: &Session, placements: &[Placement]) -> Result<()> {
    sql!(
        file "sql/queue/write_placements.sql",
        instances = Vec::from_iter(placements.iter().map(|placement| placement.instance)),
        row_versions = Vec::from_iter(placements.iter().map(|placement| placement.row_version)),
        nodes = Vec::from_iter(placements.iter().map(|placement| placement.node)),
        attempts = Vec::from_iter(placements.iter().map(|placement| placement.attempt)),
        claim_duration = Interval(CLAIM_DURATION),
        no_sweep = NO_SWEEP,
    )
    .execute(session)
    .await
}
