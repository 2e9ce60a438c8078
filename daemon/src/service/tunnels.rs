//! Lets outbound agents open their tunnels.

use cfleet_protocol::tunnel::TunnelQuery;
use cfleet_runtime::tunnel::Offer;
use uuid::Uuid;

use super::{Error, NodeCredential, Result, Service};
use crate::decide::admission::CredentialKind;

impl Service {
    /// Returns the id by which agents tell this replica from the others.
    pub fn replica_id(&self) -> Uuid {
        self.context.replica_id
    }

    /// Takes a tunnel from a registered agent. Returns false if the agent has one to this replica already.
    pub async fn accept_tunnel(
        &self,
        credential: NodeCredential,
        query: TunnelQuery,
        offer: Offer,
    ) -> Result<bool> {
        let CredentialKind::NodeSecret(secret) = credential.kind else {
            return Err(Error::Forbidden(
                "A tunnel needs the node's own secret, and not the join token".into(),
            ));
        };
        if query.held.split(',').any(|id| id.parse() == Ok(self.replica_id())) {
            return Ok(false);
        }
        self.check_upgraded("An outbound agent").await?;
        if !self.store.is_registered_session(secret, query.session).await? {
            return Err(Error::Forbidden("Only the agent that has registered last may open a tunnel".into()));
        }
        let tunnels = self.context.agents.tunnels.clone();
        tokio::spawn(async move { tunnels.carry(secret, offer).await });
        Ok(true)
    }
}
