//! How two revisions of a run differ, what going from one to the other does, and which one a rollback returns to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use cfleet_api_types::{Difference, Effect, MASK, OnNodeLoss, RevisionNumber};
use cfleet_types::{Fingerprint, Schedule, one_line};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::definition::Definition;
use super::spec::Work;

/// These options do not reach the container, so changing them restarts nothing.
const WITHOUT_RESTART: [&str; 8] = [
    "group",
    "priority",
    "restart",
    "restart_delay",
    "restart_unhealthy",
    "schedule",
    "time_zone",
    "trade_label",
];

/// A run's options as a flat list, by the names that a desk file has for them. An option at its default is left out.
///
/// Two definitions are the same exactly if their lists are. It is stored as encrypted JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct OptionList(BTreeMap<String, OptionValue>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct OptionValue {
    /// What is compared.
    digest: Fingerprint,
    /// What is shown. It is absent for a secret.
    shown: Option<String>,
}

impl OptionList {
    pub fn of(definition: &Definition) -> Self {
        let Definition { requirements, priority, policy, cbot, spec, schedule, group } = definition;
        let mut list = Self::default();
        if let Some(cbot) = cbot {
            // A plan can be made for a file that has yet to be uploaded, which has the nil id.
            let version = if cbot.id.0.is_nil() { "(new upload)".to_owned() } else { cbot.id.short() };
            list.add_as("cbot", cbot.id.0.as_bytes(), Some(format!("{}@{version}", cbot.name)));
            list.add_as("account", cbot.account_id.0.as_bytes(), Some(cbot.account.to_string()));
            list.add("trade_label", cbot.trade_label.as_ref());
        }
        match &spec.work {
            Work::Cbot(job) => {
                let image = &requirements.image;
                list.add_as("tag", image.as_str().as_bytes(), image.tag().map(str::to_owned));
                list.add("symbol", Some(&job.symbol));
                list.add("period", Some(&job.period));
                list.add("full_access", job.full_access.then_some(true));
                list.add("secret", joined(&spec.secret_parameters));
                for (name, value) in job.parameters.iter() {
                    let is_secret = spec
                        .secret_parameters
                        .iter()
                        .any(|secret| secret.as_str().eq_ignore_ascii_case(name.as_str()));
                    list.add_as(
                        &format!("parameters.{name}"),
                        value.as_bytes(),
                        (!is_secret).then(|| one_line(value)),
                    );
                }
            }
            Work::Plain { args, files } => {
                list.add("image", Some(&requirements.image));
                list.add("args", (!args.is_empty()).then(|| serde_json::json!(args)));
                for (name, content) in files {
                    list.add_as(&format!("files.{name}"), content, Some(format!("{} bytes", content.len())));
                }
            }
            Work::Inspection(_) => {}
        }
        // Nothing says which variables are secret, so all of them are.
        for (name, value) in &spec.env {
            list.add_as(&format!("env.{name}"), value.as_str().as_bytes(), None);
        }
        list.add("failover", (policy.on_node_loss == OnNodeLoss::Failover).then_some(true));
        list.add("restart", policy.restart.map(|restart| restart.limit));
        list.add("restart_delay", policy.restart.and_then(|restart| restart.delay));
        list.add(
            "restart_unhealthy",
            policy.restart.is_some_and(|restart| restart.when_unhealthy).then_some(true),
        );
        list.add("priority", (*priority != 0).then_some(priority));
        list.add("labels", joined(&requirements.labels));
        list.add("memory_mib", spec.memory_mib);
        list.add("pull", spec.pull.then_some(true));
        list.add("schedule", schedule.as_ref().map(|schedule| &schedule.times));
        list.add("time_zone", schedule.as_ref().map(|schedule| schedule.zone));
        list.add("group", group.as_ref());
        list
    }

    /// Adds an option that is no secret, unless it has no value.
    pub fn add(&mut self, option: &str, value: Option<impl Display>) {
        if let Some(value) = value.map(|value| value.to_string()) {
            self.add_as(option, value.as_bytes(), Some(one_line(&value)));
        }
    }

    fn add_as(&mut self, option: &str, compared: &[u8], shown: Option<String>) {
        self.0.insert(option.to_owned(), OptionValue { digest: Fingerprint::of(compared), shown });
    }

    /// Yields the options whose values are secret.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, value)| value.shown.is_none()).map(|(option, _)| option.as_str())
    }

    /// Lists what differs in `new`. An option that is secret on either side, or is among `hidden`, is masked on both.
    pub fn differences_to(&self, new: &Self, hidden: &[&str]) -> Vec<Difference> {
        let hidden = Vec::from_iter(self.secrets().chain(new.secrets()).chain(hidden.iter().copied()));
        let difference = |option: &String| {
            let is_hidden = hidden.iter().any(|secret| secret.eq_ignore_ascii_case(option));
            let show =
                |value: &OptionValue| value.shown.clone().filter(|_| !is_hidden).unwrap_or(MASK.into());
            Difference {
                option: option.clone(),
                from: self.0.get(option).map(show),
                to: new.0.get(option).map(show),
            }
        };
        self.changed_in(new).map(difference).collect()
    }

    /// Whether the container must be replaced in order to go from these options to `new`.
    pub fn needs_restart_for(&self, new: &Self) -> bool {
        self.changed_in(new).any(|option| !WITHOUT_RESTART.contains(&option.as_str()))
    }

    fn changed_in<'a>(&'a self, new: &'a Self) -> impl Iterator<Item = &'a String> {
        let options = BTreeSet::from_iter(self.0.keys().chain(new.0.keys()));
        let digest = |list: &Self, option: &String| list.0.get(option).map(|value| value.digest);
        options.into_iter().filter(move |option| digest(self, option) != digest(new, option))
    }
}

fn joined<'a, T: Display + 'a>(items: impl IntoIterator<Item = &'a T>) -> Option<String> {
    items.into_iter().map(T::to_string).reduce(|all, item| format!("{all}, {item}"))
}

/// Says what giving a run the definition `new` would do to it now. `is_stopped` is true for a run that has ended, or
/// that a person is stopping.
pub fn effect(old: &Definition, new: &Definition, is_stopped: bool, now: DateTime<Utc>) -> Effect {
    let is_open =
        |schedule: &Option<Schedule>| schedule.as_ref().is_none_or(|schedule| schedule.is_open_at(now));
    let old_options = OptionList::of(old);
    let new_options = OptionList::of(new);
    match (is_open(&old.schedule), is_open(&new.schedule)) {
        _ if old_options == new_options => Effect::None,
        _ if is_stopped => Effect::Store,
        (false, false) => Effect::Store,
        (false, true) => Effect::Start,
        (true, false) => Effect::Stop,
        (true, true) if old_options.needs_restart_for(&new_options) => Effect::Restart,
        (true, true) => Effect::InPlace,
    }
}

/// Returns the revision that was in effect before the present options first were. `restored` has, for each revision
/// that is a rollback, the one that it went back to.
///
/// So one rollback after another keeps going back, and never returns to a revision that has been rolled back.
pub fn rollback_target(
    current: RevisionNumber,
    restored: &BTreeMap<RevisionNumber, RevisionNumber>,
) -> Option<RevisionNumber> {
    let origin = |number| std::iter::successors(Some(number), |number| restored.get(number).copied()).last();
    let before = RevisionNumber(origin(current)?.0 - 1);
    origin(before).filter(|number| *number >= RevisionNumber::FIRST)
}

#[test]
fn a_rollback_never_returns_to_a_revision_that_was_rolled_back() {
    let target = |current, restored: &[(i32, i32)]| {
        let restored = restored.iter().map(|(number, to)| (RevisionNumber(*number), RevisionNumber(*to)));
        rollback_target(RevisionNumber(current), &restored.collect()).map(|number| number.0)
    };
    assert_eq!(target(1, &[]), None);
    assert_eq!(target(3, &[]), Some(2));
    assert_eq!(target(3, &[(3, 1)]), None);
    assert_eq!(target(4, &[(4, 2)]), Some(1));
    assert_eq!(target(4, &[(3, 1)]), Some(1));
}
