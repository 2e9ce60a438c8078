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

use super::spec::{ATTEMPT_LABEL, CONSOLE_LABEL, ConsoleLabel, KIND_LABEL, OWNER_LABEL};
use super::{Engine, Error, Result, Spec, WRITE_TIMEOUT, if_exists};

#[derive(Debug)]
pub enum ContainerState {
    /// Never started.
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

#[derive(Debug)]
pub struct Listed {
    pub attempt: AttemptId,
    pub kind: Kind,
    pub running: bool,
    pub paused: bool,
    pub instance: Option<InstanceId>,
    /// The name of its instance.
    pub name: Option<String>,
    pub console: Option<ConsoleLabel>,
}

/// A line of output, or one 16 KiB piece of a longer line.
#[derive(Debug)]
pub struct LogRecord {
    pub from_stderr: bool,
    /// All pieces of one line share it.
    pub timestamp: String,
    pub text: Bytes,
}

impl From<LogOutput> for LogRecord {
    fn from(output: LogOutput) -> Self {
        let from_stderr = matches!(output, LogOutput::StdErr { .. });
        let mut text = output.into_bytes();
        let prefix = text.split_to(text.iter().position(|byte| *byte == b' ').map_or(0, |space| space + 1));
        Self { from_stderr, timestamp: String::from_utf8_lossy(&prefix).into_owned(), text }
    }
}

impl Engine {
    /// Returns the container's id.
    pub async fn create(&self, name: &str, spec: &Spec<'_>) -> Result<String> {
        let options = CreateContainerOptions { name: Some(name.to_owned()), ..Default::default() };
        let body = spec.body(&self.owner);
        Ok(self.write(|docker| async move { docker.create_container(Some(options), body).await }).await?.id)
    }

    pub async fn start(&self, name: &str) -> Result<()> {
        self.write(|docker| async move { docker.start_container(name, None).await }).await
    }

    /// SIGTERM, then SIGKILL after `grace`.
    pub async fn stop(&self, name: &str, grace: Duration) -> Result<()> {
        let options = StopContainerOptions { t: grace.as_secs().try_into().ok(), ..Default::default() };
        let stop = |docker: bollard::Docker| async move { docker.stop_container(name, Some(options)).await };
        if_exists(self.once(grace + WRITE_TIMEOUT, stop).await).map(drop)
    }

    /// Docker refuses to remove a container that is running.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let options = RemoveContainerOptions { v: true, ..Default::default() };
        if_exists(
            self.write(|docker| async move { docker.remove_container(name, Some(options)).await }).await,
        )
        .map(drop)
    }

    /// The container's id and state. `None` means that Docker itself said there is none of ours.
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
        let state = match (state.running, state.status) {
            (_, Some(ContainerStateStatusEnum::PAUSED)) => ContainerState::Paused,
            (Some(true), _) => ContainerState::Running,
            (_, Some(ContainerStateStatusEnum::CREATED)) => ContainerState::Created,
            _ => ContainerState::Exited {
                code: state.exit_code.and_then(|code| code.try_into().ok()),

                out_of_memory: state.oom_killed == Some(true),
                finished_at: state.finished_at.and_then(|time| time.parse().ok()),
            },
        };
        Ok(Some((container.id.unwrap_or_default(), state)))
    }

    pub async fn list(&self) -> Result<Vec<Listed>> {
        let filters = HashMap::from([("label".to_owned(), vec![format!("{OWNER_LABEL}={}", self.owner)])]);
        let options = &ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        let containers =
            self.read(|docker| async move { docker.list_containers(Some(options.clone())).await }).await?;
        let listed = containers.into_iter().filter_map(|container| {
            let labels = container.labels?;
            Some(Listed {
                attempt: labels.get(ATTEMPT_LABEL)?.parse().ok()?,
                kind: labels.get(KIND_LABEL)?.parse().ok()?,
                running: container.state == Some(ContainerSummaryStateEnum::RUNNING),
                paused: container.state == Some(ContainerSummaryStateEnum::PAUSED),
                instance: labels.get(INSTANCE_LABEL).and_then(|id| id.parse().ok()),
                name: labels.get(NAME_LABEL).cloned(),
                console: labels.get(CONSOLE_LABEL).and_then(|label| label.parse().ok()),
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

    /// The last `tail` records, or all that Docker still has.
    pub async fn logs(
        &self,
        name: &str,
        tail: Option<usize>,
        follow: bool,
    ) -> Result<impl Stream<Item = Result<LogRecord>> + use<>> {
        let tail = tail.map_or("all".to_owned(), |count| count.to_string());
        let options =
            LogsOptions { follow, stdout: true, stderr: true, timestamps: true, tail, ..Default::default() };
        Ok(self.client().await?.logs(name, Some(options)).map(|output| Ok(output?.into())))
    }
}
