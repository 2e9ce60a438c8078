//! The join tokens that admins make, beside those in the settings. Only their fingerprints are stored.

use cfleet_api_types::{JoinToken, JoinTokenId, NewJoinToken, Page};
use cfleet_types::Fingerprint;

use super::database::{Interval, from_row, sql};
use super::{PageCursor, Result, Store};

/// The condition that a row of `join_tokens` can still enrol a node.
pub(super) const IS_VALID_TOKEN: &str =
    "coalesce(expires_at > now(), true) and coalesce(uses < max_uses, true)";

from_row!(JoinToken { id, name, expires_at, max_uses, uses, pool, mode, labels, created_at });

impl Store {
    /// Adds a token, and returns `None` if its name is taken.
    pub async fn add_join_token(
        &self,
        token: Fingerprint,
        request: &NewJoinToken,
    ) -> Result<Option<JoinToken>> {
        let NewJoinToken { name, expires_in, max_uses, pool, mode, labels } = request;
        sql!(
            "insert into join_tokens (id, name, fingerprint, expires_at, max_uses, pool, mode, labels)
             values (@id, @name, @token, now() + @lifetime, @max_uses, @pool, @mode, @labels)
             on conflict do nothing",
            id = JoinTokenId::random(),
            name,
            token,
            lifetime = expires_in.map(|lifetime| Interval(lifetime.0)),
            max_uses = max_uses.map(i32::from),
            pool,
            mode,
            labels,
        )
        .execute(&self.db)
        .await?;
        // This also finds the token that an earlier try has added.
        sql!("select * from join_tokens where fingerprint = @token", token).first(&self.db).await
    }

    /// Returns the id of the token with this fingerprint, if it can still enrol a node.
    pub async fn valid_join_token(&self, token: Fingerprint) -> Result<Option<JoinTokenId>> {
        sql!("select id from join_tokens where fingerprint = @token and {IS_VALID_TOKEN}" with [IS_VALID_TOKEN], token)
            .optional_value(&self.db)
            .await
    }

    pub async fn join_tokens(&self, cursor: PageCursor) -> Result<Page<JoinToken>> {
        let rows = sql!(
            "select * from join_tokens where seq < @before order by seq desc limit @limit",
            before = cursor.before,
            limit = cursor.fetch_limit(),
        );
        cursor.page(rows.all(&self.db).await?)
    }

    pub async fn join_token(&self, id: JoinTokenId) -> Result<Option<JoinToken>> {
        sql!("select * from join_tokens where id = @id", id).first(&self.db).await
    }

    pub async fn revoke_join_token(&self, id: JoinTokenId) -> Result<()> {
        sql!("delete from join_tokens where id = @id", id).execute(&self.db).await
    }
}
