//! Limits how often one address may ask for something that is costly or that a stranger could abuse.

use std::net::IpAddr;
use std::num::NonZeroU32;

use governor::{DefaultKeyedRateLimiter, Quota};

const PER_SECOND: NonZeroU32 = NonZeroU32::new(5).expect("it is not zero");
const BURST: NonZeroU32 = NonZeroU32::new(30).expect("it is not zero");

/// The kinds of request that are limited. Each has its own allowance.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RateLimitKey {
    Login,
    Registration,
    Webhook,
    /// A read from a broker uses up the rate limit of the connection that copying shares.
    Broker,
}

/// The caller has asked too often, or has waited too long for its turn.
pub struct Throttled;

/// Keeps an allowance for each address and kind of request. Each replica counts on its own.
pub struct RateLimiter {
    callers: DefaultKeyedRateLimiter<(RateLimitKey, IpAddr)>,
}

impl RateLimiter {
    pub fn new() -> Self {
        Self { callers: DefaultKeyedRateLimiter::keyed(Quota::per_second(PER_SECOND).allow_burst(BURST)) }
    }

    /// Counts a request against its caller's allowance.
    pub fn admit(&self, key: RateLimitKey, caller: IpAddr) -> Result<(), Throttled> {
        self.callers.check_key(&(key, caller)).map_err(|_| Throttled)
    }

    pub fn forget_idle_callers(&self) {
        self.callers.retain_recent();
    }
}
