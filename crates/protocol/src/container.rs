//! What a coordinator asks of an agent, and the answers.

use std::collections::BTreeMap;

use cfleet_types::{
    AgentId, AttemptId, Blob, EnvName, FileName, Fingerprint, HumanDuration, Image, Kind, Secret, Text,
    UserId, keyword,
};
use serde::{Deserialize, Serialize, Serializer};

use crate::{ActivityReport, Exit};

/// A request to start an attempt's container. It is the body of `POST /api/containers`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    /// The attempt to start. The base protocol calls this an instance.
    #[serde(rename = "instanceId")]
    pub attempt: AttemptId,
    /// The user who owns the instance. Each user has separate caches of market data.
    pub user_id: UserId,
    /// Whether the container is a run or a backtest.
    #[serde(serialize_with = "capitalised")]
    pub kind: Kind,
    /// The image to run, which must start with one of the node's allowed prefixes.
    pub image: Image,
    /// The arguments for the image's entrypoint. If there are none, the image's default command applies.
    #[serde(default, deserialize_with = "crate::null_as_default")]
    pub args: Vec<Text>,
    /// The files to write into the work folder, which is mounted at `/mnt/work`.
    #[serde(default, deserialize_with = "crate::null_as_default")]
    pub files: BTreeMap<FileName, Blob>,
    /// Which of the user's caches to mount at `/mnt/data`.
    pub data_scope: Option<Text>,
    /// cfleet's additions, which are present when the coordinator is cfleetd and the agent announced `attempts`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cfleet: Option<StartExtras>,
}

/// What cfleetd adds to a start for a cfleet agent.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StartExtras {
    /// The agent that the attempt was placed on. Any other refuses it.
    pub agent_id: AgentId,
    /// Further container labels, for people who look at Docker directly.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// The environment variables to set in the container.
    #[serde(default)]
    pub env: BTreeMap<EnvName, Text>,
    /// The container's memory limit in MiB. If it is absent, the node's default applies.
    pub memory_mib: Option<u32>,
    /// Whether to pull the image even if the node has it already.
    #[serde(default)]
    pub pull: bool,
    /// Whether the container may run only while heartbeat replies keep granting this attempt a lease.
    #[serde(default)]
    pub fenced: bool,
    /// Further files for the work folder, by their digests. `PUT /api/files/{digest}` has uploaded them earlier.
    #[serde(default)]
    pub kept_files: BTreeMap<FileName, Fingerprint>,
    /// The options for the cTrader CLI. They are present when the container runs a cBot.
    pub console: Option<CtraderOptions>,
    /// The home folder, which is present if the coordinator keeps one for the instance between attempts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<Home>,
}

/// A folder that the container gets as `$HOME`, so that a bot's own files outlive an attempt.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Home {
    /// What the folder starts with, as a gzipped tar archive. If it is absent, the folder starts empty.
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
    /// The image to pull, which must start with one of the node's allowed prefixes.
    pub image: Image,
}

/// The reply to a [`Prefetch`]. A failure is reported once, and the next request pulls anew.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum Prefetched {
    /// The pull is under way, and the coordinator should ask again.
    Pulling,
    /// The node has the image.
    Present,
    /// The pull failed, or the node can take no work.
    Failed(Refusal),
}

/// How the agent treats the output of a container that runs the cTrader CLI.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CtraderOptions {
    /// The values that are masked wherever they appear in the log.
    pub secrets: Vec<Secret>,
}

/// Writes a kind as the base protocol spells it.
fn capitalised<S: Serializer>(kind: &Kind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(match kind {
        Kind::Run => "Run",
        Kind::Backtest => "Backtest",
    })
}

/// Returns the container's name, by which a start that got no answer can be looked up.
pub fn container_name(kind: Kind, attempt: AttemptId) -> String {
    format!("app-{kind}-{}", attempt.0.simple())
}

/// Returns the attempt that a [`container_name`] stands for, or `None` for any other name.
pub fn attempt_of_container(name: &str) -> Option<AttemptId> {
    Kind::ALL.iter().find_map(|kind| name.strip_prefix(&format!("app-{kind}-")))?.parse().ok()
}

/// The reply to a start that has no [`StartExtras`]. A start that has them is answered with a [`Status`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    /// Docker's id of the container.
    pub container_id: String,
    /// The path of the work folder on the node.
    #[serde(default)]
    pub work_dir: String,
}

/// The reply of `GET /api/containers/{id}/status`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Whether the container is running or has exited, and has not been removed.
    pub exists: bool,
    /// Whether the container is running.
    pub running: bool,
    /// The exit code, once the container has exited with a known one.
    pub exit_code: Option<i32>,
    /// cfleet's additions, which are present when the agent has the `attempts` capability.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cfleet: Option<StatusExtras>,
}

/// What a cfleet agent adds to a container's status.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusExtras {
    /// The agent that is answering. Only the agent that was given an attempt can vouch for its absence.
    pub agent_id: AgentId,
    /// How far the attempt has come.
    #[serde(flatten)]
    pub progress: Progress,
    /// The cBot's activity, which is present while a cBot is running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pulse: Option<ActivityReport>,
    /// Why the agent cannot confirm that the container is as `progress` has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconfirmed: Option<String>,
    /// The length of the container's log so far, in bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_end: Option<u64>,
}

/// How far an attempt has come on its node. It only moves forward.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all = "camelCase")]
pub enum Progress {
    /// The agent has never heard of the attempt. A delayed start could still arrive.
    Unknown,
    /// The agent has accepted the start, and the container is not running yet.
    Preparing {
        /// What the agent is doing, such as pulling the image, in words for a user.
        note: String,
    },
    /// The container has started, and the agent has not seen it end.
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
        /// The agent has never heard of the attempt.
        Unknown = "unknown",
        /// The agent has accepted the start, and the container is not running yet.
        Preparing = "preparing",
        /// The container has started, and the agent has not seen it end.
        Running = "running",
        /// The container is dead, and its outputs can be read.
        Exited = "exited",
        /// The container never ran and never will.
        Refused = "refused",
        /// The container ran, and has been cleaned up.
        Removed = "removed",
    }
}

impl Progress {
    /// Returns the variant without its details, as a heartbeat's inventory lists it.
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

/// Why a container was not started, or an image was not pulled.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    /// Whose fault it is.
    pub blame: Fault,
    /// What went wrong, in words for a user.
    pub reason: String,
    /// Whether the node could not start any other work either.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub affects_all_work: bool,
}

keyword! {
    /// Whose fault a refusal is, which decides whether the work is tried elsewhere.
    Fault {
        /// Docker or the registry found fault with the request. Another node may not.
        Instance = "instance",
        /// The fault is this node's, or that of its way to the registry.
        Node = "node",
        /// The start was called off or interrupted.
        Nobody = "nobody",
    }
}

impl Refusal {
    /// Returns a refusal that concerns only this piece of work.
    pub fn new(blame: Fault, reason: impl Into<String>) -> Self {
        Self { blame, reason: reason.into(), affects_all_work: false }
    }

    /// Returns the refusal of a node that could not start any other work either.
    pub fn affecting_all_work(reason: impl Into<String>) -> Self {
        Self { affects_all_work: true, ..Self::new(Fault::Node, reason) }
    }
}

/// The query of a status request. With both fields, the agent delays its reply until the phase changes.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusQuery {
    /// The longest that the reply may be delayed. The agent waits a minute at most.
    pub wait: Option<HumanDuration>,
    /// The phase that the caller knows already.
    pub while_phase: Option<Phase>,
}

/// The query of `POST /api/containers/{id}/halt`, which stops a container but keeps its log and reports.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HaltQuery {
    /// Whether only to refuse a start that has yet to arrive, and to leave alone one that has arrived.
    pub if_unknown: bool,
}

/// The query of a log request. Without it, the log is followed from its start.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LogQuery {
    /// The byte offset to start at. The reply starts later if those bytes are no longer kept.
    pub offset: Option<u64>,
    /// Whether to keep sending output until the container ends, which is the default.
    pub follow: Option<bool>,
}

keyword! {
    /// A report that a container may leave in its work folder.
    ReportFormat {
        /// The report for programs, from which a backtest's figures are read.
        Json = "report.json",
        /// The report for people to view in a browser.
        Html = "report.html",
        /// The result of cTrader's Monte Carlo test, if one was asked for.
        MonteCarlo = "monte-carlo.json",
    }
}

impl ReportFormat {
    /// The size of the largest report that is served, in bytes. A month of one-minute data makes about 6 MB.
    pub const MAX_LEN: u64 = 512 * cfleet_types::MIB as u64;

    /// Returns the last segment of the agent's route that serves this report.
    pub fn route(self) -> &'static str {
        match self {
            Self::Json => "report",
            Self::Html => "report-html",
            Self::MonteCarlo => "monte-carlo",
        }
    }

    /// Returns the value of the `Content-Type` header that the report is served with.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json | Self::MonteCarlo => "application/json",
            Self::Html => "text/html; charset=utf-8",
        }
    }
}

/// The load of a node's machine. It is the reply of `GET /api/node/stats`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase", default)]
#[schema(as = HostStats)]
pub struct MachineStats {
    /// How busy all cores are together, from 0 to 100.
    pub cpu_percent: f64,
    /// The memory that is in use on the whole machine.
    pub mem_used_bytes: u64,
    /// The memory that the machine has.
    pub mem_total_bytes: u64,
    /// The space that is in use on the file system of the agent's data folder.
    pub disk_used_bytes: u64,
    /// The size of that file system.
    pub disk_total_bytes: u64,
    /// The size of all users' cached market data on the node.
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
        assert_eq!(attempt_of_container(&name), Some(attempt));
        assert_eq!(attempt_of_container("postgres"), None);
    }
}
