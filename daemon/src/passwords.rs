//! Checks and hashes users' passwords.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use argon2::{Argon2, Params};
use cfleet_runtime::blocking;
use cfleet_types::{Invalid, Secret};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::limits::Throttled;

const PASSWORD_LENGTHS: RangeInclusive<usize> = 8..=1024;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

/// Of the parameters that OWASP recommends, these use the most memory.
const HASHING: Params = match Params::new(46 * 1024, 1, 1, None) {
    Ok(params) => params,
    Err(_) => panic!("invalid parameters"),
};

/// Returns a salted Argon2 hash. This is slow on purpose, so a server runs it through [`HashingQueue`].
pub fn hash_password(password: &Secret) -> String {
    Argon2::from(HASHING)
        .hash_password(password.expose().as_bytes())
        .expect("its parameters are valid")
        .to_string()
}

pub fn check_new_password(password: &Secret) -> Result<(), Invalid> {
    if PASSWORD_LENGTHS.contains(&password.expose().chars().count()) {
        return Ok(());
    }
    Err(Invalid(format!("needs {} to {} characters", PASSWORD_LENGTHS.start(), PASSWORD_LENGTHS.end())))
}

/// Returns whether `hash` was made from `password`. This is as slow as hashing.
pub fn is_password(password: &Secret, hash: &str) -> bool {
    PasswordHash::new(hash)
        .is_ok_and(|hash| Argon2::default().verify_password(password.expose().as_bytes(), &hash).is_ok())
}

/// Hashes one password at a time, so that a flood of logins takes one core at most.
pub struct HashingQueue(Arc<Semaphore>);

impl HashingQueue {
    pub fn new() -> Self {
        Self(Semaphore::new(1).into())
    }

    /// Runs `work` on a blocking thread, or fails if earlier work keeps it waiting for too long.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Throttled> {
        let permit = timeout(QUEUE_TIMEOUT, self.0.clone().acquire_owned()).await.map_err(|_| Throttled)?;
        // The permit moves to the hashing thread, since that does not stop when the caller hangs up.
        let hashing = blocking(move || {
            let _permit = permit;
            work()
        });
        Ok(hashing.await)
    }
}
