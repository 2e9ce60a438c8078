//! What admins do with nodes.

use std::collections::HashMap;
use std::time::Duration;

use cfleet_api_types::{Intake, NewNode, Node, Origin, Page, PageQuery, Scope, Versioned};
use cfleet_protocol::MachineStats;
use cfleet_types::{BaseUrl, Mode, Name, NodeId, Secret, UserId};
use tokio::time::timeout;

use super::{Caller, Error, IdempotencyKey, Result, Service, page_cursor};
use crate::agents::Endpoint;
use crate::decide::access::NodeAccess;
use crate::store::ManualNode;

/// How long adding a node waits to see whether it answers.
const FIRST_PROBE_TIMEOUT: Duration = Duration::from_secs(3);

impl Service {
    /// Lists nodes in order of name. The cursor is the last name of the page before.
    pub async fn nodes(&self, caller: &Caller, page: PageQuery) -> Result<Page<Node>> {
        self.require_nodes(caller, NodeAccess::Monitor)?;
        let limit = page_cursor(&PageQuery { cursor: None, ..page })?.limit;
        let after = page.cursor.map(|name| name.parse()).transpose()?;
        let mut items = self.store.nodes_after(after.as_ref(), limit + 1).await?;
        let next = (items.len() > limit).then(|| items[limit - 1].name.to_string());
        items.truncate(limit);
        Ok(Page { items: self.with_problems(caller, items).await?, next })
    }

    pub async fn node(&self, caller: &Caller, id: NodeId) -> Result<Node> {
        self.require_nodes(caller, NodeAccess::Monitor)?;
        let found = Vec::from_iter(self.store.node(id).await?);
        self.with_problems(caller, found).await?.pop().ok_or_else(|| Error::no_such("node", id))
    }

    /// Adds the problems that keep only some work away from a node.
    async fn with_problems(&self, caller: &Caller, mut nodes: Vec<Node>) -> Result<Vec<Node>> {
        let reasons = HashMap::<_, _>::from_iter(self.store.reasons_for_setting_aside().await?);
        for node in nodes.iter_mut().filter(|node| node.problem.is_none()) {
            node.problem =
                reasons.get(&node.id).map(|reason| format!("It is set aside for some work: {reason}"));
        }
        Ok(nodes.in_version(caller.version))
    }

    /// Adds a manual node, which is one whose agent does not register itself.
    pub async fn add_node(
        &self,
        caller: &Caller,
        request: NewNode,
        key: Option<IdempotencyKey>,
    ) -> Result<Node> {
        self.permit_on_nodes(caller, NodeAccess::Full, format!("Add the node {}", request.name)).await?;
        let endpoint = Endpoint {
            base_url: request.base_url.clone(),
            secret: strong(request.api_secret.clone())?,
            certificate: request.fingerprint,
        };
        let id = NodeId(self.id_for(caller, key.as_ref(), &request).await?);
        let mode = request.mode.unwrap_or(Mode::Mixed);
        let max_instances = request.max_instances.unwrap_or(0).into();
        let node = ManualNode { id, name: request.name, endpoint, mode, max_instances };
        self.store.add_manual_node(&node).await?;
        if self.store.node(id).await?.is_none() {
            return Err(Error::Conflict(format!("name: there is a node called {} already", node.name)));
        }
        warn_if_exposed(&node.name, &node.endpoint.base_url);
        // A node that is slow to answer is added all the same, and the prober calls it again.
        if let Ok(recorded) = timeout(FIRST_PROBE_TIMEOUT, self.context.probe_node(id, node.endpoint)).await {
            recorded?;
        }
        self.node(caller, id).await
    }

    pub async fn delete_node(&self, caller: &Caller, id: NodeId, force: bool) -> Result<()> {
        let Node { name, .. } = self.node(caller, id).await?;
        self.permit_on_nodes(caller, NodeAccess::Full, format!("Delete the node {name}")).await?;
        if !self.store.delete_node(id, force).await? {
            return Err(Error::Conflict(format!(
                "{name} has unfinished instances; drain it first, or force the deletion to give them up"
            )));
        }
        Ok(())
    }

    /// Sets the node's scheduling state. A revoked node cannot be given another.
    pub async fn set_scheduling_state(&self, caller: &Caller, id: NodeId, intake: Intake) -> Result<Node> {
        let Node { name, .. } = self.node(caller, id).await?;
        self.permit_on_nodes(caller, NodeAccess::Monitor, format!("Make the node {name} {intake}")).await?;
        self.store.set_intake(id, intake).await?;
        match self.node(caller, id).await? {
            node if node.intake == Intake::Revoked && intake != Intake::Revoked => Err(revoked(&node)),
            node => Ok(node),
        }
    }

    /// Replaces a manual node's secret with `given`, or asks a discovered node to make a new one.
    pub async fn rotate_secret(&self, caller: &Caller, id: NodeId, given: Option<Secret>) -> Result<Node> {
        let (node, endpoint) = self.unrevoked_node(caller, id).await?;
        self.permit_on_nodes(
            caller,
            NodeAccess::Monitor,
            format!("Rotate the secret of the node {}", node.name),
        )
        .await?;
        match (node.origin, given) {
            (Origin::Manual, None) => {
                return Err(Error::Invalid("apiSecret: a manual node needs its new secret given".into()));
            }
            (Origin::Discovered, Some(_)) => {
                return Err(Error::Invalid(
                    "apiSecret: a discovered node makes its own; leave it out".into(),
                ));
            }
            (Origin::Manual, Some(secret)) => {
                let secret = strong(secret)?;
                // A secret that the agent does not take yet would cut the node off.
                self.context.agents.at(Endpoint { secret: secret.clone(), ..endpoint }).info().await?;
                self.store.set_manual_secret(id, &secret).await?;
            }
            (Origin::Discovered, None) if node.agent_version.is_none() => {
                return Err(Error::Conflict(format!(
                    "{} uses the join token as its secret; rotate that",
                    node.name
                )));
            }
            (Origin::Discovered, None) => self.store.ask_for_new_secret(id).await?,
        }
        self.node(caller, id).await
    }

    pub async fn node_stats(&self, caller: &Caller, id: NodeId) -> Result<MachineStats> {
        let (_, endpoint) = self.unrevoked_node(caller, id).await?;
        Ok(self.context.agents.at(endpoint).stats().await?)
    }

    pub async fn clean_node(&self, caller: &Caller, id: NodeId, user: Option<UserId>) -> Result<()> {
        let (Node { name, agent_version, .. }, endpoint) = self.unrevoked_node(caller, id).await?;
        self.permit_on_nodes(caller, NodeAccess::Monitor, format!("Clean the caches of the node {name}"))
            .await?;
        // A legacy agent also deletes the folders of containers that are running.
        let spares_work = agent_version.is_some();
        if !spares_work && !self.store.begin_cleaning(id).await? {
            return Err(Error::Conflict(format!(
                "{name} has work, and its agent would delete the files of that too; drain it first"
            )));
        }
        self.context.agents.at(endpoint).clean(user).await?;
        self.store.end_cleaning(id).await?;
        Ok(self.store.forget_caches(id).await?)
    }

    /// Permits an action on a node. Its audit entry is shown only to those who see nodes.
    pub(super) async fn permit_on_nodes(
        &self,
        caller: &Caller,
        least: NodeAccess,
        description: String,
    ) -> Result<()> {
        let action = crate::store::Action { description, is_on_node: true };
        match self.require_nodes(caller, least) {
            Ok(()) => self.permit(caller, Scope::Admin, action).await,
            refusal => self.audit(caller, refusal, action).await,
        }
    }

    /// Returns the node and its endpoint, unless the node is revoked and so must not be called.
    async fn unrevoked_node(&self, caller: &Caller, id: NodeId) -> Result<(Node, Endpoint)> {
        match (self.node(caller, id).await?, self.store.endpoint(id).await?) {
            (node, _) if node.intake == Intake::Revoked => Err(revoked(&node)),
            (node, Some(endpoint)) => Ok((node, endpoint)),
            (_, None) => Err(Error::no_such("node", id)),
        }
    }
}

fn strong(secret: Secret) -> Result<Secret> {
    secret.strong().map_err(|invalid| Error::Invalid(format!("apiSecret: {invalid}")))
}

fn revoked(node: &Node) -> Error {
    Error::Conflict(format!("{} is revoked; delete it so that it can join anew", node.name))
}

/// Logs a warning if secrets would cross a network unencrypted on their way to this node.
pub(super) fn warn_if_exposed(node: &Name, url: &BaseUrl) {
    if url.is_exposed() {
        tracing::warn!("node {node} is plain HTTP off loopback: broker passwords reach it unencrypted");
    }
}
