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
pub use self::hosting::{AssignedDestination, Assignment, DestinationStatus, LeaseToken, Report};
pub use self::leases::{Lease, LeaseOverview};
pub use self::link_tokens::{Grant, StoredTokens, UnreadableLink};
pub use self::profiles::ProfileRow;

/// The row `a` of `broker_accounts`, as the JSON of a [`cfleet_api_types::BrokerAccount`].
const ACCOUNT: &str = "jsonb_build_object(
    'id', a.id, 'traderId', a.trader_id, 'number', a.number, 'broker', a.broker, 'isLive', a.is_live,
    'currency', a.currency, 'unfit', a.unfit, 'canTrade', a.can_trade)";

/// The condition that a row of `copy_profiles` should have a host: it is not stopped, and the cluster is not held.
const IS_WANTED: &str = "(state <> {ProfileMode::Stopped} and (select held_since is null from cluster))";

/// The assignments that end the lease on a row of `copy_profiles`.
const END_LEASE: &str =
    "holder = null, holder_name = null, lease_expires_at = null, report = null, free_since = now()";

/// A query for the advisory locks that replicas have while they are connected to Postgres.
///
/// A statement narrows it to one replica with `and objid = hashtext(<the replica's id>::text)::oid`.
const REPLICA_LOCKS: &str = "
    select from pg_locks
    where locktype = 'advisory' and classid = @lock_class and objsubid = 2 and mode = 'ShareLock' and granted";
