//! The audit trail, which records who asked for what, and what came of it.

use std::net::IpAddr;

use cfleet_api_types::{AuditEntry, AuditOutcome, Page};
use cfleet_types::{Name, UserId, id, one_line};

use super::database::{from_row, sql};
use super::{PageCursor, Result, Store};

from_row!(AuditEntry { at, email, token, address, action, is_refused, outcome, problem, desk });

id! {
    /// The id of an entry, by which its outcome is recorded.
    AuditEntryId
}

/// Who reads the audit trail, and so which entries they get.
pub struct AuditReader {
    pub user: UserId,
    /// Whether they get the entries of all users. Otherwise they get their own, and those about their desk.
    pub sees_all: bool,
    pub sees_nodes: bool,
}

/// Who did something. The default stands for a person who runs `cfleetd` itself on a coordinator's machine.
#[derive(Default)]
pub struct Actor<'a> {
    pub user: Option<UserId>,
    /// The name of the API token that was used. This is `None` for a login.
    pub token: Option<&'a Name>,
    /// The network address that the request came from.
    pub address: Option<IpAddr>,
    /// The desk that they acted on, if that is a colleague's.
    pub desk: Option<UserId>,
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
    /// Adds an entry to the audit trail. The outcome of a granted action is unknown until it is recorded.
    pub async fn audit(
        &self,
        Actor { user, token, address, desk }: Actor<'_>,
        action: impl Into<Action>,
        permission: Permission,
    ) -> Result<AuditEntryId> {
        let is_refused = permission == Permission::Refused;
        let action = action.into();
        // Every try has the same id, so a retry adds no second entry.
        let id = AuditEntryId::random();
        sql!(
            "insert into audit (id, user_id, token, address, desk_id, action, is_on_node, is_refused)
             values (@id, @user, @token, @address, @desk, @action, @is_on_node, @is_refused)
             on conflict do nothing",
            id,
            user,
            token,
            address = address.map(|address| address.to_string()),
            desk,
            action = action.description,
            is_on_node = action.is_on_node,
            is_refused,
        )
        .prepared()
        .execute(&self.db)
        .await?;
        Ok(id)
    }

    /// Records what came of these actions. A failure to do so is only logged, because the actions are over either way,
    /// and their entries then say that their outcome is unknown.
    pub async fn record_outcome(
        &self,
        entries: &[AuditEntryId],
        outcome: AuditOutcome,
        problem: Option<&str>,
    ) {
        // The same is true if a crash loses this write, so the commit need not wait for the disk.
        let written = sql!(
            "update audit set outcome = @outcome, problem = @problem
             from set_config('synchronous_commit', 'off', true) where id = any(@entries)",
            entries,
            outcome,
            problem = problem.map(one_line),
        )
        .prepared()
        .execute(&self.db)
        .await;
        if let Err(error) = written {
            tracing::warn!("cannot record an outcome in the audit trail: {error}");
        }
    }

    /// Audits an action that is only work for the store, carries it out, and records its outcome.
    pub async fn audited<T>(
        &self,
        actor: Actor<'_>,
        action: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let entry = self.audit(actor, action, Permission::Granted).await?;
        let value = work.await?;
        self.record_outcome(&[entry], AuditOutcome::Done, None).await;
        Ok(value)
    }

    /// Lists the entries that the reader may see, or only those of them that the user `only` has caused.
    pub async fn audit_trail(
        &self,
        AuditReader { user, sees_all, sees_nodes }: AuditReader,
        only: Option<UserId>,
        cursor: PageCursor,
    ) -> Result<Page<AuditEntry>> {
        let rows = sql!(
            file "sql/audit/list.sql",
            user,
            sees_all,
            sees_nodes,
            only,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }
}
