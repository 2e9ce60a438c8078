//! The audit trail: permitting an action through it, recording the outcome, and reading it.

use std::sync::{Arc, Mutex};

use cfleet_api_types::{AuditEntry, AuditOutcome, Page, PageQuery};
use cfleet_runtime::lock;
use cfleet_types::UserId;

use super::{Caller, Result, Service, page_cursor};
use crate::decide::access::Need;
use crate::store::{Action, Actor, AuditEntryId, AuditReader, Permission};

/// The entries of one request that have no outcome yet. The front end records that when the request ends, so no use
/// case can forget to.
#[derive(Clone, Default)]
pub struct OpenEntries(Arc<Mutex<Vec<AuditEntryId>>>);

impl Service {
    /// Checks the caller's right to an action and records it, so nothing is done that is not in the audit trail.
    pub(super) async fn permit(
        &self,
        caller: &Caller,
        need: impl Into<Need>,
        action: impl Into<Action>,
    ) -> Result<()> {
        let need = need.into();
        let desk = caller.share.as_ref().filter(|_| need.is_on_desk()).map(|share| share.desk_id);
        self.add_entry(caller, desk, caller.require(need), action.into()).await
    }

    /// Audits an action that has been allowed or refused already, and returns that `decision`.
    pub(super) async fn audit(
        &self,
        caller: &Caller,
        decision: Result<()>,
        action: impl Into<Action>,
    ) -> Result<()> {
        self.add_entry(caller, None, decision, action.into()).await
    }

    async fn add_entry(
        &self,
        caller: &Caller,
        desk: Option<UserId>,
        decision: Result<()>,
        action: Action,
    ) -> Result<()> {
        let actor = Actor {
            user: Some(caller.user.id),
            token: caller.token_name.as_ref(),
            address: Some(caller.address),
            desk,
        };
        let permission = if decision.is_ok() { Permission::Granted } else { Permission::Refused };
        let entry = self.store.audit(actor, action, permission).await?;
        lock(&caller.open_entries.0).push(entry);
        decision
    }

    /// Gives the open entries this outcome.
    pub async fn record_outcome(&self, open: &OpenEntries, outcome: AuditOutcome, problem: Option<&str>) {
        let entries = std::mem::take(&mut *lock(&open.0));
        if !entries.is_empty() {
            self.store.record_outcome(&entries, outcome, problem).await;
        }
    }

    /// Carries out one of the several actions of a request, whose entries get its own outcome and not the request's.
    pub(super) async fn audited_apart<T>(
        &self,
        caller: &Caller,
        action: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let of_request = std::mem::take(&mut *lock(&caller.open_entries.0));
        let result = action.await;
        match &result {
            Ok(_) => self.record_outcome(&caller.open_entries, AuditOutcome::Done, None).await,
            Err(refusal) if refusal.is_conflict() => {
                self.record_outcome(&caller.open_entries, AuditOutcome::Failed, Some(&refusal.to_string()))
                    .await;
            }
            // Any other error ends the request, whose outcome these entries then share.
            Err(_) => {}
        }
        lock(&caller.open_entries.0).extend(of_request);
        result
    }

    /// Lists audit entries. Admins read everyone's. Other users read their own, and those of colleagues on their desk.
    pub async fn audit_trail(
        &self,
        caller: &Caller,
        user: Option<UserId>,
        page: &PageQuery,
    ) -> Result<Page<AuditEntry>> {
        if user.is_some_and(|user| user != caller.user.id) {
            caller.must_be_admin()?;
        }
        let reader = AuditReader {
            user: caller.user.id,
            sees_all: caller.is_admin(),
            sees_nodes: self.node_access(caller).sees_nodes(),
        };
        Ok(self.store.audit_trail(reader, user, page_cursor(page)?).await?)
    }
}
