//! Which supervisor hosts which profile.

use std::collections::BTreeMap;
use std::time::Duration;

use cfleet_api_types::{BrokerAccount, ProfileId};
use cfleet_copy_engine::{DestinationId, Mode, OpenPosition, Rules, Time, Watch};
use chrono::{DateTime, Utc};
use postgres_types::Json;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::ACCOUNT;
use super::peers::is_connected;
use crate::decide::balance::Load;
use crate::decide::snapshot::between;
use crate::settings::Copy;
use crate::store::database::{Interval, from_row, json};
use crate::store::{Result, Store};

/// How long a free profile is left for the supervisor whose turn it is.
const FIRST_REFUSAL: Duration = Duration::from_millis(700);

/// Whether the profile should have a host.
pub(super) const IS_WANTED: &str = "(state <> 'stopped' and (select held_since is null from cluster))";

pub struct Lease {
    pub id: ProfileId,
    pub revision: i64,
    pub is_wanted: bool,
}

from_row!(Lease { id, revision, is_wanted });

/// What every write of a host names.
#[derive(Clone, Copy)]
pub struct LeaseToken {
    pub profile: ProfileId,
    pub holder: Uuid,
    pub generation: i64,
}

/// A profile as its host needs it.
pub struct Assignment {
    pub revision: i64,
    pub state: Mode,
    pub source: BrokerAccount,
    pub destinations: Vec<AssignedDestination>,
    /// Whether others would take the profile over if they missed the advisory lock of the host's replica.
    pub depends_on_lock: bool,
}

from_row!(Assignment { revision, state, depends_on_lock } with |row| {
    source: json(row, "source")?, destinations: json(row, "destinations")?,
});

#[derive(Deserialize)]
pub struct AssignedDestination {
    pub id: DestinationId,
    pub account: BrokerAccount,
    pub rules: Rules,
    pub state: Mode,
    pub since: Time,
    pub watch: Watch,
    pub watch_epoch: i32,
}

/// What a host says of itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub revision: i64,
    pub source_problem: Option<String>,
    pub positions: Option<Vec<OpenPosition>>,
    pub destinations: BTreeMap<DestinationId, DestinationStatus>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DestinationStatus {
    /// `None` until the destination has been read.
    pub open_copies: Option<usize>,
    pub positions: Option<Vec<OpenPosition>>,
    pub problem: Option<String>,
}

pub struct LeaseOverview {
    pub now: DateTime<Utc>,
    /// The other supervisors that have been seen lately, and when.
    pub others: Vec<(Load, DateTime<Utc>)>,
    pub free: i32,
    /// Until a lease ends, or a free profile becomes anyone's.
    pub next_chance: Option<Duration>,
    pub has_twin: bool,
}

from_row!(LeaseOverview { now, free, has_twin } with |row| {
    others: json::<Vec<_>>(row, "others")?.into_iter().map(|(supervisor, cap, held, seen)| (Load { supervisor, cap, held }, seen)).collect(),
    next_chance: row.try_get::<_, Option<_>>("due")?.zip(Some(row.try_get("now")?)).map(|(due, now)| between(now, due)),
});

impl Store {
    /// Renews all of a supervisor's leases, and returns them.
    ///
    /// A supervisor that renews without its replica's lock is evidently alive, so the lack of the lock says nothing.
    pub async fn renew_leases(&self, supervisor: Uuid, settings: &Copy) -> Result<Vec<Lease>> {
        let sql = format!(
            "with seen as (
                 insert into copy_supervisors (id, name, cap, overdue_at, locked_on_server)
                 values ($1, $2, $3, now() + $5 + '2s', case when $6 and {} then pg_postmaster_start_time() end)
                 on conflict (id) do update
                 set seen_at = now(), overdue_at = excluded.overdue_at, locked_on_server = excluded.locked_on_server
             )
             update copy_profiles set lease_expires_at = clock_timestamp() + $4 where holder = $1
             returning id, revision, {IS_WANTED} as is_wanted", is_connected("$1")
        );
        self.reserved
            .all(
                &sql,
                &[
                    &supervisor,
                    &settings.node_name,
                    &settings.max_profiles,
                    &Interval(settings.lease_ttl),
                    &Interval(settings.reconcile_interval * 3 / 2),
                    &self.is_linked(),
                ],
            )
            .await
    }

    pub async fn lease_overview(&self, supervisor: Uuid, settings: &Copy) -> Result<LeaseOverview> {
        let sql = format!(
            "select now(),
                    (select coalesce(jsonb_agg(jsonb_build_array(
                         id, cap, (select count(*) from copy_profiles where holder = s.id and {IS_WANTED}), seen_at)), '[]')
                     from copy_supervisors s where id <> $1 and seen_at > now() - $2) as others,
                    (select count(*)::int from copy_profiles where {IS_WANTED} and coalesce(lease_expires_at <= now(), true)) as free,
                    (select min(due) from copy_profiles, coalesce(lease_expires_at, free_since + $3) due
                     where {IS_WANTED} and holder is distinct from $1 and due > now()) as due,
                    exists (select from copy_supervisors own join copy_supervisors twin using (name)
                            where own.id = $1 and twin.id <> $1 and twin.seen_at > own.started_at) as has_twin"
        );
        self.reserved
            .one(
                &sql,
                &[&supervisor, &Interval(settings.reconcile_interval * 3 / 2), &Interval(FIRST_REFUSAL)],
            )
            .await
    }

    /// Claims free profiles until it holds `quota`, and until its cap those that nobody else has taken.
    pub async fn claim_profiles(
        &self,
        supervisor: Uuid,
        settings: &Copy,
        quota: i32,
        except: &[ProfileId],
    ) -> Result<Vec<Lease>> {
        let sql = format!(
            "with own as materialized (
                 select count(*) as held from copy_profiles where holder = $1
             ), free as materialized (
                 select id, coalesce(lease_expires_at, free_since + $6) as due from copy_profiles
                 where {IS_WANTED} and coalesce(lease_expires_at <= clock_timestamp(), true) and id <> all($7)
                 order by due, seq limit (select case when $3 > 0 then greatest($3 - held, 0) end from own)
                 for no key update skip locked
             ), chosen as (
                 select id from (select *, row_number() over (order by due) as place from free) ranked, own
                 where held + place <= $5 or due <= now()
             )
             update copy_profiles p
             set holder = $1, holder_name = $2, lease_expires_at = clock_timestamp() + $4, generation = generation + 1, report = null
             from chosen where p.id = chosen.id
             returning p.id, revision, true as is_wanted"
        );
        let Copy { node_name, max_profiles, lease_ttl, .. } = settings;
        self.reserved
            .all(
                &sql,
                &[
                    &supervisor,
                    node_name,
                    max_profiles,
                    &Interval(*lease_ttl),
                    &quota,
                    &Interval(FIRST_REFUSAL),
                    &except,
                ],
            )
            .await
    }

    /// Releases all of the supervisor's leases but these.
    pub async fn release_leases_except(&self, supervisor: Uuid, kept: &[ProfileId]) -> Result<()> {
        let sql = "
            update copy_profiles set holder = null, holder_name = null, lease_expires_at = null, report = null, free_since = now()
            where holder = $1 and id <> all($2)";
        self.reserved.execute(sql, &[&supervisor, &kept]).await.map(drop)
    }

    /// Releases the lease of a profile that the supervisor cannot host, and tells its user unless that is no news.
    pub async fn give_up_profile(&self, supervisor: Uuid, profile: ProfileId, problem: &str) -> Result<()> {
        let sql = "
            with held as materialized (
                select id, hosting_problem from copy_profiles where id = $2 and holder = $1 for no key update
            ), released as (
                update copy_profiles p
                set holder = null, holder_name = null, lease_expires_at = null, report = null, free_since = now(),
                    hosting_problem = $3
                from held where p.id = held.id
                returning p.id, user_id, name, held.hosting_problem is null as is_news
            )
            insert into events (kind, exact_kind, message, user_id, profile_id)
            select 'copy.warning', 'copy.unhosted', format('Profile %s is not copying. %s', name, $3), user_id, id
            from released r
            where is_news and not exists (
                select from events
                where instance_id is null and node_id is null and profile_id = r.id and exact_kind = 'copy.unhosted'
                  and at > now() - interval '10 minutes')";
        self.reserved.execute(sql, &[&supervisor, &profile, &problem]).await.map(drop)
    }

    /// From now on the others share out the profiles without it.
    pub async fn retire_supervisor(&self, supervisor: Uuid) -> Result<()> {
        self.reserved.execute("delete from copy_supervisors where id = $1", &[&supervisor]).await.map(drop)
    }

    pub async fn record_duplicate_name(&self, message: &str) -> Result<()> {
        let sql = "
            insert into events (kind, message) select 'copy.nameShared', $1
            where not exists (select from events where instance_id is null and message = $1 and at > now() - interval '1 hour')";
        self.db
            .transaction(|session| async move {
                crate::store::Lock::CopyPaths.take(&session).await?;
                session.execute(sql, &[&message]).await.map(drop)
            })
            .await
    }

    /// Fences off every earlier host, of this supervisor too. `None` if the lease is another's.
    pub async fn begin_hosting(&self, holder: Uuid, profile: ProfileId) -> Result<Option<LeaseToken>> {
        let sql = "
            update copy_profiles set generation = generation + 1, report = null where id = $1 and holder = $2
            returning generation";
        let generation = self.db.column(sql, &[&profile, &holder]).await?.pop();
        Ok(generation.map(|generation| LeaseToken { profile, holder, generation }))
    }

    /// Returns `None` if the host has been fenced off.
    pub async fn assignment(&self, fence: LeaseToken) -> Result<Option<Assignment>> {
        let sql = format!(
            "select revision, state,
                    not exists (select from copy_supervisors where id = $2 and locked_on_server is null)
                        as depends_on_lock,
                    (select {ACCOUNT} from broker_accounts a where a.id = source_id) as source,
                    (select coalesce(jsonb_agg(to_jsonb(d) || jsonb_build_object('account', {ACCOUNT})), '[]')
                     from copy_destinations d join broker_accounts a on a.id = account_id
                     where profile_id = p.id and deleted_at is null) as destinations
             from copy_profiles p where id = $1 and holder = $2 and generation = $3"
        );
        self.db.first(&sql, &[&fence.profile, &fence.holder, &fence.generation]).await
    }

    /// The profile's revision. Returns `None` if the host has been fenced off.
    pub async fn revision_under(&self, fence: LeaseToken) -> Result<Option<i64>> {
        let sql = "select revision from copy_profiles where id = $1 and holder = $2 and generation = $3";
        Ok(self.db.column(sql, &[&fence.profile, &fence.holder, &fence.generation]).await?.pop())
    }

    pub async fn publish_report(&self, fence: LeaseToken, report: &Report) -> Result<()> {
        let sql = "
            update copy_profiles set report = $4, hosting_problem = null
            where id = $1 and holder = $2 and generation = $3";
        self.db
            .execute(sql, &[&fence.profile, &fence.holder, &fence.generation, &Json(report)])
            .await
            .map(drop)
    }
}
