//! The audit trail, which records who did what and who was refused.

use std::net::IpAddr;

use cfleet_api_types::{AuditEntry, Page};
use cfleet_types::{Name, UserId};
use uuid::Uuid;

use super::database::{from_row, sql};
use super::{PageCursor, Result, Store};

from_row!(AuditEntry { at, email, token, address, action, is_refused });

/// Who did something. The default stands for a person who runs `cfleetd` itself on a coordinator's machine.
#[derive(Default)]
pub struct Actor<'a> {
    pub user: Option<UserId>,
    /// The name of the API token that was used. This is `None` for a login.
    pub token: Option<&'a Name>,
    /// The network address that the request came from.
    pub address: Option<IpAddr>,
}

/// What was done.
pub struct Action {
    /// The description that the audit trail shows.
    pub description: String,
    /// Whether it was done to a node. Only those who may see nodes can then read the entry.
    pub is_on_node: bool,
}

impl<T: Into<String>> From<T> for Action {
    fn from(description: T) -> Self {
        Self { description: description.into(), is_on_node: false }
    }
}

/// Whether an action in the audit trail was allowed to go ahead.
#[derive(Clone, Copy, PartialEq)]
pub enum Permission {
    Granted,
    Refused,
}

impl Store {
    /// Adds an entry to the audit trail.
    pub async fn audit(
        &self,
        Actor { user, token, address }: Actor<'_>,
        action: impl Into<Action>,
        permission: Permission,
    ) -> Result<()> {
        let is_refused = permission == Permission::Refused;
        let action = action.into();
        // Every try has the same id, so a retry adds no second entry.
        sql!(
            "insert into audit (id, user_id, token, address, action, is_on_node, is_refused)
             values (@id, @user, @token, @address, @action, @is_on_node, @is_refused) on conflict do nothing",
            id = Uuid::new_v4(),
            user,
            token,
            address = address.map(|address| address.to_string()),
            action = action.description,
            is_on_node = action.is_on_node,
            is_refused,
        )
        .prepared()
        .execute(&self.db)
        .await
    }

    /// Lists the entries of one user, or of all. Those about nodes are included only if the reader `sees_nodes`.
    pub async fn audit_trail(
        &self,
        user: Option<UserId>,
        sees_nodes: bool,
        cursor: PageCursor,
    ) -> Result<Page<AuditEntry>> {
        let rows = sql!(
            "select a.*, email from audit a left join users u on u.id = user_id
             where (@user is null or user_id = @user) and (@sees_nodes or not is_on_node) and a.seq < @before
             order by a.seq desc limit @limit",
            user,
            sees_nodes,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }
}
