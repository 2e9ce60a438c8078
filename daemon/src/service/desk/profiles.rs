//! The copy profiles of a desk file, and their destinations.

use cfleet_api_types::{
    BrokerAccount, BrokerAccountId, DeskProfile, Destination, Difference, Effect, NewDestination, NewProfile,
    PageQuery, PlannedChange, Profile, ProfileId,
};
use cfleet_copy_engine::{DestinationId, GuardState, Guards, Mode, Rules, paths};
use cfleet_types::{Fingerprint, Text};
use serde_json::json;

use super::{Findings, folded};
use crate::decide::desk::rule_differences;
use crate::service::copy::destinations::{MOST_DESTINATIONS, locked, path_refusal};
use crate::service::{Caller, Error, Result, Service};

/// One change to copy trading. Each goes through the use case that a single request for it would.
pub(super) enum CopyStep {
    AddProfile(DeskProfile),
    AddDestination(ProfileId, NewDestination),
    SetRules { profile: ProfileId, destination: DestinationId, rules: Rules, based_on: Fingerprint },
    PauseDestination(ProfileId, DestinationId),
    SetMode(ProfileId, Mode),
}

/// What is needed to plan one profile's destinations.
struct ProfilePlan<'a> {
    wanted: &'a DeskProfile,
    known: Option<&'a Profile>,
    source: BrokerAccount,
    /// Every pair of a source and a destination that the desk has, or is to get.
    paths: &'a mut Vec<(BrokerAccountId, BrokerAccountId)>,
    steps: &'a mut Vec<CopyStep>,
}

impl Service {
    pub(super) async fn plan_profiles(
        &self,
        caller: &Caller,
        findings: &mut Findings<'_>,
    ) -> Result<Vec<CopyStep>> {
        let profiles = self.profiles(caller, &PageQuery::LARGEST).await?.items;
        let mut paths = Vec::new();
        for profile in &profiles {
            paths.extend(profile.destinations.iter().map(|one| (profile.source.id, one.account.id)));
        }
        let mut steps = Vec::new();
        for wanted in &findings.request.desk.profiles {
            let entry = format!("profile.{}", wanted.name);
            let known = profiles.iter().find(|profile| folded(&profile.name) == folded(&wanted.name));
            let outcome = self.plan_profile(caller, wanted, known, findings).await;
            let Some((source, effect)) = findings.note(&entry, outcome)? else { continue };
            let mut plan = ProfilePlan { wanted, known, source, paths: &mut paths, steps: &mut steps };
            for destination in &wanted.destinations {
                let outcome = self.plan_destination(caller, &mut plan, destination, findings).await;
                findings.note(&format!("{entry}.destination.{}", destination.account), outcome)?;
            }
            match known {
                None => steps.push(CopyStep::AddProfile(wanted.clone())),
                Some(known) if effect == Effect::Start => {
                    steps.push(CopyStep::SetMode(known.id, Mode::Running))
                }
                Some(_) => {}
            }
        }
        // Stopping comes first, so that an account never gets new copies from the old settings and the new at once.
        let stops = Vec::from_iter(profiles.iter().flat_map(|profile| prune(profile, findings)));
        Ok(stops.into_iter().chain(steps).collect())
    }

    /// Plans the profile itself, and returns its source and what happens to it.
    async fn plan_profile(
        &self,
        caller: &Caller,
        wanted: &DeskProfile,
        known: Option<&Profile>,
        findings: &mut Findings<'_>,
    ) -> Result<(BrokerAccount, Effect)> {
        let source = self.broker_account(caller, "source", wanted.source.as_str()).await?;
        let starts = wanted.start != Some(false);
        let mut planned = unchanged(format!("profile {}", wanted.name));
        match known {
            _ if wanted.destinations.len() > MOST_DESTINATIONS => {
                return Err(Error::Invalid(format!(
                    "The limit is {MOST_DESTINATIONS} destinations for a profile"
                )));
            }
            Some(known) if known.source.id != source.id => {
                return Err(Error::Invalid(format!(
                    "source: is {} and cannot be changed; give the profile another name, or delete it first",
                    known.source
                )));
            }
            Some(known) => {
                planned.warnings.extend(findings.claim(known.id.0));
                // An apply that was cut short may have created the profile, and not have started it.
                if starts && known.state == Mode::Stopped && self.store.is_profile_untouched(known.id).await?
                {
                    planned.effect = Effect::Start;
                } else if starts && known.state != Mode::Running {
                    planned
                        .warnings
                        .push(format!("It is {}, and only `cfleet copy start` starts it", known.state));
                } else if !starts && known.state == Mode::Running {
                    planned.warnings.push("It is running, and `start = false` stops nothing".into());
                }
            }
            None => {
                planned.effect = Effect::Create;
                let added =
                    |option: &str, value| Difference { option: option.into(), from: None, to: Some(value) };
                planned.differences =
                    vec![added("source", source.to_string()), added("start", starts.to_string())];
            }
        }
        let effect = planned.effect;
        findings.basis.push(json!([
            known.map(|known| (known.id, known.state)),
            planned.differences,
            source.id,
            effect
        ]));
        findings.changes.push(planned);
        Ok((source, effect))
    }

    async fn plan_destination(
        &self,
        caller: &Caller,
        plan: &mut ProfilePlan<'_>,
        wanted: &NewDestination,
        findings: &mut Findings<'_>,
    ) -> Result<()> {
        let account = self.broker_account(caller, "account", wanted.account.as_str()).await?;
        let known = plan
            .known
            .and_then(|profile| profile.destinations.iter().find(|one| one.account.id == account.id));
        let mut planned = unchanged(format!("destination {account} of {}", plan.wanted.name));
        let mut rules = wanted.rules.clone().without_new_defaults();
        // Rules that are stored just as they are wanted need no word from a broker.
        if known.is_none_or(|known| known.rules != rules) {
            rules = self.checked_rules(caller, rules, &plan.source, &account).await?;
        }
        match plan.known.zip(known) {
            Some((_, known)) if findings.named.contains(&known.id.0) => {
                return Err(Error::Invalid(format!("{account} is named twice")));
            }
            Some((profile, known)) => {
                planned.warnings.extend(findings.claim(known.id.0));
                planned
                    .warnings
                    .extend(known.own_state().map(|state| format!("It is {state}, and stays that way")));
                if known.rules != rules {
                    self.check_new_rules(known, &rules).await?;
                    planned.effect = Effect::InPlace;
                    planned.differences = rule_differences(&known.rules, &rules);
                    let based_on = known.rules.fingerprint();
                    let rules = rules.clone();
                    plan.steps.push(CopyStep::SetRules {
                        profile: profile.id,
                        destination: known.id,
                        rules,
                        based_on,
                    });
                }
            }
            None => {
                self.check_new_destination(caller, plan, &account, &rules).await?;
                planned.effect = Effect::Create;
                planned.differences = rule_differences(&Rules::default(), &rules);
                plan.steps
                    .extend(plan.known.map(|profile| CopyStep::AddDestination(profile.id, wanted.clone())));
            }
        }
        if planned.differences.iter().any(|difference| difference.option.starts_with("guards.")) {
            planned.warnings.extend(rules.guards.in_words(&account.currency));
        }
        findings.basis.push(json!([
            account.id,
            known.map(|known| known.rules.fingerprint()),
            rules.fingerprint()
        ]));
        findings.changes.push(planned);
        Ok(())
    }

    async fn check_new_rules(&self, known: &Destination, rules: &Rules) -> Result<()> {
        if let Some(until) = known.settings_locked_until {
            return Err(locked(until));
        }
        self.check_guards_not_reached(&known.account, known.watch.clone(), &known.rules.guards, &rules.guards)
            .await
    }

    async fn check_new_destination(
        &self,
        caller: &Caller,
        plan: &mut ProfilePlan<'_>,
        account: &BrokerAccount,
        rules: &Rules,
    ) -> Result<()> {
        let source = &plan.source;
        paths::check(plan.paths, source.id, account.id)
            .map_err(|error| path_refusal(error, source, account))?;
        plan.paths.push((source.id, account.id));
        let watch = match plan.known {
            Some(profile) => self.store.inherited_guard_state(profile, account.id).await?,
            None => GuardState::default(),
        };
        self.check_guards_not_reached(account, watch, &Guards::default(), &rules.guards).await?;
        self.check_not_locked_elsewhere(caller, plan.known.map(|profile| profile.id), account).await
    }

    pub(super) async fn take_copy_step(&self, caller: &Caller, file: &Text, step: CopyStep) -> Result<()> {
        let add_destination = async |profile, request| {
            let added = self.add_destination(caller, profile, request, None).await?;
            Result::Ok(self.store.manage(caller.id(), file, &[added.id.0]).await?)
        };
        match step {
            CopyStep::AddProfile(DeskProfile { name, source, destinations, start }) => {
                let id = self.add_profile(caller, NewProfile { name, source }, None).await?.id;
                self.store.manage(caller.id(), file, &[id.0]).await?;
                for request in destinations {
                    add_destination(id, request).await?;
                }
                if start != Some(false) {
                    self.set_mode(caller, id, Mode::Running).await?;
                }
                Ok(())
            }
            CopyStep::AddDestination(profile, request) => add_destination(profile, request).await,
            CopyStep::SetRules { profile, destination, rules, based_on } => {
                self.set_rules(caller, profile, destination, rules, Some(based_on)).await.map(drop)
            }
            CopyStep::PauseDestination(profile, destination) => {
                self.set_destination_mode(caller, profile, destination, Mode::Paused).await.map(drop)
            }
            CopyStep::SetMode(profile, mode) => self.set_mode(caller, profile, mode).await.map(drop),
        }
    }
}

/// Returns the steps for a profile, or for those of its destinations, that the file manages and no longer names.
fn prune(profile: &Profile, findings: &mut Findings<'_>) -> Vec<CopyStep> {
    let is_dropped = |findings: &Findings<'_>, id| findings.manages(id) && !findings.named.contains(&id);
    let mut steps = Vec::new();
    let is_profile_dropped = is_dropped(findings, profile.id.0);
    if is_profile_dropped {
        // A profile that is being flattened opens nothing, and stopping it would leave copies open.
        let is_active = matches!(profile.state, Mode::Running | Mode::Paused);
        let consequence = "Its copies stay open, and no longer follow the source";
        if findings.prune(profile.id.0, format!("profile {}", profile.name), is_active, consequence) {
            steps.push(CopyStep::SetMode(profile.id, Mode::Stopped));
        }
    }
    for Destination { id, account, state, .. } in &profile.destinations {
        let subject = format!("destination {account} of {}", profile.name);
        let is_active = *state == Mode::Running && !is_profile_dropped;
        let consequence = "It is paused, so it opens nothing and its copies still follow the source";
        if is_dropped(findings, id.0) && findings.prune(id.0, subject, is_active, consequence) {
            steps.push(CopyStep::PauseDestination(profile.id, *id));
        }
    }
    steps
}

fn unchanged(subject: String) -> PlannedChange {
    PlannedChange {
        subject,
        instance_id: None,
        effect: Effect::None,
        differences: Vec::new(),
        warnings: Vec::new(),
    }
}
