//! Which supervisors' replicas are still connected to Postgres, and which profiles no living replica hosts.

use std::time::Duration;

use uuid::Uuid;

use super::leases::IS_WANTED;
use crate::decide::takeover::Peer;
use crate::store::database::{Interval, from_row, prepared};
use crate::store::signals::REPLICA_LOCK_CLASS;
use crate::store::{Result, Store};

/// Whether the replica with the id that this SQL expression gives holds its advisory lock.
pub(super) fn is_connected(replica: &str) -> String {
    format!(
        "exists (
            select from pg_locks
            where locktype = 'advisory' and classid = {REPLICA_LOCK_CLASS} and objid = hashtext({replica}::text)::oid
              and objsubid = 2 and mode = 'ShareLock' and granted)"
    )
}

from_row!(Peer { id, is_connected, has_server_changed, is_predecessor });

impl Store {
    /// The other supervisors whose death Postgres can tell of.
    pub async fn copy_peers(&self, supervisor: Uuid) -> Result<Vec<Peer>> {
        let sql = format!(
            "select peer.id, {} as is_connected,
                    peer.locked_on_server <> pg_postmaster_start_time() as has_server_changed,
                    coalesce(peer.name = own.name and peer.seen_at < own.started_at, false) as is_predecessor
             from copy_supervisors peer left join copy_supervisors own on own.id = $1
             where peer.id <> $1 and peer.locked_on_server is not null",
            is_connected("peer.id")
        );
        self.reserved.all(prepared(&sql), &[&supervisor]).await
    }

    /// Frees the profiles of a supervisor that is not connected, and returns its name if it had any.
    ///
    /// This holds the replica's lock until it commits. So a replica that connects again either prevents it, or sees
    /// its outcome when it confirms its generation.
    pub async fn depose_supervisor(&self, supervisor: Uuid) -> Result<Option<String>> {
        let sql = format!(
            "with deposed as (
                 delete from copy_supervisors
                 where id = $1 and locked_on_server is not null
                   and (select pg_try_advisory_xact_lock({REPLICA_LOCK_CLASS}, hashtext($1::text)))
                 returning id, name
             )
             update copy_profiles
             set holder = null, holder_name = null, lease_expires_at = null, report = null, free_since = now(),
                 generation = generation + 1
             from deposed where holder = deposed.id
             returning deposed.name"
        );
        let freed = self.reserved.column(&sql, &[&supervisor]).await?.pop();
        self.signals.wake_copy();
        Ok(freed)
    }

    /// Tells users of the profiles that have had no living host for `tolerance`, and of those that have one again.
    ///
    /// A host counts as living while its replica has been seen within `tolerance`.
    pub async fn report_unattended_profiles(&self, tolerance: Duration) -> Result<()> {
        let sql = format!(
            "with judged as materialized (
                 select id, holder_name, lease_expires_at, is_reported_unattended as was_reported, is_unattended, is_due
                 from copy_profiles,
                      lateral (select {IS_WANTED} and hosting_problem is null and not exists (
                          select from replicas where id = holder and seen_at > now() - $1) as is_unattended) host,
                      lateral (select coalesce(unattended_since < now() - $1, false) as is_due) wait
                 where is_unattended <> (unattended_since is not null) or is_due and not is_reported_unattended
                 for no key update of copy_profiles skip locked
             ), changed as (
                 update copy_profiles p
                 set unattended_since = case when is_unattended then coalesce(unattended_since, now()) end,
                     is_reported_unattended = is_unattended and is_due
                 from judged where p.id = judged.id
                 returning p.user_id, p.name, p.state, p.source_id, judged.*
             )
             insert into events (kind, exact_kind, message, user_id, profile_id)
             select 'copy.warning', case when is_unattended then 'copy.unhosted' else 'copy.recovered' end,
                    case when not is_unattended then format('Profile %s has a host again, and catches up', name)
                         else format('Profile %s is not copying from account %s to %s. %s', name, source, followers,
                             case when holder_name is null
                                  then 'It has no host, which is a replica with `copy.enabled` and room'
                                  else format('Its host, %s, has gone quiet. Another replica takes over at once '
                                              || 'if that has died, and otherwise at %s UTC', holder_name,
                                              to_char(lease_expires_at at time zone 'UTC', 'YYYY-MM-DD HH24:MI:SS'))
                             end)
                    end,
                    user_id, id
             from changed,
                  lateral (select number as source from broker_accounts where id = source_id) origin,
                  lateral (
                      select coalesce(string_agg(number::text, ', ' order by number), 'no account') as followers
                      from copy_destinations join broker_accounts a on a.id = account_id
                      where profile_id = changed.id and deleted_at is null) copies
             where case when is_unattended then is_due else was_reported and holder_name is not null end"
        );
        self.db.execute(&sql, &[&Interval(tolerance)]).await.map(drop)
    }
}
