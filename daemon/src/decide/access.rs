//! Who may do what. The API, the console and MCP all come through here.

use cfleet_api_types::{Role, Scope};

use crate::settings::{Branding, NodesUi};

/// What an action asks of its caller.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Need {
    Scope(Scope),
    /// Where notifications go. No token may redirect them.
    Webhooks,
    /// The caller's own password and tokens. A token could otherwise make a stronger one.
    Login,
}

/// `scopes` are those of an API token, and absent for a login.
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

/// An admin manages users and viewers, and the owner admins too.
pub fn may_manage(role: Role, other: Role) -> bool {
    role >= Role::Admin && role > other
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeAccess {
    /// There are no nodes to speak of.
    Hidden,
    Forbidden,
    /// All but adding and deleting.
    Monitor,
    Full,
}

impl NodeAccess {
    pub fn of(role: Role, branding: &Branding) -> Self {
        let floor = if branding.restrict_nodes_to_owner { Role::Owner } else { Role::Admin };
        match branding.nodes_ui {
            NodesUi::Hidden => Self::Hidden,
            _ if role < floor => Self::Forbidden,
            NodesUi::Monitor => Self::Monitor,
            NodesUi::Full => Self::Full,
        }
    }

    pub fn sees_nodes(self) -> bool {
        self >= Self::Monitor
    }
}
