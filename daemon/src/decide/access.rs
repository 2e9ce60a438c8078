//! Who may do what. The API, the console and MCP all come through here.

use cfleet_api_types::{Role, Scope};

use crate::settings::{Branding, NodesUi};

/// What an action asks of its caller.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Need {
    /// The action changes something that an API token needs this scope for.
    Scope(Scope),
    /// The action changes where notifications go. No API token may redirect them.
    Webhooks,
    /// The action changes the caller's own password or tokens. It needs a login, since an API token could otherwise
    /// make a stronger one.
    Login,
}

/// Returns why the caller is refused, if they are. `scopes` are those of an API token, and absent for a login.
pub fn check(need: Need, role: Role, scopes: Option<&[Scope]>) -> Result<(), String> {
    match (need, scopes) {
        (Need::Login, None) => Ok(()),
        (Need::Scope(Scope::Admin), _) if role < Role::Admin => {
            Err("Only admins and the owner may do this".into())
        }
        _ if role == Role::Viewer => Err("A viewer changes nothing".into()),
        (Need::Login | Need::Webhooks, Some(_)) => {
            Err("An API token cannot do this; log in with the password".into())
        }
        (Need::Scope(scope), Some(scopes)) if !scopes.contains(&scope) => {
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
