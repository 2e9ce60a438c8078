//! Placement: choosing a node and taking its slot are one transaction, under one lock.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use cfleet_api_types::{Node, SweepId};
use cfleet_runtime::lock;
use cfleet_types::{AttemptId, Fingerprint, InstanceId, Kind, Label, NodeId, UserId};
use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::ailments::SET_ASIDE;
use super::database::{Interval, Session, from_row, json, prepared};
use super::drains::leaving_runs;
use super::{CLAIM, Lock, Result, Store, nodes};
use crate::decide::placement::{NodePool, Preferences, Requirements};
use crate::decide::queue::{QueueGroup, Scheduler, Usage, WarmCaches};
use crate::decide::snapshot::between;
use crate::settings::UserLimits;

/// The most that one transaction places.
const BATCH: i32 = 1024;

/// The first queued instance of each lane, at the cost of one step through an index for each.
pub(super) const LANES: &str = "
    recursive lanes as (
        (select id, seq, lane, user_id, sweep_id, priority, kind, image, needs, labels, memory_mib
         from instances where state = 'queued' order by lane, seq limit 1)
        union all
        select next.* from lanes, lateral (
            select id, seq, lane, user_id, sweep_id, priority, kind, image, needs, labels, memory_mib
            from instances where state = 'queued' and lane > lanes.lane order by lane, seq limit 1
        ) next
    )";

/// Counts the instances that are on nodes, and the runs that are pausing before a restart.
const ACTIVE: &str = "
    select user_id, kind, sweep_id, count from unfinished where state <> 'queued'
    union all
    select user_id, kind, null, 1 from instances where not_before > now() and kind = 'run'";

/// Finds the latest attempt of the run `i` if that was given up, and its node can now say how it ended and give its
/// home
/// folder. The run waits for that, unless the node goes silent again, cannot be called or cannot see the container.
const BEING_COLLECTED: &str = "
    select from attempts a join nodes n on n.id = a.node_id
    where a.instance_id = i.id and a.number = i.latest_attempt and a.agent_id = n.agent_id and a.unconfirmed is null
      and (container = 'alive' or container = 'dead' and is_uncollected)
      and unreachable_since is null and fault is null and problem is null
      and deleted_at is null and intake <> 'revoked'";

from_row!(Requirements { kind, image, needs, labels, memory_mib });
from_row!(QueueGroup { user_id, sweep_id, priority, share_limit, avoided } with |row| {
    demand: Requirements::from_row(row)?,
    user: Usage { active: row.try_get("user_active")?, last_turn: row.try_get("user_turn")? },
    share: Usage { active: row.try_get("share_active")?, last_turn: row.try_get("share_turn")? },
    queued: json(row, "queued")?,
});

/// The column `lane`.
pub(super) fn lane_of(
    user: UserId,
    sweep: Option<SweepId>,
    priority: i32,
    demand: &Requirements,
) -> Fingerprint {
    Fingerprint::of(serde_json::json!([user, sweep, priority, demand]).to_string().as_bytes())
}

impl Store {
    /// Places what fits. The caller, and nobody else, may then send the start of each attempt.
    ///
    /// The list includes the attempts of tries whose commit got no reply, so some may not exist.
    pub async fn place(&self, limits: UserLimits) -> Result<Vec<AttemptId>> {
        let planned = &Mutex::new(Vec::new());
        let place = |session: Session| async move {
            Lock::Placement.take(&session).await?;
            let with_room = format!("{} and coalesce(slots, 0) < max_instances", *nodes::ALL);
            let nodes: Vec<Node> = session.all(prepared(&with_room), &[]).await?;
            let free = nodes
                .iter()
                .map(|node| node.max_instances - node.active_instances)
                .fold(0, i32::saturating_add);
            if free == 0 {
                return Ok(());
            }
            let labels = BTreeSet::from_iter(nodes.iter().flat_map(|node| &node.labels));
            let lanes = lanes(&session, free.min(BATCH), &Vec::from_iter(labels)).await?;
            if lanes.is_empty() {
                return Ok(());
            }
            let vacancies = vacancies(&session, nodes).await?;
            let warm = warm_caches(&session, &lanes).await?;
            let dealt = Scheduler { lanes, vacancies, warm, limits }.take(BATCH as usize);
            let plan: Vec<_> =
                dealt.map(|(queued, node)| (queued.id, queued.revision, node, AttemptId::random())).collect();
            lock(planned).extend(plan.iter().map(|(.., attempt)| *attempt));
            if plan.is_empty() { Ok(()) } else { write(&session, plan).await }
        };
        self.db.transaction(place).await?;
        Ok(std::mem::take(&mut lock(planned)))
    }

    /// Whether anything is queued and not held, and how long until a restart's pause or a node's back-off is over.
    pub async fn queue_outlook(&self) -> Result<(bool, Option<Duration>)> {
        let sql = "
            select exists (select from unfinished, cluster where state = 'queued' and held_since is null), now(),
                   least((select min(not_before) from instances where not_before > now()),
                         (select min(until) from set_aside_nodes where until > now()))";
        let (is_queued, now, due): (_, _, Option<DateTime<Utc>>) = self.db.one(prepared(sql), &[]).await?;
        Ok((is_queued, due.map(|due| between(now, due))))
    }

    /// How many instances of each kind count against the user's limit.
    pub async fn active_by_kind(&self, user: UserId) -> Result<Vec<(Kind, i32)>> {
        let sql =
            &format!("select kind, sum(count)::int from ({ACTIVE}) active where user_id = $1 group by kind");
        self.db.all(prepared(sql), &[&user]).await
    }

    pub async fn forget_caches(&self, node: NodeId) -> Result<()> {
        self.db.execute("delete from warm_caches where node_id = $1", &[&node]).await.map(drop)
    }
}

/// The room on the nodes, less the slots that they keep for runs which are leaving draining nodes.
async fn vacancies(session: &Session, nodes: Vec<Node>) -> Result<NodePool> {
    let mut vacancies = NodePool::on(nodes);
    let any_moves = "select from attempts where ended_at is null and move_to is not null limit 1";
    if session.execute(prepared(any_moves), &[]).await? > 0 {
        for run in leaving_runs(session).await?.iter().filter(|run| run.move_to.is_some()) {
            vacancies.reserve(&run.demand, Preferences { chosen: run.move_to, ..Preferences::default() });
        }
    }
    Ok(vacancies)
}

/// Reads only the head of each lane of backtests, so the cost is the same however much is queued, and work that
/// no node can take holds up nothing else. With `lane =`, Postgres might walk all history in the order of `seq`.
async fn lanes(session: &Session, depth: i32, labels_on_offer: &[&Label]) -> Result<Vec<QueueGroup>> {
    let sql = format!("
        with {LANES}, active as materialized ({ACTIVE}), set_aside as materialized {SET_ASIDE},
        fitting as materialized (
            select * from lanes
            where labels <@ $3 and (kind = 'run' or user_id not in (select id from users where is_over_quota))
        )
        select lanes.*, head.*, usage.*, turn.*,
               array(select node_id from set_aside where lane = lanes.lane) as avoided,
               least(max_parallel, case when not has_logged_in then 1 + (
                   select count(*)::int from instances i join attempts a on a.instance_id = i.id and a.ended_at is null
                   where i.sweep_id = s.id and i.state in ('starting', 'running', 'stopping') and placed_at < s.resumed_at
               ) end) as share_limit
        from fitting lanes left join sweeps s on s.id = lanes.sweep_id, lateral (
            select coalesce(jsonb_agg(first order by not is_due, move_to is null, not is_restart, seq), '[]') as queued
            from (
                select id, revision, seq, encode(market_data, 'hex') as market_data,
                       coalesce(not_before <= now(), true)
                           and (kind <> 'run' or is_forced or not exists ({BEING_COLLECTED})) as is_due,
                       kind = 'run' and (not_before is not null
                           or latest_attempt > coalesce((setbacks->>'since_attempt')::int, 0))
                           as is_restart,
                       kind = 'run' and exists (select from homes where id = i.id and sealed_archive is not null)
                           as has_home,
                       case when kind = 'run' then
                           (select move_to from attempts where instance_id = i.id and number = latest_attempt)
                       end as move_to
                from instances i
                where state = 'queued' and lane between lanes.lane and lanes.lane
                  and (kind = 'run' or coalesce(not_before <= now(), true))
                order by lane, seq limit case when lanes.kind = 'run' then null else $1 end
            ) first
        ) head, lateral (
            select coalesce(sum(count), 0)::int as user_active,
                   coalesce(sum(count) filter (where sweep_id is not distinct from lanes.sweep_id), 0)::int as share_active
            from active where user_id = lanes.user_id and kind = lanes.kind
        ) usage, lateral (
            select coalesce(extract(epoch from max(at)) * 1e6, 0)::bigint as user_turn,
                   coalesce(extract(epoch from max(at) filter (where share = coalesce(lanes.sweep_id, $2))) * 1e6, 0)::bigint as share_turn
            from turns where user_id = lanes.user_id
        ) turn
        where coalesce(s.state = 'running', true) and (select held_since is null from cluster)");
    session.all(prepared(&sql), &[&depth, &Uuid::nil(), &labels_on_offer]).await
}

async fn warm_caches(session: &Session, lanes: &[QueueGroup]) -> Result<WarmCaches> {
    let wanted: Vec<_> =
        lanes.iter().flat_map(|lane| &lane.queued).filter_map(|queued| queued.market_data).collect();
    if wanted.is_empty() {
        return Ok(WarmCaches::new());
    }
    let sql = "select market_data, array_agg(node_id) from warm_caches where market_data = any($1) group by market_data";
    let found: Vec<(Fingerprint, Vec<NodeId>)> = session.all(sql, &[&wanted]).await?;
    Ok(found.into_iter().map(|(data, nodes)| (data, nodes.into_iter().collect())).collect())
}

async fn write(session: &Session, plan: Vec<(InstanceId, Uuid, NodeId, AttemptId)>) -> Result<()> {
    let sql = "
        with placed as (
            update instances i
            set state = 'starting', revision = gen_random_uuid(), latest_attempt = latest_attempt + 1, not_before = null
            from unnest($1, $2, $3, $4) as plan (id, revision, node_id, attempt_id)
            where i.id = plan.id and i.revision = plan.revision
            returning i.id, user_id, sweep_id, market_data, latest_attempt, needs, kind, memory_mib, node_id, attempt_id
        ), attempted as (
            insert into attempts (id, instance_id, number, node_id, agent_id, is_fenced, is_run, reserved_mib, placed_at, check_at)
            select attempt_id, placed.id, latest_attempt, node_id, n.agent_id, 'fence' = any(needs), kind = 'run',
                   placed.memory_mib, clock_timestamp(), clock_timestamp() + $5
            from placed join nodes n on n.id = node_id
        ), turned as (
            insert into turns select user_id, coalesce(sweep_id, $6), clock_timestamp() from placed group by user_id, sweep_id
            on conflict (user_id, share) do update set at = excluded.at
        ), warmed as (
            insert into warm_caches select distinct market_data, node_id from placed where market_data is not null
            on conflict (market_data, node_id) do update set used_at = now()
        )
        insert into events (kind, message, instance_id, attempt, node_id)
        select 'instance.starting', 'Placed on ' || n.name, placed.id, latest_attempt, node_id
        from placed join nodes n on n.id = node_id";
    let (ids, revisions, nodes, attempts): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = plan.into_iter().collect();
    session
        .execute(sql, &[&ids, &revisions, &nodes, &attempts, &Interval(CLAIM), &Uuid::nil()])
        .await
        .map(drop)
}
