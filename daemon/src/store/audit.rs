//! Who did what.

use std::net::IpAddr;

use cfleet_api_types::{AuditEntry, Page};
use cfleet_types::{Name, UserId};
use uuid::Uuid;

use super::database::{from_row, prepared};
use super::{PageCursor, Result, Store};

from_row!(AuditEntry { at, email, token, address, action, is_refused });

/// The default is whoever is on a coordinator's host.
#[derive(Default)]
pub struct Actor<'a> {
    pub user: Option<UserId>,
    pub token: Option<&'a Name>,
    pub address: Option<IpAddr>,
}

pub struct Action {
    pub words: String,
    /// Only those who see nodes read of it.
    pub is_on_node: bool,
}

impl<T: Into<String>> From<T> for Action {
    fn from(words: T) -> Self {
        Self { words: words.into(), is_on_node: false }
    }
}

impl Store {
    pub async fn audit(
        &self,
        Actor { user, token, address }: Actor<'_>,
        action: impl Into<Action>,
        is_refused: bool,
    ) -> Result<()> {
        let sql = "insert into audit (id, user_id, token, address, action, is_on_node, is_refused)
                   values ($1, $2, $3, $4, $5, $6, $7) on conflict do nothing";
        let Action { words, is_on_node } = action.into();
        let address = address.map(|address| address.to_string());
        self.db
            .execute(
                prepared(sql),
                &[&Uuid::new_v4(), &user, &token, &address, &words, &is_on_node, &is_refused],
            )
            .await
            .map(drop)
    }

    pub async fn audit_trail(
        &self,
        user: Option<UserId>,
        sees_nodes: bool,
        window: PageCursor,
    ) -> Result<Page<AuditEntry>> {
        let sql = "
            select a.*, email from audit a left join users u on u.id = user_id
            where ($1 is null or user_id = $1) and ($4 or not is_on_node) and a.seq < $2 order by a.seq desc limit $3";
        window.page(self.db.all(sql, &[&user, &window.before, &window.fetch_limit(), &sees_nodes]).await?)
    }
}
