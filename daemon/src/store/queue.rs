//! Placement: choosing a node and taking its slot are one transaction, under one lock.

use std::sync::Mutex;
use std::time::Duration;

use cfleet_api::Node;
use cfleet_service::lock;
use cfleet_types::{AttemptId, InstanceId};
use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::database::{Interval, Session, from_row};
use super::{CLAIM, Lock, Result, Store, nodes};
use crate::decide::placement::{self, Demand};
use crate::decide::snapshot::between;

/// The most that one transaction places.
const BATCH: i32 = 256;

struct Queued {
    id: InstanceId,
    revision: Uuid,
    demand: Demand,
}

from_row!(Demand { kind, image, needs });
from_row!(Queued { id, revision } with |row| { demand: super::FromRow::from_row(row)? });

impl Store {
    /// Places what fits. The caller, and nobody else, may then send the start of each attempt.
    ///
    /// The list includes the attempts of tries whose commit got no reply, so some may not exist.
    pub async fn place(&self) -> Result<Vec<AttemptId>> {
        let planned = &Mutex::new(Vec::new());
        self.db.transaction(|session| async move {
            Lock::Placement.take(&session).await?;
            let mut nodes: Vec<Node> = session.all(nodes::ALL, &[]).await?;
            let free = nodes.iter().map(|node| (node.max_instances - node.active_instances).max(0)).fold(0, i32::saturating_add);
            let queued = heads_of_lanes(&session, free.min(BATCH)).await?;
            let plan: Vec<_> = queued.iter()
                .filter_map(|queued| Some((queued, placement::reserve(&mut nodes, &queued.demand)?.id, AttemptId::random())))
                .take(BATCH as usize)
                .collect();
            if plan.is_empty() {
                return Ok(());
            }
            lock(planned).extend(plan.iter().map(|(_, _, attempt)| *attempt));
            let sql = "
                with placed as (
                    update instances i
                    set state = 'starting', revision = gen_random_uuid(), latest_attempt = latest_attempt + 1, not_before = null
                    from unnest($1, $2, $3, $4) as plan (id, revision, node_id, attempt_id)
                    where i.id = plan.id and i.revision = plan.revision
                    returning i.id, latest_attempt, needs, node_id, attempt_id
                ), attempted as (
                    insert into attempts (id, instance_id, number, node_id, agent_id, is_fenced, check_at)
                    select attempt_id, placed.id, latest_attempt, node_id, n.agent_id, 'fence' = any(needs), clock_timestamp() + $5
                    from placed join nodes n on n.id = node_id
                )
                insert into events (kind, message, instance_id, attempt, node_id)
                select 'instance.starting', 'Placed on ' || n.name, placed.id, latest_attempt, node_id
                from placed join nodes n on n.id = node_id";
            let (ids, revisions, nodes, attempts): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
                plan.iter().map(|(queued, node, attempt)| (queued.id, queued.revision, *node, *attempt)).collect();
            session.execute(sql, &[&ids, &revisions, &nodes, &attempts, &Interval(CLAIM)]).await.map(drop)
        })
        .await?;
        Ok(std::mem::take(&mut lock(planned)))
    }

    /// Whether anything is queued, and how long until a restart's pause is over.
    pub async fn queue_outlook(&self) -> Result<(bool, Option<Duration>)> {
        let sql = "
            select exists (select from instances where state = 'queued'), now(),
                   (select min(not_before) from instances where not_before > now())";
        let (is_queued, now, due): (_, _, Option<DateTime<Utc>>) = self.db.one(sql, &[]).await?;
        Ok((is_queued, due.map(|due| between(now, due))))
    }
}

/// A lane is the instances with one demand. Reading the head of each, runs first, means that work
/// which no node can take holds up nothing else, however much of it there is.
async fn heads_of_lanes(session: &Session, depth: i32) -> Result<Vec<Queued>> {
    let sql = "
        with recursive lanes as (
            (select kind, image, needs from instances where state = 'queued' order by kind, image, needs limit 1)
            union all
            select next.* from lanes, lateral (
                select kind, image, needs from instances
                where state = 'queued' and (kind, image, needs) > (lanes.kind, lanes.image, lanes.needs)
                order by kind, image, needs limit 1
            ) next
        )
        select head.id, head.revision, lanes.* from lanes, lateral (
            select id, revision, seq from instances i
            where state = 'queued' and i.kind = lanes.kind and i.image = lanes.image and i.needs = lanes.needs
              and (not_before is null or not_before <= clock_timestamp())
            order by seq limit $1
        ) head
        where (select held_since is null from cluster)
        order by lanes.kind <> 'run', head.seq";
    session.all(sql, &[&depth]).await
}
