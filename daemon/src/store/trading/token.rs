//! What keeps an earlier host of an account from writing.

use cfleet_api_types::BrokerAccountId;
use uuid::Uuid;

use crate::store::copy::Generation;

/// A host's proof that it is the latest one of its account. Its writes carry this, and do nothing once it is stale.
#[derive(Clone, Copy)]
pub struct WatchToken {
    pub account: BrokerAccountId,
    pub(super) holder: Uuid,
    pub(super) generation: Generation,
}
