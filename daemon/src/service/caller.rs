//! Who is calling, and the checks through which every change is permitted and audited.

use std::net::IpAddr;

use cfleet_api_types::{ApiVersion, Role, Scope, User};
use cfleet_types::{Fingerprint, Kind, Name, Secret, UserId};

use super::{Error, Result, Service};
use crate::decide::access::{self, Need, NodeAccess};
use crate::store::{Action, Actor, Bearer, Permission};

/// An authenticated user, with the limits of the token that they sent.
#[derive(Clone)]
pub struct Caller {
    pub user: User,
    /// The user whose accounts, cBots, instances and profiles the caller sees. For a viewer, that is another user.
    visible_user: UserId,
    pub(super) token: Fingerprint,
    token_name: Option<Name>,
    /// The scopes of an API token. They are absent for a login, which has all the rights of its user.
    scopes: Option<Vec<Scope>>,
    pub(super) address: IpAddr,
    pub(super) version: ApiVersion,
}

impl Caller {
    /// Returns the user whose work the request is about, who is not always the one that made it.
    pub(super) fn id(&self) -> UserId {
        self.visible_user
    }

    /// Returns a caller who sees `user`'s work, and is not limited by scopes. This is only for an admin who has been
    /// permitted to act on all of that work.
    pub(super) fn acting_as(&self, user: UserId) -> Self {
        Self { visible_user: user, scopes: None, ..self.clone() }
    }

    /// Returns the same caller without the limits of their API token, for an action that has been permitted as a whole.
    pub(super) fn with_all_scopes(&self) -> Self {
        Self { scopes: None, ..self.clone() }
    }

    pub fn with_version(self, version: ApiVersion) -> Self {
        Self { version, ..self }
    }

    pub fn is_admin(&self) -> bool {
        self.user.role >= Role::Admin
    }

    pub fn has_api_token(&self) -> bool {
        self.scopes.is_some()
    }

    /// Returns whether the caller has a right, without auditing anything. A front end uses this to leave out what
    /// would only be refused.
    pub fn may(&self, need: impl Into<Need>) -> bool {
        self.check(need.into()).is_ok()
    }

    /// Fails unless the caller has a right. This is for reading, and so audits nothing.
    pub(super) fn require(&self, need: impl Into<Need>) -> Result<()> {
        self.check(need.into()).map_err(Error::Forbidden)
    }

    /// Checks the caller's role alone. Reading needs no scope, so any token of an admin passes.
    pub(super) fn must_be_admin(&self) -> Result<()> {
        access::check(Scope::Admin.into(), self.user.role, None).map_err(Error::Forbidden)
    }

    fn check(&self, need: Need) -> std::result::Result<(), String> {
        access::check(need, self.user.role, self.scopes.as_deref())
    }
}

impl From<Scope> for Need {
    fn from(scope: Scope) -> Self {
        Self::Scope(scope)
    }
}

/// Gives the right that is needed to start or stop an instance of that kind.
impl From<Kind> for Need {
    fn from(kind: Kind) -> Self {
        Self::Scope(if kind == Kind::Run { Scope::Trade } else { Scope::Backtest })
    }
}

impl Service {
    /// Finds the caller that a login token or an API token belongs to.
    pub async fn authenticate(&self, token: Option<Secret>, address: IpAddr) -> Result<Caller> {
        let missing =
            Error::Unauthenticated("Send `Authorization: Bearer` with a token from POST /api/auth/token");
        let token = token.ok_or(missing)?.fingerprint();
        let unknown = Error::Unauthenticated("The token is unknown or has expired; log in again");
        let Bearer { user, name, scopes } = self.store.bearer(token).await?.ok_or(unknown)?;
        Ok(Caller {
            visible_user: user.watches.unwrap_or(user.id),
            user,
            token,
            token_name: name,
            scopes,
            address,
            version: ApiVersion::FIRST,
        })
    }

    /// Checks the caller's right to an action and records it, so nothing is done that is not in the audit trail.
    pub(super) async fn permit(
        &self,
        caller: &Caller,
        need: impl Into<Need>,
        action: impl Into<Action>,
    ) -> Result<()> {
        self.audit(caller, caller.check(need.into()).map_err(Error::Forbidden), action).await
    }

    /// Audits an action that has been allowed or refused already, and returns that `verdict`.
    pub(super) async fn audit(
        &self,
        caller: &Caller,
        verdict: Result<()>,
        action: impl Into<Action>,
    ) -> Result<()> {
        let actor = Actor {
            user: Some(caller.user.id),
            token: caller.token_name.as_ref(),
            address: Some(caller.address),
        };
        let permission = if verdict.is_ok() { Permission::Granted } else { Permission::Refused };
        self.store.audit(actor, action, permission).await?;
        verdict
    }

    pub fn node_access(&self, caller: &Caller) -> NodeAccess {
        NodeAccess::of(caller.user.role, &self.settings.branding)
    }

    /// Fails unless the caller has at least this access to nodes. It audits nothing.
    pub(super) fn require_nodes(&self, caller: &Caller, least: NodeAccess) -> Result<()> {
        match self.node_access(caller) {
            access if access >= least => Ok(()),
            NodeAccess::Hidden => Err(Error::NotFound("There is no such route".into())),
            NodeAccess::Monitor => Err(Error::Forbidden(
                "Nodes are not added or deleted by hand here (`branding.nodes_ui`)".into(),
            )),
            _ => {
                caller.must_be_admin()?;
                Err(Error::Forbidden(
                    "Only the owner may see nodes (`branding.restrict_nodes_to_owner`)".into(),
                ))
            }
        }
    }
}
