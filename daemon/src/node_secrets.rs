//! The secrets with which agents register, as far as this replica knows them without asking Postgres.

use std::collections::HashSet;
use std::sync::Mutex;

use cfleet_runtime::lock;
use cfleet_types::{Fingerprint, Secret};

/// The join tokens, and the fingerprints of the secrets of enrolled nodes.
pub struct NodeSecrets {
    /// The join tokens are kept here, and not read from the settings, because a reload replaces them.
    join_tokens: Mutex<Vec<Secret>>,
    enrolled: Mutex<HashSet<Fingerprint>>,
}

impl NodeSecrets {
    pub fn new(join_tokens: Vec<Secret>) -> Self {
        Self { join_tokens: Mutex::new(join_tokens), enrolled: Mutex::default() }
    }

    pub fn is_join_token(&self, secret: &Secret) -> bool {
        lock(&self.join_tokens).contains(secret)
    }

    pub fn set_join_tokens(&self, tokens: Vec<Secret>) {
        *lock(&self.join_tokens) = tokens;
    }

    /// Returns whether some node had this secret lately. That only spares its caller the rate limit, and Postgres
    /// decides whether the secret is still valid.
    pub fn is_known(&self, secret: Fingerprint) -> bool {
        lock(&self.enrolled).contains(&secret)
    }

    pub fn add_known(&self, secret: Fingerprint) {
        lock(&self.enrolled).insert(secret);
    }

    pub fn replace_known(&self, secrets: HashSet<Fingerprint>) {
        *lock(&self.enrolled) = secrets;
    }
}
