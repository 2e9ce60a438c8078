//! Container calls. Only containers with this agent's label are ever reported or touched.

use std::collections::HashMap;
use std::time::Duration;

use bollard::container::LogOutput;
use bollard::models::{ContainerStateStatusEnum, ContainerSummaryStateEnum};
use bollard::query_parameters::{
    CreateContainerOptions, ListContainersOptions, LogsOptions, RemoveContainerOptions, StopContainerOptions,
};
use bytes::Bytes;
use cfleet_protocol::{INSTANCE_LABEL, NAME_LABEL};
use cfleet_types::{AttemptId, InstanceId, Kind};
use chrono::{DateTime, Utc};
use futures_util::{Stream, StreamExt};

use super::spec::{ATTEMPT_LABEL, CTRADER_LABEL, CtraderLabel, KIND_LABEL, OWNER_LABEL, relabelling_mounts};
use super::{ContainerSpec, Engine, Error, Result, WRITE_TIMEOUT, if_exists};

/// The time that Docker gives for something that has not happened.
const NEVER: &str = "0001-01-01T00:00:00Z";

/// What an inspection says about a container.
#[derive(Debug)]
pub enum ContainerState {
    /// It has never been started.
    Created,
    Running,
    /// `docker pause` has frozen it.
    Paused,
    Exited {
        code: Option<i32>,
        out_of_memory: bool,
        finished_at: Option<DateTime<Utc>>,
    },
}

/// One of this agent's containers, as Docker's list and the container's labels describe it.
#[derive(Debug)]
pub struct ContainerSummary {
    pub attempt: AttemptId,
    pub kind: Kind,
    pub running: bool,
    pub paused: bool,
    pub instance: Option<InstanceId>,
    /// The name of its instance.
    pub name: Option<String>,
    /// This label is present if the container runs the cTrader CLI.
    pub ctrader: Option<CtraderLabel>,
}

/// A line of output, or one 16 KiB piece of a longer line.
#[derive(Debug)]
pub struct LogRecord {
    pub from_stderr: bool,
    /// When the line was written. All pieces of one line have the same timestamp.
    pub timestamp: String,
    pub text: Bytes,
}

impl From<LogOutput> for LogRecord {
    fn from(output: LogOutput) -> Self {
        let from_stderr = matches!(output, LogOutput::StdErr { .. });
        let mut text = output.into_bytes();
        // Docker puts the timestamp and a space in front of the text.
        let prefix_length = text.iter().position(|byte| *byte == b' ').map_or(0, |space| space + 1);
        let prefix = text.split_to(prefix_length);
        Self { from_stderr, timestamp: String::from_utf8_lossy(&prefix).into_owned(), text }
    }
}

impl Engine {
    /// Returns the container's id.
    pub async fn create(&self, name: &str, spec: &ContainerSpec<'_>) -> Result<String> {
        let options = CreateContainerOptions { name: Some(name.to_owned()), ..Default::default() };
        let mut body = spec.body(&self.owner);
        if self.connection().await?.description.has_selinux {
            body.host_config = body.host_config.map(relabelling_mounts);
        }
        Ok(self.write(|docker| async move { docker.create_container(Some(options), body).await }).await?.id)
    }

    pub async fn start(&self, name: &str) -> Result<()> {
        self.write(|docker| async move { docker.start_container(name, None).await }).await
    }

    /// Sends SIGTERM, and then SIGKILL after `grace`. A container that does not exist counts as stopped.
    pub async fn stop(&self, name: &str, grace: Duration) -> Result<()> {
        let options = StopContainerOptions { t: grace.as_secs().try_into().ok(), ..Default::default() };
        let stop = |docker: bollard::Docker| async move { docker.stop_container(name, Some(options)).await };
        if_exists(self.call_once(grace + WRITE_TIMEOUT, stop).await)?;
        Ok(())
    }

    /// Removes a container if it exists. Docker refuses to remove one that is running.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let options = RemoveContainerOptions { v: true, ..Default::default() };
        let remove =
            |docker: bollard::Docker| async move { docker.remove_container(name, Some(options)).await };
        if_exists(self.write(remove).await)?;
        Ok(())
    }

    /// Returns the container's id and state. `None` means that Docker itself said there is none of ours.
    pub async fn inspect(&self, name: &str) -> Result<Option<(String, ContainerState)>> {
        let found =
            if_exists(self.read(|docker| async move { docker.inspect_container(name, None).await }).await)?;
        let ours = found.filter(|found| {
            let labels = found.config.as_ref().and_then(|config| config.labels.as_ref());
            labels.and_then(|labels| labels.get(OWNER_LABEL)) == Some(&self.owner)
        });
        let Some(container) = ours else { return Ok(None) };
        let state =
            container.state.ok_or_else(|| Error::Unsupported("it reports no container state".into()))?;
        let has_never_started = state.started_at.as_deref() == Some(NEVER);
        let state = match (state.running, state.status) {
            (_, Some(ContainerStateStatusEnum::PAUSED)) => ContainerState::Paused,
            (Some(true), _) => ContainerState::Running,
            (_, Some(ContainerStateStatusEnum::CREATED)) => ContainerState::Created,
            // Its exit code is 0 although it has not run, which must not pass for a bot's own end.
            (_, Some(ContainerStateStatusEnum::REMOVING | ContainerStateStatusEnum::DEAD))
                if has_never_started =>
            {
                ContainerState::Created
            }
            _ => ContainerState::Exited {
                code: state.exit_code.and_then(|code| code.try_into().ok()),
                out_of_memory: state.oom_killed == Some(true),
                finished_at: state.finished_at.and_then(|time| time.parse().ok()),
            },
        };
        Ok(Some((container.id.unwrap_or_default(), state)))
    }

    /// Returns all of this agent's containers, running or not.
    pub async fn list(&self) -> Result<Vec<ContainerSummary>> {
        let filters = HashMap::from([("label".to_owned(), vec![format!("{OWNER_LABEL}={}", self.owner)])]);
        let options = &ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        let containers =
            self.read(|docker| async move { docker.list_containers(Some(options.clone())).await }).await?;
        let listed = containers.into_iter().filter_map(|container| {
            let labels = container.labels?;
            Some(ContainerSummary {
                attempt: labels.get(ATTEMPT_LABEL)?.parse().ok()?,
                kind: labels.get(KIND_LABEL)?.parse().ok()?,
                running: container.state == Some(ContainerSummaryStateEnum::RUNNING),
                paused: container.state == Some(ContainerSummaryStateEnum::PAUSED),
                instance: labels.get(INSTANCE_LABEL).and_then(|id| id.parse().ok()),
                name: labels.get(NAME_LABEL).cloned(),
                ctrader: labels.get(CTRADER_LABEL).and_then(|label| label.parse().ok()),
            })
        });
        Ok(listed.collect())
    }

    /// Returns when the container has exited or the connection has broken. Only `inspect` can tell which.
    pub async fn wait(&self, name: &str) {
        if let Ok(docker) = self.client().await {
            docker.wait_container(name, None).next().await;
        }
    }

    /// Reads the last `tail` records of the log, or all that Docker still has.
    pub async fn read_log(
        &self,
        name: &str,
        tail: Option<usize>,
    ) -> Result<impl Stream<Item = Result<LogRecord>> + use<>> {
        let tail = tail.map_or("all".to_owned(), |count| count.to_string());
        self.log_records(name, LogsOptions { tail, follow: false, ..Default::default() }).await
    }

    /// Yields the last record of the log, and then each new one as it is written.
    pub async fn follow_log(&self, name: &str) -> Result<impl Stream<Item = Result<LogRecord>> + use<>> {
        self.log_records(name, LogsOptions { tail: "1".to_owned(), follow: true, ..Default::default() }).await
    }

    async fn log_records(
        &self,
        name: &str,
        options: LogsOptions,
    ) -> Result<impl Stream<Item = Result<LogRecord>> + use<>> {
        let options = LogsOptions { stdout: true, stderr: true, timestamps: true, ..options };
        Ok(self.client().await?.logs(name, Some(options)).map(|output| Ok(output?.into())))
    }
}
