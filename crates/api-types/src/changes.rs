//! Changes to runs: the options that can be changed, the plan that shows a change, and the revisions that record it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use cfleet_ctrader_cli::{ParameterName, Parameters, Period, Symbol};
use cfleet_types::{
    Blob, EnvName, FileName, Fingerprint, HumanDuration, Image, InstanceId, Label, Name, Text, WeeklyTimes,
    Zone, keyword, sql_as,
};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::OnNodeLoss;

/// What stands in the place of a secret value.
pub const MASK: &str = "***";

/// The options of a run, of which any may be left out. They mean what they do in a request to start one.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunOptions {
    /// An uploaded cBot: the id of a version, `name@version`, or the name alone for the pinned or latest version.
    pub cbot: Option<Name>,
    /// The number, name or id of the account that the cBot logs in to.
    #[serde(default, deserialize_with = "crate::optional_text_or_number")]
    pub account: Option<Name>,
    /// The tag of the cTrader CLI's image.
    pub tag: Option<Name>,
    /// The symbol of the cBot's chart.
    pub symbol: Option<Symbol>,
    /// The period of the cBot's chart.
    pub period: Option<Period>,
    /// Values of the cBot's parameters. A parameter that is not named keeps the value that it has.
    pub parameters: Option<Parameters>,
    /// A `.cbotset` file, which `parameters` override. Its symbol and period count only where the run has none.
    pub cbotset: Option<Blob>,
    /// The name of a saved parameter set, which is used as `cbotset` is, and which that overrides.
    pub parameter_set: Option<Name>,
    /// Parameters whose values are to be secret. One that is secret already stays so.
    pub secret_parameters: Option<BTreeSet<ParameterName>>,
    /// Whether cTrader is started with `--full-access`.
    pub full_access: Option<bool>,
    /// The image of a plain container.
    pub image: Option<Image>,
    /// The command and arguments of a plain container.
    pub args: Option<Vec<Text>>,
    /// Files for a plain container. One that is not named stays as it is.
    pub files: Option<BTreeMap<FileName, Blob>>,
    /// Environment variables. One that is not named stays as it is.
    pub env: Option<BTreeMap<EnvName, Text>>,
    /// Whether the run fails (`fail`) or moves (`failover`) if its node is lost.
    pub on_node_loss: Option<OnNodeLoss>,
    /// How the run is started again after a crash. A part that is not named stays as it is.
    pub restart: Option<RestartOptions>,
    /// The run's priority in the queue, from -100 to 100.
    pub priority: Option<i32>,
    /// All the labels that its node must have.
    pub labels: Option<Vec<Label>>,
    /// The container's memory limit in MiB.
    pub memory_mib: Option<u32>,
    /// Whether the node pulls the image even if it has it already.
    pub pull: Option<bool>,
    /// The times of the week at which the run is to be running.
    pub schedule: Option<WeeklyTimes>,
    /// The time zone of the schedule.
    pub time_zone: Option<Zone>,
    /// The group that the run is in.
    pub group: Option<Name>,
    /// The label that the cBot gives its orders.
    pub trade_label: Option<Name>,
}

/// The parts of a run's restart policy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RestartOptions {
    /// How many crashes in a row are followed by a restart. With only `whenUnhealthy`, it is 3.
    pub limit: Option<u16>,
    /// The pause before the first restart.
    pub delay: Option<HumanDuration>,
    /// Whether a cBot that stays unhealthy is stopped, which counts as a crash.
    pub when_unhealthy: Option<bool>,
}

impl RestartOptions {
    /// The limit that restarting an unhealthy cBot implies, if none is named.
    pub const LIMIT_WHEN_UNHEALTHY: u16 = 3;
}

/// The place of a revision among those of its run, counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct RevisionNumber(pub i32);

impl RevisionNumber {
    /// The revision that a run is submitted with.
    pub const FIRST: Self = Self(1);

    /// Returns the number of the revision after this one.
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for RevisionNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

sql_as!(RevisionNumber, i32, |number| number.0, |number| Ok(RevisionNumber(number)));

keyword! {
    /// What made a revision.
    RevisionCause {
        /// The run was submitted.
        Submit = "submit",
        /// A person changed some options.
        Update = "update",
        /// A person applied a desk file.
        Apply = "apply",
        /// A person went back to an earlier revision.
        Rollback = "rollback",
        /// A rollout failed, and undid its change.
        AutomaticRollback = "automaticRollback",
    }
}

/// One state of a run's options, in the run's history.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    /// Its number, which a rollback takes.
    pub number: RevisionNumber,
    /// When it was made.
    pub at: DateTime<Utc>,
    /// The e-mail address of the user who made it, or whose rollout did.
    pub author: Name,
    /// What made it: `submit`, `update`, `apply`, `rollback`, or the `automaticRollback` of a rollout that failed.
    pub cause: RevisionCause,
    /// The revision that a rollback went back to.
    pub restores: Option<RevisionNumber>,
    /// How it differs from the revision before. The first revision lists all its options.
    pub differences: Vec<Difference>,
}

impl RevisionCause {
    /// Describes the cause, as in "rollback to revision 2".
    pub fn in_words(self, restores: Option<RevisionNumber>) -> String {
        let cause = if self == Self::AutomaticRollback { "automatic rollback" } else { self.as_str() };
        restores.map_or(cause.to_owned(), |number| format!("{cause} to revision {number}"))
    }
}

/// One option whose value changes. A secret value is shown as `***`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    /// The option, as a desk file spells it, such as `failover` or `parameters.Fast`.
    pub option: String,
    /// Its value before. This is absent if the option was not set.
    pub from: Option<String>,
    /// Its value afterwards. This is absent if the option is no longer set.
    pub to: Option<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let option = &self.option;
        match (&self.from, &self.to) {
            (Some(from), Some(to)) => write!(f, "~ {option}: {from} -> {to}"),
            (None, Some(to)) => write!(f, "+ {option}: {to}"),
            (from, None) => write!(f, "- {option}: {}", from.as_deref().unwrap_or_default()),
        }
    }
}

keyword! {
    /// What a change does to the thing that it changes.
    Effect {
        /// It is as wanted already.
        None = "none",
        /// It is new, and is started.
        Create = "create",
        /// Its container is stopped, and a new one is started.
        Restart = "restart",
        /// It takes the change as it goes on.
        InPlace = "inPlace",
        /// It is not running, and stays that way. The change is stored for its next start.
        Store = "store",
        /// It starts, because its new schedule is open, or because it is a profile that has never been started.
        Start = "start",
        /// It stops, because its new schedule is closed or its desk file no longer names it.
        Stop = "stop",
    }
}

impl Effect {
    fn in_words(self) -> &'static str {
        match self {
            Self::None => "is unchanged",
            Self::Create => "is new",
            Self::Restart => "restarts",
            Self::InPlace => "changes without a restart",
            Self::Store => "is not running, so the change is only stored",
            Self::Start => "starts",
            Self::Stop => "stops",
        }
    }
}

/// What would happen to one run, copy profile or destination.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlannedChange {
    /// What it is, in words, such as `run trend-eu`.
    pub subject: String,
    /// The id of the run, if it is one that exists.
    pub instance_id: Option<InstanceId>,
    /// Whether it is new (`create`), would `restart`, `start` or `stop`, changes `inPlace`, or only has the change
    /// stored (`store`). It is `none` if nothing changes.
    pub effect: Effect,
    /// The options that change.
    pub differences: Vec<Difference>,
    /// What else its user should know.
    pub warnings: Vec<String>,
}

/// What a change would do. Making a plan changes nothing.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    /// An item for everything that was named, whether it changes or not.
    pub changes: Vec<PlannedChange>,
    /// The plan in words, for a person to confirm.
    pub summary: String,
    /// A digest of all that the plan rests on. Send it as `basedOn`, so that exactly this plan is carried out.
    pub fingerprint: Fingerprint,
}

impl Plan {
    /// Makes a plan, and words its summary.
    pub fn new(changes: Vec<PlannedChange>, fingerprint: Fingerprint) -> Self {
        let mut lines = Vec::new();
        for change in &changes {
            if change.effect != Effect::None || !change.warnings.is_empty() {
                lines.push(format!("The {} {}", change.subject, change.effect.in_words()));
                lines.extend(change.differences.iter().map(|difference| format!("  {difference}")));
                lines.extend(change.warnings.iter().map(|warning| format!("  ! {warning}")));
            }
        }
        let count = |effect| changes.iter().filter(|change| change.effect == effect).count();
        let unchanged = count(Effect::None);
        lines.push(match changes.len() - unchanged {
            0 => "No changes.".to_owned(),
            changed => {
                format!(
                    "{changed} to change, of which {} to restart; {unchanged} unchanged.",
                    count(Effect::Restart)
                )
            }
        });
        Self { changes, summary: lines.join("\n"), fingerprint }
    }

    /// Whether carrying the plan out would change anything.
    pub fn has_changes(&self) -> bool {
        self.changes.iter().any(|change| change.effect != Effect::None)
    }
}
