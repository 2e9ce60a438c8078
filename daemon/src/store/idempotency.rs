//! An `Idempotency-Key` fixes the id of what its request creates, and creating one id twice is harmless.

use cfleet_types::{Fingerprint, UserId};
use uuid::Uuid;

use super::database::sql;
use super::{Result, Store};

impl Store {
    /// Returns the id that belongs to the key, or `None` if the key was used for another request.
    pub async fn id_for_key(&self, user: UserId, key: &str, request: Fingerprint) -> Result<Option<Uuid>> {
        let fresh_id = Uuid::new_v4();
        // The update changes nothing. It makes the statement return the row that is there already.
        let (id, sealed_request): (Uuid, Vec<u8>) = sql!(
            "insert into idempotency_keys (user_id, key, id, sealed_request)
             values (@user, @key, @fresh_id, @sealed_request)
             on conflict (user_id, key) do update set user_id = @user
             returning id, sealed_request",
            user,
            key,
            fresh_id,
            sealed_request = self.keyring.seal(fresh_id, &request.0),
        )
        .one(&self.db)
        .await?;
        let is_same_request = self.keyring.open(id, &sealed_request)? == request.0;
        Ok(is_same_request.then_some(id))
    }
}
