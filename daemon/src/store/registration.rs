//! Heartbeats, and the leases that they earn.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use cfleet_protocol::{AgentProfile, Heartbeat, LEEWAY, Phase};
use cfleet_types::{AttemptId, Capability, Fingerprint, ImagePrefix, Label, Name, NodeId, Secret, one_line};
use chrono::Utc;
use postgres_types::Json;

use super::database::{Interval, from_row, prepared};
use super::nodes::capacity;
use super::{Result, Store};
use crate::decide::admission::{Admission, Holder};

from_row!(Holder { id, origin, intake, mode, is_reachable, secret_fingerprint, agent_id, session_id });

pub struct HeartbeatResult {
    /// Attempts whose lease was extended.
    pub granted: Vec<AttemptId>,
    /// Attempts that are not as the inventory has them.
    pub changed: Vec<AttemptId>,
    pub is_rotating_secret: bool,
    /// Attempts that the node holds and that are to stop.
    pub unwanted: Vec<AttemptId>,
    /// Whether calls to the node have been failing for some seconds.
    pub is_uncallable: bool,
}

from_row!(HeartbeatResult { granted, changed, is_rotating_secret, unwanted, is_uncallable });

/// What is stored of an agent's profile. All of it is empty under protocol 1 alone.
#[derive(Default)]
pub(super) struct AgentColumns<'a> {
    pub version: Option<&'a Name>,
    pub capabilities: Vec<Capability>,
    /// Those that release 0.1.0 cannot read.
    pub added_capabilities: Vec<Capability>,
    pub image_prefixes: &'a [ImagePrefix],
    pub labels: Vec<&'a Label>,
    pub memory_mib: Option<i32>,
    pub problem: Option<String>,
}

impl<'a> AgentColumns<'a> {
    pub fn of(profile: Option<&'a AgentProfile>) -> Self {
        let Some(profile) = profile else { return Self::default() };
        let is_clock_off =
            (profile.clock - Utc::now()).abs().to_std().is_ok_and(|skew| skew > LEEWAY * 5 / 6);
        let clock_problem =
            "Its clock is too far from the coordinator's for it to accept requests; synchronise both";
        let (capabilities, added_capabilities) =
            profile.capabilities.iter().partition(|capability| capability.is_in_first_release());
        Self {
            version: Some(&profile.version),
            capabilities,
            added_capabilities,
            image_prefixes: &profile.image_prefixes,
            labels: profile.labels.iter().collect(),
            memory_mib: profile.memory_mib,
            problem: profile.problem.as_deref().or(is_clock_off.then_some(clock_problem)).map(one_line),
        }
    }
}

impl Store {
    pub async fn holder(&self, name: &Name) -> Result<Option<Holder>> {
        let sql = "
            select id, origin, intake, mode, unreachable_since is null as is_reachable, secret_fingerprint, agent_id, session_id
            from nodes where name = $1 and deleted_at is null";
        self.reserved.first(prepared(sql), &[name]).await
    }

    pub async fn node_with_secret(&self, secret: Fingerprint) -> Result<Option<Name>> {
        let sql = "select name from nodes where secret_fingerprint = $1 and deleted_at is null";
        Ok(self.db.column(sql, &[&secret]).await?.pop())
    }

    pub async fn node_secrets(&self) -> Result<HashSet<Fingerprint>> {
        let sql = "select secret_fingerprint from nodes where secret_fingerprint is not null and deleted_at is null";
        Ok(self.reserved.column(sql, &[]).await?.into_iter().collect())
    }

    /// Does nothing if the name is taken. The node inherits the containers of its deleted self, so
    /// that they get stopped.
    pub async fn register(&self, heartbeat: &Heartbeat, secret: &Secret) -> Result<()> {
        let sql = "
            with added as (
                insert into nodes (id, name, origin, base_url, mode, max_instances, sealed_secret, secret_fingerprint,
                                   certificate, agent_id, session_id, agent_version, capabilities, image_prefixes,
                                   problem, labels, memory_mib, added_capabilities, last_seen_at)
                values ($1, $2, 'discovered', $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, now())
                on conflict do nothing
                returning id, name
            ), inherited as (
                update attempts a set node_id = added.id from added, nodes former
                where former.id = node_id and former.deleted_at is not null and container <> 'removed'
                  and (former.name = added.name or a.agent_id = $9)
            )
            insert into events (kind, message, node_id) select 'node.registered', 'Node ' || name || ' registered', id from added";
        let (id, extras) = (NodeId::random(), heartbeat.cfleet.as_ref());
        let profile = extras.map(|extras| &extras.agent);
        let traits = AgentColumns::of(profile);
        self.reserved
            .execute(
                sql,
                &[
                    &id,
                    &heartbeat.name,
                    &heartbeat.base_url,
                    &heartbeat.mode,
                    &capacity(heartbeat.max_instances),
                    &self.keyring.seal_json(id.0, secret),
                    &extras.map(|_| secret.fingerprint()),
                    &extras.and_then(|extras| extras.certificate),
                    &profile.map(|profile| profile.agent_id),
                    &profile.map(|profile| profile.session_id),
                    &traits.version,
                    &traits.capabilities,
                    &traits.image_prefixes,
                    &traits.problem,
                    &traits.labels,
                    &traits.memory_mib,
                    &traits.added_capabilities,
                ],
            )
            .await
            .map(drop)
    }

    /// Records a heartbeat, unless the node is no longer as `holder` has it.
    ///
    /// It extends the leases of only those containers that the node can see.
    pub async fn hear(
        &self,
        holder: &Holder,
        admission: Admission,
        heartbeat: &Heartbeat,
        secret: &Secret,
        lease: Duration,
    ) -> Result<Option<HeartbeatResult>> {
        let sql = "
            with old as materialized (
                select id, unreachable_since, secret_fingerprint from nodes
                where id = $1 and deleted_at is null and intake <> 'revoked'
                  and secret_fingerprint is not distinct from $2 and session_id is not distinct from $3
                  and (not $4 or secret_fingerprint is null or unreachable_since is not null)
                for no key update
            ), node as (
                update nodes n
                set base_url = $5, max_instances = $6, sealed_secret = $7, secret_fingerprint = $8, certificate = $9,
                    agent_id = $10, session_id = $11, agent_version = $12, capabilities = $13, image_prefixes = $14,
                    problem = $15, labels = $19, memory_mib = $20, added_capabilities = $22,
                    last_seen_at = clock_timestamp(), unreachable_since = null,
                    fault = case when (n.base_url, n.session_id) is not distinct from ($5, $11) then fault end,
                    is_rotating_secret = is_rotating_secret and $2 is not distinct from $8,
                    stray_containers = array(select id from unnest($17) running (id)
                                             where not exists (select from attempts a where a.id = running.id))
                from old where n.id = old.id
                returning n.id, name, is_rotating_secret, old.unreachable_since is not null as was_unreachable,
                          fault is not null and coalesce(fault_since < now() - interval '3 seconds', false)
                              as is_uncallable
            ), logged as (
                insert into events (kind, message, node_id)
                select kind, format(message, name), id from node, lateral (values
                    ($4, 'node.reenrolled', 'Node %s enrolled again, as another agent'),
                    (not $4 and $2 <> $8, 'node.secretRotated', 'Node %s has a new secret'),
                    (was_unreachable, 'node.online', 'Node %s came online')
                ) as news (applies, kind, message)
                where applies
            ), vouched as (
                update attempts a
                set unconfirmed = $23->>a.id::text,
                    unconfirmed_since =
                        case when $23 ? a.id::text then coalesce(unconfirmed_since, clock_timestamp()) end,
                    lease_expires_at = case when is_fenced and state <> 'stopping' and not $23 ? a.id::text
                                            then greatest(lease_expires_at, clock_timestamp() + $18)
                                            else lease_expires_at end
                from node
                where a.id = any($16) and node_id = node.id and agent_id = $10 and ended_at is null
                  and (is_fenced and state <> 'stopping' or unconfirmed is distinct from $23->>a.id::text)
                returning a.id, is_fenced and state <> 'stopping' and unconfirmed is null as is_granted
            )
            select is_rotating_secret, is_uncallable, array(select id from vouched where is_granted) as granted,
                   array(select id from attempts
                         where id = any($16) and id <> all($21) and agent_id = $10
                           and container in ('pending', 'alive', 'missing') and state not in ('starting', 'running')
                   ) as unwanted,
                   array(select id from attempts
                         where node_id = node.id and container <> 'removed' and $10 is not null
                           and case when container = 'alive' and ended_at is null then id <> all($17)
                                    else id = any($16) and container <> 'dead'
                                         and (ended_at is not null or check_at < now() or id = any($21)) end
                   ) as changed
            from node";
        let extras = heartbeat.cfleet.as_ref();
        let profile = extras.map(|extras| &extras.agent);
        let traits = AgentColumns::of(profile);
        let among = |is_wanted: fn(Phase) -> bool| -> Vec<AttemptId> {
            let inventory = extras.iter().flat_map(|extras| &extras.inventory);
            inventory.filter(|(_, phase)| is_wanted(**phase)).map(|(id, _)| *id).collect()
        };
        let (held, running) = (among(|_| true), among(|phase| phase == Phase::Running));
        let exited = among(|phase| phase == Phase::Exited);
        let unconfirmed = extras.iter().flat_map(|extras| extras.unconfirmed());
        let unconfirmed = BTreeMap::from_iter(unconfirmed.map(|(id, reason)| (id, one_line(&reason))));
        self.reserved
            .first(
                prepared(sql),
                &[
                    &holder.id,
                    &holder.secret_fingerprint,
                    &holder.session_id,
                    &(admission == Admission::Reenrol),
                    &heartbeat.base_url,
                    &capacity(heartbeat.max_instances),
                    &self.keyring.seal_json(holder.id.0, secret),
                    &extras.map(|_| secret.fingerprint()),
                    &extras.and_then(|extras| extras.certificate),
                    &profile.map(|profile| profile.agent_id),
                    &profile.map(|profile| profile.session_id),
                    &traits.version,
                    &traits.capabilities,
                    &traits.image_prefixes,
                    &traits.problem,
                    &held,
                    &running,
                    &Interval(lease),
                    &traits.labels,
                    &traits.memory_mib,
                    &exited,
                    &traits.added_capabilities,
                    &Json(unconfirmed),
                ],
            )
            .await
    }
}
