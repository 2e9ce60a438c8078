//! Limits on what strangers can make a replica do. A node that is known passes without one.

use std::collections::HashSet;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cfleet_runtime::{blocking, lock};
use cfleet_types::{Fingerprint, Secret};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{Error, Result};

const PER_SECOND: NonZeroU32 = NonZeroU32::new(5).expect("it is not zero");
const BURST: NonZeroU32 = NonZeroU32::new(30).expect("it is not zero");
const HASHING_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RateLimitKey {
    Login,
    Registration,
    Webhook,
    /// Reads that use up the rate limit of the connection that copying shares.
    Broker,
}

pub struct Gate {
    callers: DefaultKeyedRateLimiter<(RateLimitKey, IpAddr)>,
    /// Password hashing gets one core at most.
    hashing: Arc<Semaphore>,
    node_secrets: Mutex<HashSet<Fingerprint>>,
    /// They are here, and not read from the settings, because a reload replaces them.
    join_tokens: Mutex<Vec<Secret>>,
}

impl Gate {
    pub(super) fn new(join_tokens: Vec<Secret>) -> Self {
        let callers = RateLimiter::keyed(Quota::per_second(PER_SECOND).allow_burst(BURST));
        Self {
            callers,
            hashing: Semaphore::new(1).into(),
            node_secrets: Mutex::default(),
            join_tokens: Mutex::new(join_tokens),
        }
    }

    pub(super) fn admit(&self, door: RateLimitKey, caller: IpAddr) -> Result<()> {
        self.callers.check_key(&(door, caller)).map_err(|_| Error::Throttled)
    }

    pub(super) async fn hash<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let turn = timeout(HASHING_TIMEOUT, self.hashing.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| Error::Throttled)?;
        // The turn goes along, since the hashing does not stop when the caller hangs up.
        Ok(blocking(move || (work(), turn)).await.0)
    }

    pub(super) fn is_join_token(&self, secret: &Secret) -> bool {
        lock(&self.join_tokens).contains(secret)
    }

    pub fn set_join_tokens(&self, tokens: Vec<Secret>) {
        *lock(&self.join_tokens) = tokens;
    }

    /// Only spares a caller the limit. Whether the secret still holds is checked in Postgres.
    pub(super) fn is_node_secret(&self, secret: Fingerprint) -> bool {
        lock(&self.node_secrets).contains(&secret)
    }

    pub(super) fn know_node_secret(&self, secret: Fingerprint) {
        lock(&self.node_secrets).insert(secret);
    }

    pub fn know_node_secrets(&self, all: HashSet<Fingerprint>) {
        *lock(&self.node_secrets) = all;
    }

    pub fn forget_idle_callers(&self) {
        self.callers.retain_recent();
    }
}
