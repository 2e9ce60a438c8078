//! Planning, beginning, watching and controlling rollouts.

use std::collections::HashSet;

use cfleet_api_types::{
    Batch, Effect, NewRollout, Page, PageQuery, Plan, RevisionCause, Rollback, Rollout, RolloutId, Scope,
};
use cfleet_types::{Fingerprint, InstanceId, MIB};
use serde_json::{Value, json};

use super::changes::{RunChange, Wanted, warn_of_duplicates};
use super::{Caller, Error, Freshness, IdempotencyKey, Result, SINGLE_ITEM, Service, page_cursor};
use crate::decide::access::Need;
use crate::decide::options;
use crate::decide::rollout::{Pace, RolloutCommand, RolloutSnapshot};
use crate::store::{CheckedRollout, StoredRun};

/// All the runs of a plan are in memory at once, so their files together have a limit.
const MAX_FILE_BYTES: usize = 128 * MIB;

impl Service {
    /// Says what a rollout would do. That shows whether a guess is a secret's value, so it needs the right to trade.
    pub async fn plan_rollout(&self, caller: &Caller, request: &NewRollout) -> Result<Plan> {
        for id in request.instances.iter().take(Batch::MAX_LEN) {
            self.kind_of(caller, *id).await?;
        }
        caller.require(Scope::Trade)?;
        Ok(plan_of(&self.changes_for(caller, request).await?))
    }

    /// Stores a rollout of the runs that the request changes. The coordinators carry it out from there.
    pub async fn add_rollout(
        &self,
        caller: &Caller,
        request: NewRollout,
        key: Option<IdempotencyKey>,
    ) -> Result<Rollout> {
        let id = RolloutId(self.id_for(caller, key.as_ref(), &request).await?);
        let cause = if request.rollback.is_some() { RevisionCause::Rollback } else { RevisionCause::Update };
        for id in request.instances.iter().take(Batch::MAX_LEN) {
            self.kind_of(caller, *id).await?;
        }
        let count = request.instances.len();
        self.permit(caller, Scope::Trade, format!("Begin the rollout {id}: {cause} of {count} selected"))
            .await?;
        // A repeated request must not be refused because of what the first one has done.
        if let Ok(rollout) = self.rollout(caller, id).await {
            return Ok(rollout);
        }

        let pace = self.pace(request.options)?;
        let changes = self.changes_for(caller, &request).await?;
        check_plan_is_current(request.based_on, &plan_of(&changes))?;
        self.check_rollout(caller, &changes, pace).await?;
        self.begin_rollout(caller, id, cause, pace, changes).await
    }

    pub async fn rollouts(&self, caller: &Caller, page: &PageQuery) -> Result<Page<Rollout>> {
        let Page { items, next } = self.store.rollouts(caller.id(), None, page_cursor(page)?).await?;
        Ok(Page { items: items.into_iter().map(Rollout::from).collect(), next })
    }

    pub async fn rollout(&self, caller: &Caller, id: RolloutId) -> Result<Rollout> {
        self.rollout_snapshot(caller, id).await.map(Rollout::from)
    }

    /// Pauses, resumes or cancels a rollout.
    pub async fn control_rollout(
        &self,
        caller: &Caller,
        id: RolloutId,
        command: RolloutCommand,
    ) -> Result<Rollout> {
        let mut rollout = self.rollout_snapshot(caller, id).await?;
        let verb = match command {
            RolloutCommand::Pause => "Pause",
            RolloutCommand::Resume => "Resume",
            RolloutCommand::Cancel => "Cancel",
        };
        let need = if command == RolloutCommand::Resume {
            Need::Scope(Scope::Trade)
        } else {
            Need::Stop(Scope::Trade)
        };
        self.permit(caller, need, format!("{verb} the rollout {id}")).await?;
        loop {
            let before = rollout.state;
            rollout.apply(command).map_err(Error::Conflict)?;
            if rollout.state == before || self.store.save_rollout(&rollout).await? {
                return self.rollout(caller, id).await;
            }
            rollout = self.rollout_snapshot(caller, id).await?;
        }
    }

    pub(super) fn pace(&self, options: cfleet_api_types::RolloutOptions) -> Result<Pace> {
        Ok(Pace::new(options, self.settings.health.unhealthy_after)?)
    }

    /// Refuses changes that cannot be rolled out now.
    pub(super) async fn check_rollout(
        &self,
        caller: &Caller,
        changes: &[RunChange],
        pace: Pace,
    ) -> Result<()> {
        self.check_upgraded("Changing a run").await?;
        for RunChange { step, .. } in
            changes.iter().filter(|change| pace.when_flat && change.planned.effect == Effect::Restart)
        {
            let Some(cbot) = &step.run.definition.cbot else { continue };
            let account = self.trading_account_of(caller, cbot, Freshness::Stored).await?;
            if !account.is_some_and(|account| account.watch.is_some() && account.account.unfit.is_none()) {
                return Err(Error::Invalid(format!(
                    "whenFlat: nothing shows what {} holds, unless its account {} is watched and hedged",
                    step.run.label(),
                    cbot.account
                )));
            }
        }
        let steps =
            changes.iter().filter(|change| change.planned.effect != Effect::None).map(|change| &change.step);
        if let Some((run, other)) = steps.clone().find_map(|step| Some((&step.run, step.run.rollout_id?))) {
            return Err(Error::Conflict(format!(
                "The run {} is a part of the unfinished rollout {other}; wait for that, or cancel it",
                run.label()
            )));
        }
        match steps.map(|step| step.target.spec.file_bytes()).sum() {
            0 => Ok(()),
            bytes => self.check_quota(caller, bytes).await,
        }
    }

    /// Stores a rollout with a step for each of the changes that has an effect.
    pub(super) async fn begin_rollout(
        &self,
        caller: &Caller,
        id: RolloutId,
        cause: RevisionCause,
        pace: Pace,
        changes: Vec<RunChange>,
    ) -> Result<Rollout> {
        let steps = changes
            .into_iter()
            .filter(|change| change.planned.effect != Effect::None)
            .map(|change| change.step);
        let rollout = CheckedRollout {
            id,
            user_id: caller.id(),
            author_id: caller.user.id,
            cause,
            pace,
            steps: steps.collect(),
        };
        if !self.store.add_rollout(&rollout).await? {
            return Err(Error::Conflict(
                "A run has just been changed, so no rollout began; look at the plan again".into(),
            ));
        }
        self.rollout(caller, id).await
    }

    async fn rollout_snapshot(&self, caller: &Caller, id: RolloutId) -> Result<RolloutSnapshot> {
        self.store
            .rollouts(caller.id(), Some(id), SINGLE_ITEM)
            .await?
            .items
            .pop()
            .ok_or_else(|| Error::no_such("rollout", id))
    }

    /// Plans the request for each of its runs. If it is wrong for any of them, it is refused for all.
    async fn changes_for(&self, caller: &Caller, request: &NewRollout) -> Result<Vec<RunChange>> {
        check_shape(request)?;
        let mut changes = Vec::new();
        let mut unused = HashSet::from_iter(request.unset.iter().map(|option| option.as_str()));
        for id in &request.instances {
            let run = self.stored_run(caller, *id).await.map_err(|error| error.about(id))?;
            let label = run.label();
            let change = match request.rollback {
                Some(rollback) => self.plan_rollback(caller, run, rollback).await,
                None => self.plan_update(caller, run, request, &mut unused).await,
            };
            // The console shows an error beside the field that it starts with, so a single run goes unnamed.
            changes.push(
                change
                    .map_err(|error| if request.instances.len() > 1 { error.about(label) } else { error })?,
            );
            check_file_bytes(&changes)?;
        }
        if let Some(option) = unused.into_iter().next() {
            return Err(Error::Invalid(format!("unset: none of the runs has `{option}`")));
        }
        if request.rollback.is_some_and(|rollback| rollback.revision.is_none())
            && changes.iter().all(|change| change.step.restores.is_none())
        {
            return Err(Error::Conflict(
                "There is no earlier revision to go back to; see `cfleet history`".into(),
            ));
        }
        warn_of_duplicates(changes.iter_mut().map(|change| (&change.step.target, &mut change.planned)));
        Ok(changes)
    }

    /// Plans the update of one run. Each option to unset that the run has is removed from `unused`.
    async fn plan_update(
        &self,
        caller: &Caller,
        run: StoredRun,
        request: &NewRollout,
        unused: &mut HashSet<&str>,
    ) -> Result<RunChange> {
        let mut present = run.definition.to_request()?;
        for option in &request.unset {
            if options::unset(&mut present, option.as_str())? {
                unused.remove(option.as_str());
            }
        }
        let options = request.set.clone().unwrap_or_default();
        if let (Some(cbot), None, None) = (&run.definition.cbot, &options.cbot, &options.account) {
            self.check_not_deleted(caller, cbot, "this run").await?;
        }
        let typed = (!request.unchecked).then(|| options.parameters.clone().unwrap_or_default());
        let definition = self.with_options(caller, present, options, None).await?;
        self.plan_change(caller, run, Wanted { definition, typed }).await
    }

    async fn plan_rollback(&self, caller: &Caller, run: StoredRun, rollback: Rollback) -> Result<RunChange> {
        let (restores, definition) = self.earlier_revision(caller, &run, rollback.revision).await?.unzip();
        let definition = definition.unwrap_or_else(|| run.definition.clone());
        let mut change = self.plan_change(caller, run, Wanted { definition, typed: None }).await?;
        change.step.restores = restores;
        if restores.is_none() {
            change.planned.warnings.push("It has no earlier revision to go back to".into());
        }
        Ok(change)
    }
}

const CHANGED_SINCE_PLAN: &str =
    "The cluster has changed since the plan was made, so nothing was done; look at the plan again";

pub(super) fn check_plan_is_current(based_on: Option<Fingerprint>, plan: &Plan) -> Result<()> {
    if based_on.is_some_and(|fingerprint| fingerprint != plan.fingerprint) {
        return Err(Error::Conflict(CHANGED_SINCE_PLAN.into()));
    }
    Ok(())
}

pub(super) fn check_file_bytes(changes: &[RunChange]) -> Result<()> {
    let bytes = |change: &RunChange| {
        change.step.run.definition.spec.file_bytes() + change.step.target.spec.file_bytes()
    };
    if changes.iter().map(bytes).sum::<usize>() > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES / MIB;
        return Err(Error::Invalid(format!(
            "The old and new files of these runs exceed {limit} MiB; change fewer at once"
        )));
    }
    Ok(())
}

fn check_shape(request: &NewRollout) -> Result<()> {
    let distinct: HashSet<&InstanceId> = request.instances.iter().collect();
    let problem = if !(1..=Batch::MAX_LEN).contains(&request.instances.len()) {
        format!("instances: must name from 1 to {} runs", Batch::MAX_LEN)
    } else if distinct.len() < request.instances.len() {
        "instances: names a run twice".into()
    } else if request.rollback.is_some() && (request.set.is_some() || !request.unset.is_empty()) {
        "rollback: cannot be combined with `set` or `unset`".into()
    } else if request.rollback.is_none() && request.set.is_none() && request.unset.is_empty() {
        "Name an option to change".into()
    } else {
        return Ok(());
    };
    Err(Error::Invalid(problem))
}

fn plan_of(changes: &[RunChange]) -> Plan {
    let basis = changes
        .iter()
        .map(|change| json!([change.basis, change.step.target.cbot.as_ref().map(|cbot| cbot.id)]));
    let fingerprint = Fingerprint::of(Value::from_iter(basis).to_string().as_bytes());
    Plan::new(changes.iter().map(|change| change.planned.clone()).collect(), fingerprint)
}
