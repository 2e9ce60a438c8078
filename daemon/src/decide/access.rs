//! Who may do what. The API, the console and MCP all come through here.

use cfleet_api_types::{Role, Scope, ShareRole};

use cfleet_copy_engine::Mode;

use crate::settings::{Branding, NodesUi};

/// What an action asks of its caller.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Need {
    /// The action changes something that an API token needs this scope for.
    Scope(Scope),
    /// The action only stops, pauses or flattens such a thing, which an operator may do too.
    Stop(Scope),
    /// The action changes where notifications go. No API token may redirect them.
    Webhooks,
    /// The action changes the caller's own password or tokens. It needs a login, since an API token could otherwise
    /// make a stronger one.
    Login,
}

impl Need {
    /// Whether the action is about the work on a desk, and not about the caller or the cluster.
    pub fn is_on_desk(self) -> bool {
        matches!(self, Self::Scope(Scope::Backtest | Scope::Trade) | Self::Stop(_))
    }

    /// Returns the right that is needed to change the mode of a copy profile or a destination. What is paused still
    /// follows its source, so pausing what is stopped or flattened is a start.
    pub fn for_mode(from: Mode, to: Mode) -> Self {
        match (from, to) {
            (_, Mode::Running) | (Mode::Stopped | Mode::Flattened, Mode::Paused) => Self::Scope(Scope::Trade),
            _ => Self::Stop(Scope::Trade),
        }
    }

    /// Returns the right that is needed to stop what this right could start.
    pub fn to_stop(self) -> Self {
        if let Self::Scope(scope) = self { Self::Stop(scope) } else { self }
    }
}

/// Returns why the caller is refused, if they are. `share` is their role on a colleague's desk, and absent on their
/// own. `scopes` are those of an API token, and absent for a login.
pub fn check(
    need: Need,
    role: Role,
    share: Option<ShareRole>,
    scopes: Option<&[Scope]>,
) -> Result<(), String> {
    match (need, scopes) {
        (Need::Login | Need::Webhooks, None) => Ok(()),
        (Need::Login | Need::Webhooks, Some(_)) => {
            Err("An API token cannot do this; log in with the password".into())
        }
        (Need::Scope(Scope::Admin), _) if role < Role::Admin => {
            Err("Only admins and the owner may do this".into())
        }
        _ if need.is_on_desk() && (role == Role::Viewer || share == Some(ShareRole::Viewer)) => {
            Err("A viewer changes nothing".into())
        }
        (Need::Scope(_), _) if need.is_on_desk() && share == Some(ShareRole::Operator) => {
            Err("An operator may only stop, pause and flatten".into())
        }
        (Need::Scope(scope) | Need::Stop(scope), Some(scopes)) if !scopes.contains(&scope) => {
            Err(format!("This needs a token with the scope `{scope}`"))
        }
        _ => Ok(()),
    }
}

/// Whether a user with `role` may manage one with `other`. An admin manages users and viewers, and the owner also
/// manages admins.
pub fn may_manage(role: Role, other: Role) -> bool {
    role >= Role::Admin && role > other
}

/// What a caller may do with nodes, in rising order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeAccess {
    /// The branding hides nodes from everyone, as if there were none.
    Hidden,
    /// The caller's role is too low to see nodes.
    Forbidden,
    /// The caller may do everything except add and delete nodes.
    Monitor,
    /// The caller may also add and delete nodes.
    Full,
}

impl NodeAccess {
    pub fn of(role: Role, branding: &Branding) -> Self {
        let lowest_role = if branding.restrict_nodes_to_owner { Role::Owner } else { Role::Admin };
        match branding.nodes_ui {
            NodesUi::Hidden => Self::Hidden,
            _ if role < lowest_role => Self::Forbidden,
            NodesUi::Monitor => Self::Monitor,
            NodesUi::Full => Self::Full,
        }
    }

    pub fn sees_nodes(self) -> bool {
        self >= Self::Monitor
    }
}
