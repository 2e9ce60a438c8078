//! Works out what new options would do to a run. Updates, rollbacks and desk files all plan through here.

use std::collections::BTreeMap;

use cfleet_api_types::{
    Cbot, CbotDetails, Effect, MASK, NewInstance, Page, PageQuery, PlannedChange, Revision, RevisionNumber,
    RunOptions, Scope,
};
use cfleet_ctrader_cli::Parameters;
use cfleet_types::{InstanceId, Kind};
use serde_json::{Value, json};

use super::{Caller, Error, Result, Service, page_cursor};
use crate::decide::definition::Definition;
use crate::decide::options;
use crate::decide::revisions::{OptionList, effect, rollback_target};
use crate::decide::spec::Work;
use crate::store::{NewStep, StoredRun};

/// What a run is asked to become.
pub(super) struct Wanted {
    pub definition: Definition,
    /// The parameters that were named one by one. `None` leaves out the check against the cBot's own.
    pub typed: Option<Parameters>,
}

/// The plan for one run that exists.
pub(super) struct RunChange {
    pub step: NewStep,
    pub planned: PlannedChange,
    /// What the plan rests on, which goes into its fingerprint. It has no secret.
    pub basis: Value,
}

impl Service {
    /// Lists a run's revisions, newest first, each with how it differs from the one before.
    pub async fn revisions(
        &self,
        caller: &Caller,
        id: InstanceId,
        page: &PageQuery,
    ) -> Result<Page<Revision>> {
        let cursor = page_cursor(page)?;
        let stored = self.store.revisions(&self.stored_run(caller, id).await?).await?;
        // A parameter that was ever secret is masked throughout, since its value may not have changed since.
        let mut hidden = Vec::from_iter(stored.iter().flat_map(|(_, options)| options.secrets()));
        // A plain container's arguments may contain secrets that nobody has marked.
        if !caller.may(Scope::Trade) {
            hidden.push("args");
        }
        hidden.sort_unstable();
        hidden.dedup();

        let none = OptionList::default();
        let earlier = std::iter::once(&none).chain(stored.iter().map(|(_, options)| options));
        let pairs = Vec::from_iter(stored.iter().zip(earlier));
        let wanted =
            pairs.into_iter().rev().filter(|((revision, _), _)| i64::from(revision.number.0) < cursor.before);
        let items = Vec::from_iter(wanted.take(cursor.limit).map(|((revision, options), earlier)| {
            Revision { differences: earlier.differences_to(options, &hidden), ..revision.clone() }
        }));
        let next = items.last().map(|last| last.number).filter(|number| *number > RevisionNumber::FIRST);
        Ok(Page { items, next: next.map(|number| number.to_string()) })
    }

    pub(super) async fn stored_run(&self, caller: &Caller, id: InstanceId) -> Result<StoredRun> {
        if let Some(run) = self.store.run(caller.id(), id).await? {
            return Ok(run);
        }
        Err(match self.kind_of(caller, id).await? {
            (Kind::Backtest, _) => Error::NotFound("Only a run has revisions".into()),
            (Kind::Run, _) => {
                Error::Conflict("Its files were deleted by `cfleet storage clear`; submit it anew".into())
            }
        })
    }

    /// Returns the definition that results from setting `options` in `request`. The values of a parameter file or a
    /// saved set replace those of the request, but its chart does not, since one set often serves many symbols.
    pub(super) async fn with_options(
        &self,
        caller: &Caller,
        mut request: NewInstance,
        mut options: RunOptions,
        given_cbot: Option<Cbot>,
    ) -> Result<Definition> {
        if let Some(cbot) = options.cbot.as_ref().or(request.cbot.as_ref()) {
            let mut files = NewInstance {
                parameters: options.parameters.take(),
                secret_parameters: options.secret_parameters.take(),
                cbotset: options.cbotset.take(),
                parameter_set: options.parameter_set.take(),
                ..NewInstance::of_kind(Kind::Run)
            };
            self.read_parameter_files(caller, cbot, &mut files).await?;
            options.parameters = files.parameters;
            options.secret_parameters = files.secret_parameters;
            request.symbol = request.symbol.or(files.symbol);
            request.period = request.period.or(files.period);
        }
        options::set(&mut request, options)?;
        self.prepare_with(caller, request, given_cbot).await
    }

    /// Returns the number and the definition of the revision that a rollback goes back to, if there is an earlier one.
    pub(super) async fn earlier_revision(
        &self,
        caller: &Caller,
        run: &StoredRun,
        asked: Option<RevisionNumber>,
    ) -> Result<Option<(RevisionNumber, Definition)>> {
        let revisions = self.store.revisions(run).await?;
        let restored =
            revisions.iter().filter_map(|(revision, _)| Some((revision.number, revision.restores?)));
        let Some(number) = asked.or(rollback_target(run.revision, &restored.collect())) else {
            return Ok(None);
        };
        let Some(mut definition) = self.store.definition_in(run, number).await? else {
            return Err(Error::Invalid(format!(
                "there is no revision {number}; the latest is {}",
                run.revision
            )));
        };
        if let Some(cbot) = &definition.cbot {
            self.check_not_deleted(caller, cbot, &format!("revision {number}")).await?;
        }
        definition.keep_secrets_of(&run.definition);
        Ok(Some((number, definition)))
    }

    /// Refuses a cBot or an account that has been deleted since `subject`, a run or a revision, came to use it.
    pub(super) async fn check_not_deleted(
        &self,
        caller: &Caller,
        cbot: &CbotDetails,
        subject: &str,
    ) -> Result<()> {
        let deleted = |what| {
            Error::Conflict(format!(
                "The {what} of {subject} has been deleted; `cfleet update` can name another"
            ))
        };
        self.store.find_cbot(caller.id(), &cbot.id.to_string()).await?.ok_or_else(|| deleted("cBot"))?;
        let accounts = self.store.find_accounts(caller.id(), &cbot.account_id.to_string()).await?;
        accounts.first().map(drop).ok_or_else(|| deleted("account"))
    }

    /// Plans the change of one run.
    pub(super) async fn plan_change(
        &self,
        caller: &Caller,
        run: StoredRun,
        wanted: Wanted,
    ) -> Result<RunChange> {
        let old = &run.definition;
        let Wanted { definition: mut target, typed } = wanted;
        if old.cbot.is_some() != target.cbot.is_some() {
            return Err(Error::Invalid(
                "a run cannot change between a cBot and a plain container; give it another name".into(),
            ));
        }
        // A change of the setting `console.image` alone moves no run to another image.
        if target.cbot.is_some() && target.requirements.image.tag() == old.requirements.image.tag() {
            target.requirements.image = old.requirements.image.clone();
        }
        target.keep_secrets_of(old);
        let old_options = OptionList::of(old);
        let mut asked = old_options.differences_to(&OptionList::of(&target), &[]);
        let needs_check =
            asked.iter().any(|one| one.option == "cbot" || one.option.starts_with("parameters."));
        // The id of a cBot is left out of the basis, since a file has none until it has been uploaded.
        asked.retain(|one| one.option != "cbot");

        let mut warnings = Vec::new();
        if needs_check && let Some(typed) = typed {
            warnings = self.check_wanted_parameters(caller, &mut target, &changed_among(typed, old)).await?;
            target.keep_secrets_of(old);
        }
        let effect = effect(old, &target, run.is_stopped, run.now);
        if matches!(effect, Effect::Start | Effect::Restart) {
            self.check_may_trade(caller, &target).await?;
        }
        if let Some((old, new)) = old.cbot.as_ref().zip(target.cbot.as_ref())
            && trading_key(old) != trading_key(new)
        {
            warnings.push(format!(
                "Positions that {} has opened in {} on account {} stay open",
                old.name, old.symbol, old.account
            ));
            warnings.extend(self.duplicate_run_warnings(caller, &[run.id], new).await?);
        }
        if let Some(rollout) = run.rollout_id
            && effect != Effect::None
        {
            warnings.push(format!("It is a part of the rollout {rollout}, which must end first"));
        }
        let planned = PlannedChange {
            subject: format!("run {}", run.label()),
            instance_id: Some(run.id),
            effect,
            differences: old_options.differences_to(&OptionList::of(&target), &[]),
            warnings,
        };
        let basis = json!([run.id, run.revision, effect, asked]);
        Ok(RunChange { step: NewStep { run, target, restores: None }, planned, basis })
    }

    /// Checks parameters strictly, whatever the caller's version: every request that comes here can ask not to.
    pub(super) async fn check_wanted_parameters(
        &self,
        caller: &Caller,
        target: &mut Definition,
        typed: &Parameters,
    ) -> Result<Vec<String>> {
        if target.cbot.as_ref().is_some_and(|cbot| cbot.id.0.is_nil()) {
            return Ok(Vec::new());
        }
        if let Work::Cbot(job) = &target.spec.work
            && let Some((name, _)) = job.parameters.iter().find(|(_, value)| *value == MASK)
        {
            return Err(Error::Invalid(format!(
                "{name}: `{MASK}` only stands for a secret value; give the value, or leave it out"
            )));
        }
        self.check_parameters(&caller.with_latest_version(), target, typed).await
    }
}

/// Returns the typed parameters that the run does not have already. A new version may have dropped one of the others,
/// and that is only a warning.
fn changed_among(typed: Parameters, old: &Definition) -> Parameters {
    let Work::Cbot(job) = &old.spec.work else { return typed };
    let mut changed = Parameters::default();
    changed.extend(
        typed
            .into_iter()
            .filter(|(name, value)| job.parameters.find(name).is_none_or(|(_, old)| old != value)),
    );
    changed
}

/// Two runs with the same key may place the same trades.
fn trading_key(cbot: &CbotDetails) -> String {
    format!("{} {} {} {}", cbot.name, cbot.account_id, cbot.symbol, cbot.period).to_lowercase()
}

/// Warns of each run that a plan would make place the same trades as another run of that plan.
pub(super) fn warn_of_duplicates<'a>(
    runs: impl IntoIterator<Item = (&'a Definition, &'a mut PlannedChange)>,
) {
    let mut seen: BTreeMap<String, (String, Effect)> = BTreeMap::new();
    for (definition, planned) in runs {
        let Some(cbot) = &definition.cbot else { continue };
        let (first, first_effect) =
            seen.entry(trading_key(cbot)).or_insert((planned.subject.clone(), planned.effect));
        let is_changing = (*first_effect, planned.effect) != (Effect::None, Effect::None);
        let warning = format!(
            "The {first} has the same cBot, account, symbol and period, so both may place the same trades"
        );
        if *first != planned.subject && is_changing && !planned.warnings.contains(&warning) {
            planned.warnings.push(warning);
        }
    }
}
