//! The join tokens that admins make, which can be limited in time, in uses and in what their nodes may do.

use cfleet_api_types::{IssuedJoinToken, JoinToken, JoinTokenId, NewJoinToken, Page, PageQuery};
use cfleet_types::{Mode, Secret, did_you_mean};

use super::{Caller, Error, Result, Service, page_cursor};
use crate::decide::access::NodeAccess;

impl Service {
    pub async fn join_tokens(&self, caller: &Caller, page: &PageQuery) -> Result<Page<JoinToken>> {
        self.require_nodes(caller, NodeAccess::Monitor)?;
        Ok(self.store.join_tokens(page_cursor(page)?).await?)
    }

    pub async fn add_join_token(
        &self,
        caller: &Caller,
        mut request: NewJoinToken,
    ) -> Result<IssuedJoinToken> {
        self.permit_on_nodes(caller, NodeAccess::Full, format!("Make the join token {}", request.name))
            .await?;
        self.check_upgraded("A join token").await?;
        if request.max_uses == Some(0) {
            return Err(Error::Invalid("maxUses: must be 1 or more".into()));
        }
        if request.expires_in.is_some_and(|lifetime| lifetime.0.is_zero()) {
            return Err(Error::Invalid("expiresIn: must be above zero".into()));
        }
        if let Some(name) = &request.pool {
            let pools = &self.settings.pools;
            let Some(pool) = pools.iter().find(|pool| pool.name == *name) else {
                let hint = did_you_mean(name.as_str(), pools.iter().map(|pool| pool.name.as_str()));
                return Err(Error::Invalid(format!(
                    "pool: the coordinators' settings have no pool {name}{hint}"
                )));
            };
            if *request.mode.get_or_insert(Mode::Backtest) != Mode::Backtest {
                return Err(Error::Invalid("mode: a pool's nodes take only backtests".into()));
            }
            request.labels.get_or_insert_with(|| pool.node.labels.clone());
        }
        let token = Secret::random();
        match self.store.add_join_token(token.fingerprint(), &request).await? {
            Some(details) => Ok(IssuedJoinToken { token, details }),
            None => {
                Err(Error::Conflict(format!("name: there is a join token called {} already", request.name)))
            }
        }
    }

    /// Revokes a token. The nodes that have enrolled with it stay, since they have secrets of their own.
    pub async fn revoke_join_token(&self, caller: &Caller, id: JoinTokenId) -> Result<()> {
        self.require_nodes(caller, NodeAccess::Monitor)?;
        let token = self.store.join_token(id).await?.ok_or_else(|| Error::no_such("join token", id))?;
        self.permit_on_nodes(caller, NodeAccess::Monitor, format!("Revoke the join token {}", token.name))
            .await?;
        Ok(self.store.revoke_join_token(id).await?)
    }
}
