//! What a coordinator asks of an agent, and the answers.

use std::collections::BTreeMap;

use cfleet_types::{
    AgentId, AttemptId, Blob, EnvName, FileName, Fingerprint, HumanDuration, Image, Kind, Secret, Text,
    UserId, keyword,
};
use serde::{Deserialize, Serialize, Serializer};

use crate::{Exit, Pulse};

/// The body of `POST /api/containers`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    #[serde(rename = "instanceId")]
    pub attempt: AttemptId,
    pub user_id: UserId,
    #[serde(serialize_with = "capitalised")]
    pub kind: Kind,
    pub image: Image,
    #[serde(default, deserialize_with = "crate::null_as_default")]
    pub args: Vec<Text>,
    #[serde(default, deserialize_with = "crate::null_as_default")]
    pub files: BTreeMap<FileName, Blob>,
    /// Which of the user's caches to mount at `/mnt/data`.
    pub data_scope: Option<Text>,
    /// Present when the coordinator is cfleetd and the agent announced `attempts`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cfleet: Option<StartExtras>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StartExtras {
    /// The agent that the attempt was placed on. Any other refuses it.
    pub agent_id: AgentId,
    /// Further container labels, for people who look at Docker directly.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub env: BTreeMap<EnvName, Text>,
    pub memory_mib: Option<u32>,
    #[serde(default)]
    pub pull: bool,
    /// Run only while heartbeat replies keep granting this attempt a lease.
    #[serde(default)]
    pub fenced: bool,
    /// Further files for the work folder, which `PUT /api/files/{digest}` has brought.
    #[serde(default)]
    pub kept_files: BTreeMap<FileName, Fingerprint>,
    /// Present when the container is cTrader's console with a cBot.
    pub console: Option<ConsoleOptions>,
    /// Present when the container is to have a home folder that the coordinator keeps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<Home>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Home {
    /// What the folder starts with, as a gzipped tar archive.
    pub archive: Option<Blob>,
}

/// The query of `GET /api/containers/{id}/home`. The reply is a gzipped tar archive, or empty if the folder is.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HomeQuery {
    /// The largest files are left out until the rest fit in this many bytes.
    pub limit: usize,
    /// If the folder still has this digest, the reply is 204.
    pub known_digest: Option<Fingerprint>,
}

/// The body of `POST /api/images`, which has the agent pull an image that it lacks.
#[derive(Debug, Serialize, Deserialize)]
pub struct Prefetch {
    pub image: Image,
}

/// The reply to a [`Prefetch`]. A failure is told once, and the next request pulls anew.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum Prefetched {
    Pulling,
    Present,
    Failed(Refusal),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ConsoleOptions {
    /// Masked wherever they appear in the log.
    pub secrets: Vec<Secret>,
}

fn capitalised<S: Serializer>(kind: &Kind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(match kind {
        Kind::Run => "Run",
        Kind::Backtest => "Backtest",
    })
}

/// The container's name, by which a start that got no answer can be looked up.
pub fn container_name(kind: Kind, attempt: AttemptId) -> String {
    format!("app-{kind}-{}", attempt.0.simple())
}

/// The reverse of [`container_name`].
pub fn attempt_named(name: &str) -> Option<AttemptId> {
    Kind::ALL.iter().find_map(|kind| name.strip_prefix(&format!("app-{kind}-")))?.parse().ok()
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    pub container_id: String,
    #[serde(default)]
    pub work_dir: String,
}

/// The reply of `GET /api/containers/{id}/status`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub exists: bool,
    pub running: bool,
    pub exit_code: Option<i32>,
    /// Present when the agent has the `attempts` capability.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cfleet: Option<StatusExtras>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusExtras {
    /// Who is answering: only the agent that was given an attempt can vouch for its absence.
    pub agent_id: AgentId,
    #[serde(flatten)]
    pub progress: Progress,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pulse: Option<Pulse>,
    /// Why the agent cannot confirm that the container is as `progress` has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconfirmed: Option<String>,
    /// The length of its log so far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_end: Option<u64>,
}

/// How far an attempt has come on its node. It only moves forward.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all = "camelCase")]
pub enum Progress {
    /// Never heard of. A delayed start could still arrive.
    Unknown,
    Preparing {
        note: String,
    },
    Running,
    /// The container is dead, and its log and reports are ready to be read.
    Exited(Exit),
    /// The container never ran and never will.
    Refused(Refusal),
    /// The container ran, is dead, and has been cleaned up.
    Removed,
}

keyword! {
    /// [`Progress`] without its details.
    Phase {
        Unknown = "unknown",
        Preparing = "preparing",
        Running = "running",
        Exited = "exited",
        Refused = "refused",
        Removed = "removed",
    }
}

impl Progress {
    pub fn phase(&self) -> Phase {
        match self {
            Self::Unknown => Phase::Unknown,
            Self::Preparing { .. } => Phase::Preparing,
            Self::Running => Phase::Running,
            Self::Exited(_) => Phase::Exited,
            Self::Refused(_) => Phase::Refused,
            Self::Removed => Phase::Removed,
        }
    }

    /// Whether the container is certain not to run from now on.
    pub fn is_over(&self) -> bool {
        matches!(self, Self::Exited(_) | Self::Refused(_) | Self::Removed)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    pub blame: Blame,
    pub reason: String,
    /// Whether the node could not start any other work either.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub affects_all_work: bool,
}

keyword! {
    /// Whose fault a refusal is, which decides whether the work is tried elsewhere.
    Blame {
        /// Docker or the registry found fault with the request. Another node may not.
        Instance = "instance",
        /// The fault is this node's, or that of its way to the registry.
        Node = "node",
        /// The start was called off or interrupted.
        Nobody = "nobody",
    }
}

impl Refusal {
    pub fn new(blame: Blame, reason: impl Into<String>) -> Self {
        Self { blame, reason: reason.into(), affects_all_work: false }
    }

    pub fn of_all_work(reason: impl Into<String>) -> Self {
        Self { affects_all_work: true, ..Self::new(Blame::Node, reason) }
    }
}

/// The query of a status request: wait up to `wait` while the phase is `while_phase`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusQuery {
    pub wait: Option<HumanDuration>,
    pub while_phase: Option<Phase>,
}

/// The query of a halt.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HaltQuery {
    /// Only refuse a start that has yet to arrive; leave one that has.
    pub if_unknown: bool,
}

/// The query of a log request. Without it, the log is followed from its start.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LogQuery {
    pub offset: Option<u64>,
    pub follow: Option<bool>,
}

keyword! {
    /// A report that a container may leave in its work folder.
    ReportFormat { Json = "report.json", Html = "report.html" }
}

impl ReportFormat {
    /// A month of one-minute data makes about 6 MB of report.
    pub const MAX_LEN: u64 = 512 * cfleet_types::MIB as u64;

    pub fn route(self) -> &'static str {
        match self {
            Self::Json => "report",
            Self::Html => "report-html",
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Html => "text/html; charset=utf-8",
        }
    }
}

/// The reply of `GET /api/node/stats`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HostStats {
    pub cpu_percent: f64,
    pub mem_used_bytes: u64,
    pub mem_total_bytes: u64,
    pub disk_used_bytes: u64,
    pub disk_total_bytes: u64,
    pub backtest_data_used_bytes: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_name_leads_back_to_its_attempt() {
        let attempt: AttemptId = "0a1b2c3d-0000-4000-8000-00000000000f".parse().unwrap();
        let name = container_name(Kind::Backtest, attempt);
        assert_eq!(name, "app-backtest-0a1b2c3d00004000800000000000000f");
        assert_eq!(attempt_named(&name), Some(attempt));
        assert_eq!(attempt_named("postgres"), None);
    }
}
