//! Who is calling, on whose desk, and with which rights.

use std::net::IpAddr;

use cfleet_api_types::{ApiVersion, Role, Scope, Share, ShareRole, User};
use cfleet_types::{Fingerprint, Kind, Name, Secret, UserId};

use super::{Error, OpenEntries, Result, Service};
use crate::decide::access::{self, Need, NodeAccess};
use crate::store::Bearer;

/// An authenticated user, with the limits of the token that they sent.
#[derive(Clone)]
pub struct Caller {
    pub user: User,
    /// The user whose accounts, cBots, instances and profiles the caller sees. That can be a colleague.
    visible_user: UserId,
    /// The caller's share in the desk that the request is about. It is absent on their own desk.
    pub share: Option<Share>,
    /// Whether this is the login of a user who must set up a second factor before doing anything else.
    pub lacks_second_factor: bool,
    pub open_entries: OpenEntries,
    pub(super) token: Fingerprint,
    pub(super) token_name: Option<Name>,
    /// The scopes of an API token. They are absent for a login, which has all the rights of its user.
    scopes: Option<Vec<Scope>>,
    pub(super) address: IpAddr,
    pub(super) version: ApiVersion,
}

impl Caller {
    /// Returns the user whose work the request is about, who is not always the one that made it.
    pub fn id(&self) -> UserId {
        self.visible_user
    }

    /// Returns a caller who sees `user`'s work, and is not limited by scopes. This is only for an admin who has been
    /// permitted to act on all of that work.
    pub(super) fn acting_as(&self, user: UserId) -> Self {
        Self { visible_user: user, share: None, scopes: None, ..self.clone() }
    }

    /// Returns the same caller without the limits of their API token, for an action that has been permitted as a whole.
    pub(super) fn with_all_scopes(&self) -> Self {
        Self { scopes: None, ..self.clone() }
    }

    pub fn with_version(self, version: ApiVersion) -> Self {
        Self { version, ..self }
    }

    /// Returns the same caller with the latest API version, for a use case that needs every field and rule.
    pub(super) fn with_latest_version(&self) -> Self {
        self.clone().with_version(ApiVersion::LATEST)
    }

    /// Whether the client knows only the API of release 0.1.0.
    pub fn is_of_first_version(&self) -> bool {
        self.version == ApiVersion::FIRST
    }

    pub fn is_admin(&self) -> bool {
        self.user.role >= Role::Admin
    }

    /// Whether the caller may see the desk's secrets where they stand in a report.
    pub(super) fn sees_secrets(&self) -> bool {
        self.share
            .as_ref()
            .is_none_or(|share| share.role == ShareRole::Trader && self.user.role > Role::Viewer)
    }

    pub fn has_api_token(&self) -> bool {
        self.scopes.is_some()
    }

    /// Returns whether the caller has a right, without auditing anything. A front end uses this to leave out what
    /// would only be refused.
    pub fn may(&self, need: impl Into<Need>) -> bool {
        self.check(need.into()).is_ok()
    }

    /// Returns whether the caller's role allows a token with this scope. A token is tied to no desk.
    pub fn may_give(&self, scope: Scope) -> bool {
        access::check(scope.into(), self.user.role, None, None).is_ok()
    }

    /// Fails unless the caller has a right. This is for reading, and so audits nothing.
    pub(super) fn require(&self, need: impl Into<Need>) -> Result<()> {
        self.check(need.into()).map_err(Error::Forbidden)
    }

    /// Checks the caller's role alone. Reading needs no scope, so any token of an admin passes.
    pub(super) fn must_be_admin(&self) -> Result<()> {
        access::check(Scope::Admin.into(), self.user.role, None, None).map_err(Error::Forbidden)
    }

    fn check(&self, need: Need) -> std::result::Result<(), String> {
        access::check(
            need,
            self.user.role,
            self.share.as_ref().map(|share| share.role),
            self.scopes.as_deref(),
        )
    }
}

impl From<Scope> for Need {
    fn from(scope: Scope) -> Self {
        Self::Scope(scope)
    }
}

/// Gives the right that is needed to start an instance of that kind.
impl From<Kind> for Need {
    fn from(kind: Kind) -> Self {
        Self::Scope(if kind == Kind::Run { Scope::Trade } else { Scope::Backtest })
    }
}

impl Service {
    /// Finds the caller that a login token or an API token belongs to. They are on their own desk or, as a viewer, on
    /// the one that they watch.
    pub async fn authenticate(&self, token: Option<Secret>, address: IpAddr) -> Result<Caller> {
        let missing =
            Error::Unauthenticated("Send `Authorization: Bearer` with a token from POST /api/auth/token");
        let token = token.ok_or(missing)?.fingerprint();
        let unknown = Error::Unauthenticated("The token is unknown or has expired; log in again");
        let Bearer { user, name, scopes, requires_second_factor } =
            self.store.bearer(token).await?.ok_or(unknown)?;
        let watched = user.watches.map(|watched| watched.to_string().parse()).transpose()?;
        let caller = Caller {
            visible_user: user.id,
            share: None,
            lacks_second_factor: requires_second_factor && !user.has_second_factor && scopes.is_none(),
            open_entries: OpenEntries::default(),
            user,
            token,
            token_name: name,
            scopes,
            address,
            version: ApiVersion::FIRST,
        };
        match watched {
            Some(desk) => self.on_desk(&caller, &desk).await,
            None => Ok(caller),
        }
    }

    /// Returns the same caller on the desk of the user with this id or e-mail address.
    pub async fn on_desk(&self, caller: &Caller, desk: &Name) -> Result<Caller> {
        let user = &caller.user;
        let typed = desk.as_str().to_lowercase();
        if typed == user.id.to_string() || typed == user.email.as_str().to_lowercase() {
            return Ok(Caller { visible_user: user.id, share: None, ..caller.clone() });
        }
        let share = self.store.share_in(user.id, desk).await?;
        let share =
            share.ok_or_else(|| Error::Forbidden(format!("The desk of {desk} is not shared with you")))?;
        Ok(Caller { visible_user: share.desk_id, share: Some(share), ..caller.clone() })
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
