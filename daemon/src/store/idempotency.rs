//! An `Idempotency-Key` fixes the id of what its request creates, and creating one id twice is harmless.

use cfleet_types::{Fingerprint, UserId};
use uuid::Uuid;

use super::{Result, Store};

impl Store {
    /// `None` if the key was used for another request.
    pub async fn id_for_key(&self, user: UserId, key: &str, request: Fingerprint) -> Result<Option<Uuid>> {
        let sql = "
            insert into idempotency_keys (user_id, key, id, sealed_request) values ($1, $2, $3, $4)
            on conflict (user_id, key) do update set user_id = $1 returning id, sealed_request";
        let fresh = Uuid::new_v4();
        let (id, sealed): (Uuid, Vec<u8>) =
            self.db.one(sql, &[&user, &key, &fresh, &self.keyring.seal(fresh, &request.0)]).await?;
        Ok((self.keyring.open(id, &sealed)? == request.0).then_some(id))
    }
}
