//! What a start reads before it is sent, and writes once it has succeeded. A burst of starts shares statements.

use cfleet_api_types::{AccountId, CbotId, SweepId};
use cfleet_sweep::MemberNumber;
use cfleet_types::{AttemptId, Image, InstanceId, Name, UserId};
use tokio_postgres::Row;

use super::attempts::{TRACKED_COLUMNS, TRACKED_TABLES};
use super::database::QueryBatcher;
use super::status::HAS_FIRST_RELEASE;
use super::{Error, Result, Store, Tracked};
use crate::agents::Endpoint;
use crate::decide::spec::Spec;

/// A larger spec gets a statement of its own.
const LARGEST_SHARED_SPEC_BYTES: usize = 64 * 1024;

/// What the lifecycle makes of `LifecycleInput::Running` for an attempt to which nothing else has happened. It waits for
/// no attempt's lock, so it cannot deadlock with a heartbeat.
const MARK_RUNNING: &str = "
    with untouched as materialized (
        select id from attempts where id = any($1) and state = 'starting' and container = 'pending'
        for no key update skip locked
    ), attempt as (
        update attempts set state = 'running', container = 'alive', container_since = now(), started_at = now(), note = null
        where id = any(array(select id from untouched))
        returning id, instance_id, number, node_id
    ), instance as (
        update instances set state = 'running', revision = gen_random_uuid(), setbacks = setbacks - 'refusals'
        where id = any(array(select instance_id from attempt))
    ), logged as (
        insert into events (kind, message, instance_id, attempt, node_id)
        select 'instance.running', 'Running on ' || (select name from nodes where id = node_id), instance_id, number, node_id
        from attempt
    )
    select id from attempt";

/// What is needed to start an attempt.
pub struct StartSpec {
    pub user_id: UserId,
    pub name: Option<Name>,
    pub image: Image,
    pub cbot_id: Option<CbotId>,
    pub account_id: Option<AccountId>,
    /// It is absent if it is too large to have been read with the rest.
    pub spec: Option<Spec>,
    /// The sizes of its spec and of the copy of its home folder together.
    pub bytes: usize,
    pub has_stored_home: bool,
    pub has_replica_of_first_release: bool,
}

pub(super) struct Starts {
    orders: QueryBatcher,
    successes: QueryBatcher,
}

impl Starts {
    pub fn new() -> Self {
        let orders = format!(
            "select {TRACKED_COLUMNS}, i.user_id, i.name, image, sweep_id, member,
                    (select length(sealed_spec) from instance_specs where id = i.id) as spec_bytes,
                    (select coalesce(length(sealed_archive), 0) from homes where id = i.id) as home_bytes,
                    {HAS_FIRST_RELEASE} as has_replica_of_first_release,
                    coalesce(i.cbot_id, w.cbot_id) as cbot_id, coalesce(i.account_id, w.account_id) as account_id,
                    (select sealed_spec from instance_specs
                     where id = i.id and length(sealed_spec) <= {LARGEST_SHARED_SPEC_BYTES})
             from {TRACKED_TABLES} left join sweeps w on w.id = sweep_id
             where a.id = any($1)"
        );
        Self { orders: QueryBatcher::new(orders), successes: QueryBatcher::new(MARK_RUNNING) }
    }
}

impl Store {
    pub async fn order(&self, attempt: AttemptId) -> Result<Option<(Tracked, Endpoint, StartSpec)>> {
        let Some(row) = self.starts.orders.row(&self.db, attempt.0).await? else { return Ok(None) };
        let (attempt, endpoint) = self.tracked(&row)?;
        let (spec_bytes, home_bytes): (Option<i32>, Option<i32>) =
            (row.try_get("spec_bytes")?, row.try_get("home_bytes")?);
        let order = StartSpec {
            spec: Box::pin(self.small_spec(attempt.instance_id, &row)).await?,
            bytes: [spec_bytes, home_bytes]
                .into_iter()
                .flatten()
                .map(|bytes| bytes.unsigned_abs() as usize)
                .sum(),
            has_stored_home: home_bytes.is_some(),
            has_replica_of_first_release: row.try_get("has_replica_of_first_release")?,
            user_id: row.try_get("user_id")?,
            name: row.try_get("name")?,
            image: row.try_get("image")?,
            cbot_id: row.try_get("cbot_id")?,
            account_id: row.try_get("account_id")?,
        };
        Ok(Some((attempt, endpoint, order)))
    }

    async fn small_spec(&self, instance: InstanceId, order: &Row) -> Result<Option<Spec>> {
        let membership: (Option<SweepId>, Option<MemberNumber>) =
            (order.try_get("sweep_id")?, order.try_get("member")?);
        if let (Some(sweep), Some(member)) = membership {
            let spec = self.sweep_spec(None, sweep).await?.and_then(|sweep_spec| sweep_spec.spec(member));
            return spec.map(Some).ok_or_else(|| Error::Failed(format!("a sweep has no member {member}")));
        }
        let sealed: Option<&[u8]> = order.try_get("sealed_spec")?;
        sealed.map(|sealed| self.keyring.open_json(instance.0, sealed)).transpose()
    }

    /// Records that a start has been answered with a running container. Returns false, and records nothing, if
    /// anything else has happened to the attempt.
    pub async fn mark_running(&self, attempt: &Tracked) -> Result<bool> {
        let marked = self.starts.successes.row(&self.db, attempt.id.0).await?;
        self.signals.wake_instance(attempt.instance_id);
        Ok(marked.is_some())
    }

    /// Returns once the starts that are waiting for Postgres have been served.
    pub async fn catch_up_with_starts(&self) {
        self.starts.successes.caught_up().await;
        self.starts.orders.caught_up().await;
    }
}
