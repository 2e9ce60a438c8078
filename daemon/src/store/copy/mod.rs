//! The tables of copy trading, and the pieces of SQL that their modules share.

mod destinations;
mod hosting;
mod journal;
mod leases;
mod link_tokens;
mod links;
mod peers;
mod profiles;
mod report;

pub use self::destinations::{ChangeRefusal, DestinationChange};
pub use self::hosting::{AssignedDestination, Assignment, DestinationStatus, Generation, LeaseToken, Report};
pub use self::leases::{Lease, LeaseId, LeaseOverview};
pub use self::link_tokens::{Grant, StoredTokens, UnreadableLink};
pub use self::profiles::ProfileRow;

/// The row `a` of `broker_accounts`, as the JSON of a [`cfleet_api_types::BrokerAccount`].
pub(super) const ACCOUNT: &str = "jsonb_build_object(
    'id', a.id, 'traderId', a.trader_id, 'number', a.number, 'broker', a.broker, 'isLive', a.is_live,
    'currency', a.currency, 'unfit', a.unfit, 'canTrade', a.can_trade)";

/// The condition that a row of `leases` should have a host.
///
/// A profile should unless it is stopped or the cluster is held. Even then it closes its copies while its source is
/// being flattened. An account should while it is watched or being flattened.
const IS_WANTED: &str = "case
    when is_account then state <> {ProfileMode::Stopped} or id in (select account_id from due_flattenings)
    when (select held_since is null from cluster) then state <> {ProfileMode::Stopped}
    else state = {ProfileMode::Flattened} and id in (
        select p.id from copy_profiles p join due_flattenings f on f.account_id = p.source_id and f.run_id is null)
    end";
/// The condition that a row of `leases` is an account that is being flattened, which no cap may keep waiting.
const IS_URGENT: &str = "(is_account and id in (select account_id from due_flattenings))";

/// The assignments that end the lease on a row of `leases`.
const END_LEASE: &str =
    "holder = null, holder_name = null, lease_expires_at = null, report = null, free_since = now()";

/// A query for the advisory locks that replicas have while they are connected to Postgres.
///
/// A statement narrows it to one replica with `and objid = hashtext(<the replica's id>::text)::oid`.
const REPLICA_LOCKS: &str = "
    select from pg_locks
    where locktype = 'advisory' and classid = @lock_class and objsubid = 2 and mode = 'ShareLock' and granted";
