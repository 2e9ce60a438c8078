//! A desk as a file describes it: its runs, its copy profiles and its watched accounts.

use cfleet_types::{Fingerprint, Name, Text};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Instance, NewDestination, Plan, Rollout, RolloutOptions, RunOptions, WatchSettings};

/// The runs, copy profiles and watched accounts that a user wants to have.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Desk {
    /// Up to 1,000 runs, in the order in which they are to be changed.
    #[serde(default)]
    pub runs: Vec<DeskRun>,
    /// Up to 1,000 copy profiles.
    #[serde(default)]
    pub profiles: Vec<DeskProfile>,
    /// Up to 1,000 watched accounts.
    #[serde(default)]
    pub accounts: Vec<DeskAccount>,
}

/// One watched account of a [`Desk`].
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeskAccount {
    /// The number or id of the linked account.
    #[serde(deserialize_with = "crate::text_or_number")]
    pub account: Name,
    /// All its settings. One that is left out has its default.
    #[serde(default)]
    pub watch: WatchSettings,
}

/// One run of a [`Desk`].
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeskRun {
    /// The name by which it is matched with a run that exists.
    pub name: Name,
    /// All its options. One that is left out has its default.
    pub options: RunOptions,
    /// Names the version of `options.cbot` by its content. A plan can be made before that has been uploaded.
    pub cbot_sha256: Option<Fingerprint>,
    /// The values that stay as they are stored, such as `parameters.Key`, `env.TOKEN` or `files.data.csv`.
    #[serde(default)]
    pub keep: Vec<Text>,
    /// Whether the run is created if it does not exist. The default is true. A stopped run is never started.
    pub start: Option<bool>,
    /// Whether to leave out the check of the parameters against those that the cBot declares.
    #[serde(default)]
    pub unchecked: bool,
}

/// One copy profile of a [`Desk`].
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeskProfile {
    /// The name by which it is matched with a profile that exists.
    pub name: Name,
    /// The number or id of the linked account whose trades are copied. It cannot be changed.
    #[serde(deserialize_with = "crate::text_or_number")]
    pub source: Name,
    /// Its destinations, with all their rules.
    #[serde(default)]
    pub destinations: Vec<NewDestination>,
    /// Whether the profile is started, if it never has been. The default is true. Any other keeps its state.
    pub start: Option<bool>,
}

/// A request to make the cluster match a desk file.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Apply {
    /// What identifies the file, in up to 1,024 bytes. Whatever it names is managed by it from then on.
    pub file: Text,
    /// What the file describes.
    pub desk: Desk,
    /// Whether to stop what the file manages and no longer names.
    #[serde(default)]
    pub prune: bool,
    /// How fast the rollout goes, and how it judges each run.
    #[serde(default)]
    pub options: RolloutOptions,
    /// The `fingerprint` of the plan that was shown. If the plan is no longer the same, the answer is 409.
    pub based_on: Option<Fingerprint>,
}

/// What applying a desk file has done.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Applied {
    /// The plan that was carried out.
    pub plan: Plan,
    /// The runs that are new.
    pub created: Vec<Instance>,
    /// The rollout that changes the runs which existed. It is absent if none of them changes.
    pub rollout: Option<Rollout>,
}

/// The desk as it is now. It has no secret.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Export {
    /// What a desk file can describe. Applying it changes nothing.
    pub desk: Desk,
    /// A sentence for each thing that is left out, which says why.
    pub omissions: Vec<String>,
}
