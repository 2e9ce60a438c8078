//! The tables of copy trading.

mod destinations;
mod journal;
mod leases;
mod links;
mod peers;
mod profiles;
mod report;

pub use self::destinations::{ChangeRefusal, DestinationChange};
pub use self::leases::{
    AssignedDestination, Assignment, DestinationStatus, Lease, LeaseOverview, LeaseToken, Report,
};
pub use self::links::{Grant, StoredTokens, UnreadableLink};
pub use self::profiles::ProfileRow;

/// A row `a` of `broker_accounts`, as the API's JSON.
const ACCOUNT: &str = "jsonb_build_object(
    'id', a.id, 'traderId', a.trader_id, 'number', a.number, 'broker', a.broker, 'isLive', a.is_live,
    'currency', a.currency, 'unfit', a.unfit, 'canTrade', a.can_trade)";
