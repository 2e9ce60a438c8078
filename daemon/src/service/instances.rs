//! Watching, stopping and starting instances.

use std::collections::hash_map::{Entry, HashMap};
use std::time::Duration;

use cfleet_api_types::{
    AttemptNumber, Instance, InstanceFilter, Page, PageQuery, Scope, State, Versioned, WaitQuery,
};

use cfleet_types::{HumanDuration, InstanceId, Kind};
use tokio::time::Instant;

use super::submission::in_field;
use super::{Caller, Error, Result, Service, page_cursor};
use crate::decide::access::Need;
use crate::decide::lifecycle::{InvalidTransition, LifecycleInput};
use crate::store::Outcome;

const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// How long a change can go unseen when every notification is lost.
pub(super) const INSTANCE_POLL: Duration = Duration::from_secs(1);

impl Service {
    pub async fn instances(
        &self,
        caller: &Caller,
        filter: &InstanceFilter,
        page: &PageQuery,
    ) -> Result<Page<Instance>> {
        let account = match &filter.account {
            Some(account) => {
                Some(self.account(caller, account.as_str()).await.map_err(in_field("account"))?.id)
            }
            None => None,
        };
        // A client of the first version relies on a search finding only what has that very name.
        let exact = filter.exact.or(Some(caller.is_of_first_version()));
        let filter = InstanceFilter { exact, ..filter.clone() };
        let Page { items, next } =
            self.store.instances(caller.id(), &filter, account, page_cursor(page)?).await?;
        let mut items =
            self.context.wait_reasons.explained(caller.id(), items).await?.in_version(caller.version);
        self.name_enums(&mut items).await?;
        Ok(Page { items, next })
    }

    /// Puts each enum's name in the place of its number in the instances' parameters.
    async fn name_enums(&self, instances: &mut [Instance]) -> Result<()> {
        let mut known = HashMap::new();
        for Instance { cbot, parameters, .. } in instances {
            let (Some(cbot), Some(parameters)) = (cbot, parameters) else { continue };
            let metadata = match known.entry(cbot.id) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(self.store.metadata(cbot.id).await?),
            };
            if let Some(metadata) = metadata {
                *parameters = metadata.with_enum_names(parameters);
            }
        }
        Ok(())
    }

    pub(super) async fn instance(&self, caller: &Caller, id: InstanceId) -> Result<Instance> {
        let found = self.store.instance(caller.id(), id).await?;
        self.context
            .wait_reasons
            .explained(caller.id(), Vec::from_iter(found))
            .await?
            .in_version(caller.version)
            .pop()
            .ok_or_else(|| Error::no_such("instance", id))
    }

    /// Returns the instance once it has left `query.while_state`, or without that once it has ended. It waits no
    /// longer than `query.wait`.
    pub async fn instance_after(
        &self,
        caller: &Caller,
        id: InstanceId,
        query: WaitQuery,
    ) -> Result<Instance> {
        let max_wait = query.wait.map_or(Duration::ZERO, |wait| wait.0);
        if max_wait > LONGEST_WAIT {
            return Err(Error::Invalid(format!("wait: the limit is {}", HumanDuration(LONGEST_WAIT))));
        }
        let deadline = Instant::now() + max_wait;
        let mut changes = self.store.signals.instance(id);
        while Instant::now() < deadline && !self.context.shutdown.is_cancelled() {
            let (state, _) = self.instance_state(caller, id).await?;
            if query.while_state.map_or(state.has_ended(), |awaited| state != awaited) {
                break;
            }
            changes.wait(INSTANCE_POLL.min(deadline - Instant::now())).await;
        }
        let mut instance = self.instance(caller, id).await?;
        if let Some((sweep, member)) = instance.sweep_id.zip(instance.member) {
            instance.parameters =
                self.store.member_spec(sweep, member).await?.and_then(|spec| spec.masked_parameters());
        }
        self.name_enums(std::slice::from_mut(&mut instance)).await?;
        Ok(instance)
    }

    /// Asks for the instance to be stopped, and returns without waiting for that.
    pub async fn stop(&self, caller: &Caller, id: InstanceId) -> Result<Instance> {
        let (kind, _) = self.kind_of(caller, id).await?;
        self.permit(caller, Need::from(kind).to_stop(), format!("Stop the {kind} {id}")).await?;
        let input = if caller.share.is_some() {
            LifecycleInput::StopAskedBy(caller.user.email.to_string())
        } else if caller.id() != caller.user.id {
            LifecycleInput::StopAskedBy("An admin".into())
        } else {
            LifecycleInput::StopAsked
        };
        self.apply_request(id, input).await?;
        let (_, latest) = self.instance_state(caller, id).await?;
        if let Some((attempt, _)) = self.store.numbered_attempt(id, latest).await? {
            self.context.tracker.check(attempt.id);
        }
        self.instance(caller, id).await
    }

    /// Queues a new attempt. With `force`, it does so even while the container of an earlier attempt may be alive.
    pub async fn start_again(&self, caller: &Caller, id: InstanceId, force: bool) -> Result<Instance> {
        let (kind, is_cbot) = self.kind_of(caller, id).await?;
        let spec = if is_cbot { self.store.spec(id).await? } else { None };
        let need = if spec.is_some_and(|spec| spec.needs_trade_scope()) {
            Need::from(Scope::Trade)
        } else {
            kind.into()
        };
        let verb = if force { "Force a start of" } else { "Start again" };
        self.permit(caller, need, format!("{verb} the {kind} {id}")).await?;
        if !is_cbot && !self.store.has_spec(id).await? {
            return Err(Error::Conflict(
                "Its files were deleted by `cfleet storage clear`; submit it anew".into(),
            ));
        }
        // A run with a schedule would otherwise fail only when its next window opens.
        if let Some(run) = self.store.run(caller.id(), id).await?
            && let Some(cbot) = &run.definition.cbot
        {
            self.check_not_deleted(caller, cbot, "this run").await?;
            self.check_may_trade(caller, &run.definition).await?;
            self.check_not_being_closed(caller, &run.label(), &run.definition).await?;
        }
        self.apply_request(id, LifecycleInput::StartAsked { force }).await?;
        let instance = self.instance(caller, id).await?;
        if kind == Kind::Run
            && let Some(cbot) = instance.cbot
        {
            self.store.add_warnings(id, &self.duplicate_run_warnings(caller, &[id], &cbot).await?).await?;
        }
        self.instance(caller, id).await
    }

    /// Puts an ended run away, or takes it out again.
    pub(super) async fn set_archived(
        &self,
        caller: &Caller,
        id: InstanceId,
        is_archived: bool,
    ) -> Result<Instance> {
        let (kind, _) = self.kind_of(caller, id).await?;
        let verb = if is_archived { "Archive" } else { "Unarchive" };
        self.permit(caller, Scope::Trade, format!("{verb} the {kind} {id}")).await?;
        self.check_upgraded("Archiving").await?;
        self.apply_request(id, LifecycleInput::ArchiveAsked(is_archived)).await?;
        self.instance(caller, id).await
    }

    /// Returns the instance's state and the number of its latest attempt. It fails for another user's instance, so it
    /// also serves as the check of the caller's right to it.
    pub(super) async fn instance_state(
        &self,
        caller: &Caller,
        id: InstanceId,
    ) -> Result<(State, AttemptNumber)> {
        self.store.instance_state(caller.id(), id).await?.ok_or_else(|| Error::no_such("instance", id))
    }

    /// Returns the instance's kind, and whether it runs a cBot.
    pub(super) async fn kind_of(&self, caller: &Caller, id: InstanceId) -> Result<(Kind, bool)> {
        self.store.instance_kind(caller.id(), id).await?.ok_or_else(|| Error::no_such("instance", id))
    }

    /// Applies a user's request to the instance's lifecycle, and turns a refusal into a conflict.
    async fn apply_request(&self, id: InstanceId, request: LifecycleInput) -> Result<()> {
        match self.store.record(id, None, &request).await? {
            Outcome::Refused(InvalidTransition(reason)) => Err(Error::Conflict(reason)),
            Outcome::Applied | Outcome::Unchanged | Outcome::NotYet => Ok(()),
        }
    }
}
