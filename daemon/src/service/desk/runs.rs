//! The runs of a desk file.

use std::collections::BTreeMap;
use std::time::Duration;

use cfleet_api_types::{Cbot, CbotId, DeskRun, Effect, Instance, NewInstance, PlannedChange, WaitQuery};
use cfleet_types::{HumanDuration, InstanceId, Kind, Name, Text};
use chrono::Utc;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Findings, folded};
use crate::decide::definition::{Definition, Submission};
use crate::decide::desk::keep_stored;
use crate::decide::revisions::OptionList;
use crate::decide::rollout::Pace;
use crate::service::changes::{RunChange, Wanted, warn_of_duplicates};
use crate::service::rollouts::check_file_bytes;
use crate::service::{Caller, Error, Result, Service};
use crate::store::{CurrentRun, StoredRun};

/// How long an apply waits for the runs that it prunes to end.
const STOP_WAIT: HumanDuration = HumanDuration(Duration::from_secs(120));

/// What applying a file would do to runs.
#[derive(Default)]
pub(super) struct RunSteps {
    pub new: Vec<NewRun>,
    pub changes: Vec<RunChange>,
    pub pruned: Vec<InstanceId>,
}

pub(super) struct NewRun {
    name: Name,
    definition: Definition,
    planned: PlannedChange,
}

impl Service {
    pub(super) async fn plan_runs(&self, caller: &Caller, findings: &mut Findings<'_>) -> Result<RunSteps> {
        let current = self.store.current_runs(caller.id()).await?.into_iter();
        let mut unnamed_by_file: BTreeMap<String, CurrentRun> =
            current.filter_map(|run| Some((folded(run.name.as_ref()?), run))).collect();
        let mut steps = RunSteps::default();
        for wanted in &findings.request.desk.runs {
            let outcome = match unnamed_by_file.remove(&folded(&wanted.name)) {
                Some(run) => self
                    .plan_known_run(caller, wanted, run.id, findings)
                    .await
                    .map(|change| steps.changes.push(change)),
                None => self.plan_new_run(caller, wanted, findings).await.map(|run| steps.new.extend(run)),
            };
            findings.note(&format!("run.{}", wanted.name), outcome)?;
            check_file_bytes(&steps.changes)?;
        }
        for CurrentRun { id, name, may_trade, is_archived } in unnamed_by_file.into_values() {
            let is_left_to_prune = may_trade || (findings.request.prune && !is_archived);
            if findings.manages(id.0)
                && let Some(name) = name
                && findings.prune(
                    id.0,
                    format!("run {name}"),
                    is_left_to_prune,
                    "It is archived; positions stay open",
                )
            {
                steps.pruned.push(id);
            }
        }
        for NewRun { definition, planned, .. } in steps.new.iter_mut() {
            let Some(cbot) = &definition.cbot else { continue };
            planned.warnings.extend(self.duplicate_run_warnings(caller, &steps.pruned, cbot).await?);
        }
        let known = steps.changes.iter_mut().map(|change| (&change.step.target, &mut change.planned));
        warn_of_duplicates(known.chain(steps.new.iter_mut().map(|run| (&run.definition, &mut run.planned))));
        findings.changes.extend(steps.new.iter().map(|run| run.planned.clone()));
        findings.changes.extend(steps.changes.iter().map(|change| change.planned.clone()));
        Ok(steps)
    }

    async fn plan_known_run(
        &self,
        caller: &Caller,
        wanted: &DeskRun,
        id: InstanceId,
        findings: &mut Findings<'_>,
    ) -> Result<RunChange> {
        let run = self.stored_run(caller, id).await?;
        let state = match (run.is_archived, run.is_stopped) {
            (_, false) if wanted.start == Some(false) => {
                Some("It is not stopped, and `start = false` stops nothing")
            }
            _ if wanted.start == Some(false) => None,
            (true, _) => Some("It is archived, and stays that way"),
            (false, true) => Some("It is stopped, and only `cfleet start` starts it"),
            (false, false) => None,
        };
        let (definition, version) = self.wanted_definition(caller, wanted, Some(&run)).await?;
        let typed = (!wanted.unchecked).then(|| wanted.options.parameters.clone().unwrap_or_default());
        let mut change = self.plan_change(caller, run, Wanted { definition, typed }).await?;
        if change.planned.differences.iter().any(|one| one.option == "cbot") {
            change.planned.warnings.extend(self.moving_name_warning(caller, wanted).await?);
        }
        change.planned.warnings.extend(state.map(str::to_owned).into_iter().chain(findings.claim(id.0)));
        findings.basis.push(json!([change.basis, version]));
        Ok(change)
    }

    /// Warns if the file gives its cBot by a name that any upload moves, such as that of an experiment's backtest.
    async fn moving_name_warning(&self, caller: &Caller, wanted: &DeskRun) -> Result<Option<String>> {
        let Some(name) = wanted.options.cbot.as_ref().filter(|_| wanted.cbot_sha256.is_none()) else {
            return Ok(None);
        };
        let meant = self.store.find_cbot(caller.id(), name.as_str()).await?;
        Ok(meant.filter(|cbot| !cbot.is_pinned && folded(&cbot.name) == folded(name)).map(|_| {
            format!("`{name}` means its latest upload, even one for a backtest; name a version, or pin one")
        }))
    }

    async fn plan_new_run(
        &self,
        caller: &Caller,
        wanted: &DeskRun,
        findings: &mut Findings<'_>,
    ) -> Result<Option<NewRun>> {
        let name = wanted.name.clone();
        let mut planned = PlannedChange {
            subject: format!("run {name}"),
            instance_id: None,
            effect: Effect::None,
            differences: Vec::new(),
            warnings: vec!["It does not exist, and is not created while it has `start = false`".into()],
        };
        if wanted.start == Some(false) {
            findings.changes.push(planned);
            return Ok(None);
        }
        let (mut definition, version) = self.wanted_definition(caller, wanted, None).await?;
        self.check_may_trade(caller, &definition).await?;
        self.check_not_being_closed(caller, name.as_str(), &definition).await?;
        let options_of =
            |definition: &Definition| OptionList::default().differences_to(&OptionList::of(definition), &[]);
        // The id of a cBot is left out of the basis, since a file has none until it has been uploaded.
        let asked = Vec::from_iter(options_of(&definition).into_iter().filter(|one| one.option != "cbot"));
        findings.basis.push(json!([name, asked, version]));
        planned.warnings.clear();
        if !wanted.unchecked {
            let typed = wanted.options.parameters.clone().unwrap_or_default();
            planned.warnings = self.check_wanted_parameters(caller, &mut definition, &typed).await?;
            definition.keep_secrets_of(&definition.clone());
        }
        planned.effect = Effect::Create;
        planned.differences = options_of(&definition);
        Ok(Some(NewRun { name, definition, planned }))
    }

    /// Returns what the file wants the run to be, and what identifies its cBot's version before and after an upload.
    async fn wanted_definition(
        &self,
        caller: &Caller,
        wanted: &DeskRun,
        run: Option<&StoredRun>,
    ) -> Result<(Definition, Value)> {
        let mut options = wanted.options.clone();
        let stored = run.map(|run| run.definition.to_request()).transpose()?;
        for option in &wanted.keep {
            keep_stored(&mut options, option.as_str(), stored.as_ref())?;
        }
        let mut given_cbot = None;
        if let Some((name, sha256)) = options.cbot.clone().zip(wanted.cbot_sha256) {
            let uploaded =
                self.store.find_versions(caller.id(), name.as_str(), &sha256.to_string()).await?.pop();
            let id = CbotId(Uuid::nil());
            let new = Cbot { id, name, size_bytes: 0, sha256, uploaded_at: Utc::now(), is_pinned: false };
            given_cbot = Some(uploaded.unwrap_or(new));
        }
        let definition =
            self.with_options(caller, NewInstance::of_kind(Kind::Run), options, given_cbot).await?;
        let version = match (&definition.cbot, wanted.cbot_sha256) {
            (Some(cbot), Some(sha256)) => json!([folded(&cbot.name), sha256]),
            (cbot, _) => json!(cbot.as_ref().map(|cbot| cbot.id)),
        };
        Ok((definition, version))
    }

    /// Refuses steps that are sound, and cannot be taken now.
    pub(super) async fn check_run_steps(&self, caller: &Caller, steps: &RunSteps, pace: Pace) -> Result<()> {
        let new = steps.new.iter().map(|run| &run.definition);
        let mut cbots = new
            .clone()
            .chain(steps.changes.iter().map(|change| &change.step.target))
            .flat_map(|run| &run.cbot);
        if let Some(cbot) = cbots.find(|cbot| cbot.id.0.is_nil()) {
            return Err(Error::Invalid(format!("cbotSha256: upload this version of {} first", cbot.name)));
        }
        self.check_rollout(caller, &steps.changes, pace).await?;
        match new.map(|definition| definition.spec.file_bytes()).sum() {
            0 => Ok(()),
            bytes => self.check_quota(caller, bytes).await,
        }
    }

    /// Stops the runs, and fails unless they are all known to be dead in time. It then archives them, so that no
    /// selection starts one beside the run that replaces it.
    pub(super) async fn stop_pruned_runs(
        &self,
        caller: &Caller,
        RunSteps { pruned, .. }: &RunSteps,
    ) -> Result<()> {
        for id in pruned {
            self.audited_apart(caller, self.stop(caller, *id)).await?;
        }
        let query = WaitQuery { wait: Some(STOP_WAIT), while_state: None };
        try_join_all(pruned.iter().map(|id| self.instance_after(caller, *id, query.clone()))).await?;
        let current = self.store.current_runs(caller.id()).await?;
        if let Some(name) =
            current.into_iter().find(|run| run.may_trade && pruned.contains(&run.id)).and_then(|run| run.name)
        {
            return Err(Error::Conflict(format!(
                "The run {name} is not known to be dead, so nothing new was started; \
                 wait for its node, or apply without --prune"
            )));
        }
        for id in pruned {
            self.audited_apart(caller, self.set_archived(caller, *id, true)).await?;
        }
        Ok(())
    }

    pub(super) async fn create_runs(
        &self,
        caller: &Caller,
        file: &Text,
        runs: Vec<NewRun>,
    ) -> Result<Vec<Instance>> {
        let mut created = Vec::new();
        for NewRun { name, definition, planned } in runs {
            let id = InstanceId::random();
            let create = async {
                self.permit_start(caller, id, &definition).await?;
                let submission = Submission::new(caller.id(), definition);
                self.queue(
                    caller,
                    id,
                    Submission { name: Some(name), warnings: planned.warnings, ..submission },
                )
                .await
            };
            created.push(self.audited_apart(caller, create).await?);
            self.store.manage(caller.id(), file, &[id.0]).await?;
        }
        Ok(created)
    }
}
