//! Planning and applying a desk file.
//!
//! Applying makes the whole plan first, and changes nothing unless all of it is sound. Each of its steps is atomic, and
//! the next plan has only those that are left, so an apply that is cut short is finished by applying again.

mod accounts;
mod export;
mod profiles;
mod runs;

use std::collections::{HashMap, HashSet};

use cfleet_api_types::{Applied, Apply, Batch, Effect, Plan, PlannedChange, RevisionCause, RolloutId, Scope};
use cfleet_types::{Fingerprint, Name, Text};
use serde_json::{Value, json};
use uuid::Uuid;

use self::accounts::WatchStep;
use self::profiles::CopyStep;
use self::runs::RunSteps;
use super::rollouts::check_plan_is_current;
use super::{Caller, Error, Result, Service};

const LONGEST_FILE_NAME: usize = 1024;
/// A file with more mistakes than this is refused with only the first ones.
const MOST_MISTAKES: usize = 20;

/// What planning has found out so far, apart from the steps themselves.
struct Findings<'a> {
    request: &'a Apply,
    /// The file that manages each of the desk's managed items.
    managers: HashMap<Uuid, Text>,
    /// The items that exist, and that the file names.
    named: Vec<Uuid>,
    /// The items that the file is to manage no longer, once they have been stopped.
    released: Vec<Uuid>,
    changes: Vec<PlannedChange>,
    /// What the plan rests on, which goes into its fingerprint. It has no secret.
    basis: Vec<Value>,
    mistakes: Vec<String>,
}

impl Findings<'_> {
    fn manages(&self, item: Uuid) -> bool {
        self.managers.get(&item) == Some(&self.request.file)
    }

    /// Records that the file names an item, and returns a warning if it takes that over from another file.
    fn claim(&mut self, item: Uuid) -> Option<String> {
        self.named.push(item);
        let other = self.managers.get(&item).filter(|_| !self.manages(item))?;
        Some(format!("It is managed by the desk file {other}, and this file takes it over"))
    }

    /// Plans for an item that the file manages and no longer names, and returns whether it is to be stopped.
    fn prune(&mut self, item: Uuid, subject: String, is_active: bool, consequence: &str) -> bool {
        let stops = self.request.prune && is_active;
        if self.request.prune {
            self.released.push(item);
        }
        if is_active {
            let warning =
                if stops { consequence } else { "It goes on, unless the file is applied with --prune" };
            let warnings = vec![format!("The file no longer names it. {warning}")];
            let effect = if stops { Effect::Stop } else { Effect::None };
            self.changes.push(PlannedChange {
                subject,
                instance_id: None,
                effect,
                differences: Vec::new(),
                warnings,
            });
            self.basis.push(json!([item, effect]));
        }
        stops
    }

    /// Records an error that is the file's fault under its entry, so that all of them are reported at once.
    fn note<T>(&mut self, entry: &str, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(Error::Invalid(problem) | Error::NotFound(problem) | Error::Conflict(problem)) => {
                self.mistakes.push(format!("{entry}: {problem}"));
            }
            Err(other) => return Err(other),
        }
        if self.mistakes.len() == MOST_MISTAKES { Err(self.refusal()) } else { Ok(None) }
    }

    fn refusal(&self) -> Error {
        Error::Invalid(self.mistakes.join("\n"))
    }
}

/// All that applying a file would do.
struct DeskPlan<'a> {
    plan: Plan,
    runs: RunSteps,
    copying: Vec<CopyStep>,
    watching: Vec<WatchStep>,
    findings: Findings<'a>,
}

impl Service {
    /// Says what applying would do. That shows whether a guess is a secret's value, so it needs the right to trade.
    pub async fn plan_desk(&self, caller: &Caller, request: &Apply) -> Result<Plan> {
        caller.require(Scope::Trade)?;
        Ok(self.desk_plan(&caller.with_latest_version(), request).await?.plan)
    }

    /// Makes the cluster match the file. The runs that exist are changed by a rollout, which goes on by itself.
    pub async fn apply_desk(&self, caller: &Caller, request: &Apply) -> Result<Applied> {
        let caller = &caller.with_latest_version();
        let file = &request.file;
        let action = format!("Apply the desk file {}", cfleet_types::one_line(file.as_str()));
        self.permit(caller, Scope::Trade, action).await?;
        self.check_upgraded("A desk file").await?;
        let pace = self.pace(request.options)?;
        let DeskPlan { plan, runs, copying, watching, findings } = self.desk_plan(caller, request).await?;
        check_plan_is_current(request.based_on, &plan)?;
        self.check_run_steps(caller, &runs, pace).await?;

        self.store.manage(caller.id(), file, &findings.named).await?;
        let steps = async {
            // Guards are in place before anything new trades.
            for step in watching {
                self.audited_apart(caller, self.take_watch_step(caller, file, step)).await?;
            }
            // What a new run replaces must be dead before it starts.
            self.stop_pruned_runs(caller, &runs).await?;
            for step in copying {
                self.audited_apart(caller, self.take_copy_step(caller, file, step)).await?;
            }
            self.store.release(file, &findings.released).await?;
            let created = self.create_runs(caller, file, runs.new).await?;
            if runs.changes.iter().all(|change| change.planned.effect == Effect::None) {
                return Ok((created, None));
            }
            let rollout =
                self.begin_rollout(caller, RolloutId::random(), RevisionCause::Apply, pace, runs.changes);
            Ok((created, Some(rollout.await?)))
        };
        let (created, rollout) = steps.await.map_err(|error: Error| match error {
            Error::Invalid(_) | Error::NotFound(_) => partly_applied(&error),
            _ if error.is_conflict() => partly_applied(&error),
            other => other,
        })?;
        Ok(Applied { plan, created, rollout })
    }

    async fn desk_plan<'a>(&self, caller: &Caller, request: &'a Apply) -> Result<DeskPlan<'a>> {
        check_shape(request)?;
        let mut findings = Findings {
            request,
            managers: self.store.managed_items(caller.id()).await?,
            named: Vec::new(),
            released: Vec::new(),
            changes: Vec::new(),
            basis: Vec::new(),
            mistakes: Vec::new(),
        };
        let watching = self.plan_accounts(caller, &mut findings).await?;
        let runs = self.plan_runs(caller, &mut findings).await?;
        let copying = self.plan_profiles(caller, &mut findings).await?;
        if !findings.mistakes.is_empty() {
            return Err(findings.refusal());
        }
        let fingerprint = Fingerprint::of(json!(findings.basis).to_string().as_bytes());
        Ok(DeskPlan {
            plan: Plan::new(std::mem::take(&mut findings.changes), fingerprint),
            runs,
            copying,
            watching,
            findings,
        })
    }
}

fn partly_applied(cause: &Error) -> Error {
    Error::Conflict(format!(
        "The file may have been applied in part; `cfleet diff` shows what is left. {cause}"
    ))
}

fn check_shape(Apply { file, desk, .. }: &Apply) -> Result<()> {
    if !(1..=LONGEST_FILE_NAME).contains(&file.as_str().len()) {
        return Err(Error::Invalid(format!("file: must have from 1 to {LONGEST_FILE_NAME} bytes")));
    }
    check_names("run", desk.runs.iter().map(|run| &run.name))?;
    check_names("account", desk.accounts.iter().map(|account| &account.account))?;
    check_names("profile", desk.profiles.iter().map(|profile| &profile.name))
}

fn check_names<'a>(kind: &str, names: impl ExactSizeIterator<Item = &'a Name>) -> Result<()> {
    if names.len() > Batch::MAX_LEN {
        return Err(Error::Invalid(format!("The limit is {} {kind}s in one file", Batch::MAX_LEN)));
    }
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(folded(name))) {
        Some(name) => {
            Err(Error::Invalid(format!("{kind}.{name}: is named twice, since letter case does not count")))
        }
        None => Ok(()),
    }
}

/// Returns the form in which names are compared.
fn folded(name: &Name) -> String {
    name.as_str().to_lowercase()
}
