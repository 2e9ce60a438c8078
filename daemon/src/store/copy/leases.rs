//! The leases that decide which supervisor hosts which profile, and which watched account.
//!
//! Each replica that copies runs one supervisor, whose id is the replica's. Leases are written on the reserved
//! connections, so that a burst of other work cannot make them expire.

use std::time::Duration;

use cfleet_types::between;
use chrono::{DateTime, Utc};
use serde::Deserialize;
use tokio_postgres::Row;
use uuid::Uuid;

use super::{END_LEASE, IS_URGENT, IS_WANTED, REPLICA_LOCKS};
use crate::decide::balance::Load;
use crate::settings::CopySettings;
use crate::store::database::{FromRow, Interval, Session, from_row, json, sql};
use crate::store::signals::REPLICA_LOCK_CLASS;
use crate::store::{Lock, Result, Store};

/// How long a free profile is left to the supervisors that are under their quota, before any other may claim it.
const QUOTA_HEAD_START: Duration = Duration::from_millis(700);

cfleet_types::id! {
    /// The id of the profile or the account that a lease is on.
    LeaseId
}

/// A lease that a supervisor owns.
pub struct Lease {
    pub id: LeaseId,
    /// Whether it is on a watched account. Otherwise it is on a profile.
    pub is_account: bool,
    /// The profile's revision, which rises with each change that its host must act on.
    pub revision: i64,
    /// Whether the profile should still have a host. If it should not, the supervisor releases the lease.
    pub is_wanted: bool,
    /// Whether it is on an account that is being flattened. It then counts towards no cap, and is not shed.
    pub is_urgent: bool,
}

from_row!(Lease { id, is_account, revision, is_wanted, is_urgent });

/// What a supervisor needs to know of the others in order to work out its share of the profiles.
pub struct LeaseOverview {
    /// The time by Postgres's clock.
    pub now: DateTime<Utc>,
    /// The other supervisors that have been seen lately, each with the time when it was last seen.
    pub others: Vec<(Load, DateTime<Utc>)>,
    /// How many profiles should have a host and have no valid lease.
    pub free: i32,
    /// How long it is until another supervisor's lease ends, or until any supervisor may claim a free profile.
    pub next_claim_in: Option<Duration>,
    /// Whether another running supervisor has the same `copy.node_name`.
    pub has_duplicate_name: bool,
}

/// An element of the overview's column `others`.
#[derive(Deserialize)]
struct OtherSupervisor {
    id: Uuid,
    cap: i32,
    leases: i32,
    seen_at: DateTime<Utc>,
}

impl FromRow for LeaseOverview {
    fn from_row(row: &Row) -> Result<Self> {
        let now = row.try_get("now")?;
        let due: Option<DateTime<Utc>> = row.try_get("due")?;
        let others: Vec<OtherSupervisor> = json(row, "others")?;
        let load_and_time = |other: OtherSupervisor| {
            (Load { supervisor: other.id, cap: other.cap, held: other.leases }, other.seen_at)
        };
        Ok(Self {
            now,
            others: others.into_iter().map(load_and_time).collect(),
            free: row.try_get("free")?,
            next_claim_in: due.map(|due| between(now, due)),
            has_duplicate_name: row.try_get("has_duplicate_name")?,
        })
    }
}

/// Returns how long a healthy supervisor may take from one renewal to the next.
fn longest_renewal_gap(settings: &CopySettings) -> Interval {
    Interval(settings.reconcile_interval * 3 / 2)
}

impl Store {
    /// Records that the supervisor is alive, renews all of its leases, and returns them.
    pub async fn renew_leases(&self, supervisor: Uuid, settings: &CopySettings) -> Result<Vec<Lease>> {
        sql!(
            file "../sql/copy_leases/renew.sql" with [IS_URGENT, IS_WANTED, REPLICA_LOCKS],
            supervisor,
            name = settings.node_name,
            cap = settings.max_profiles,
            lease_ttl = Interval(settings.lease_ttl),
            longest_renewal_gap = longest_renewal_gap(settings),
            is_listening = self.is_connected(),
            lock_class = REPLICA_LOCK_CLASS,
        )
        .all(&self.reserved)
        .await
    }

    pub async fn lease_overview(&self, supervisor: Uuid, settings: &CopySettings) -> Result<LeaseOverview> {
        sql!(
            file "../sql/copy_leases/read_overview.sql" with [IS_WANTED],
            supervisor,
            longest_renewal_gap = longest_renewal_gap(settings),
            head_start = Interval(QUOTA_HEAD_START),
        )
        .one(&self.reserved)
        .await
    }

    /// Claims free profiles, other than those in `except`, until the supervisor owns `quota` leases.
    ///
    /// Beyond its quota, and up to its cap, it also claims the profiles that the others have left unclaimed.
    pub async fn claim_leases(
        &self,
        supervisor: Uuid,
        settings: &CopySettings,
        quota: i32,
        except: &[LeaseId],
    ) -> Result<Vec<Lease>> {
        sql!(
            file "../sql/copy_leases/claim.sql" with [IS_URGENT, IS_WANTED],
            supervisor,
            name = settings.node_name,
            cap = settings.max_profiles,
            lease_ttl = Interval(settings.lease_ttl),
            quota,
            head_start = Interval(QUOTA_HEAD_START),
            except,
        )
        .all(&self.reserved)
        .await
    }

    /// Releases all of the supervisor's leases, apart from those on the profiles in `kept`.
    pub async fn release_leases_except(&self, supervisor: Uuid, kept: &[LeaseId]) -> Result<()> {
        sql!(
            "update leases set {END_LEASE} where holder = @supervisor and id <> all(@kept)" with [END_LEASE],
            supervisor,
            kept,
        )
        .execute(&self.reserved)
        .await
    }

    /// Releases the lease on a profile that the supervisor cannot host, and notifies its user unless they know.
    pub async fn give_up_lease(&self, supervisor: Uuid, profile: LeaseId, problem: &str) -> Result<()> {
        sql!(file "../sql/copy_leases/give_up.sql" with [END_LEASE], supervisor, profile, problem)
            .execute(&self.reserved)
            .await
    }

    /// Deletes the supervisor's row, so that the others share out the profiles without it.
    pub async fn retire_supervisor(&self, supervisor: Uuid) -> Result<()> {
        sql!("delete from copy_supervisors where id = @supervisor", supervisor).execute(&self.reserved).await
    }

    /// Reports that two supervisors have the same name, at most once an hour.
    pub async fn record_duplicate_name(&self, message: &str) -> Result<()> {
        let record = |session: Session| async move {
            // Both supervisors report it. The lock makes the second one see the first one's event.
            Lock::CopyPaths.take(&session).await?;
            sql!(
                "insert into events (kind, message) select {EventKind::CopyNameShared}, @message
                 where not exists (
                     select from events
                     where instance_id is null and message = @message and at > now() - interval '1 hour')",
                message,
            )
            .execute(&session)
            .await
        };
        self.db.transaction(record).await
    }
}
