//! The operations that the benchmarks time, and how plain Docker and cfleet do them.

use std::fmt::Debug;

use bollard::Docker;
use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::{LogsOptions, RemoveContainerOptions};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use reqwest::Method;
use serde_json::json;

use crate::{Api, BUSYBOX};

pub type Lines = BoxStream<'static, String>;

/// Something that runs a shell script in a container.
pub trait Runner {
    /// Runs the script, and returns the job's id once it is known to have started.
    async fn start(&self, script: &str) -> String;
    /// Returns once the job is known to have ended.
    async fn wait(&self, job: &str);
    /// Streams the job's log from its beginning.
    async fn follow(&self, job: &str) -> Lines;
    /// Stops the job, if it still runs.
    async fn end(&self, job: &str);
    /// Does whatever a user must do so that no container is left of a job that has ended.
    async fn clean_up(&self, _job: &str) {}
}

/// Splits a stream of bytes into whole lines.
pub fn lines<E: Debug>(chunks: impl Stream<Item = Result<impl AsRef<[u8]>, E>> + Send + 'static) -> Lines {
    let mut rest = String::new();
    let split = chunks.flat_map(move |chunk| {
        rest += str::from_utf8(chunk.unwrap().as_ref()).unwrap();
        let whole = String::from_iter(rest.drain(..rest.rfind('\n').map_or(0, |end| end + 1)));
        stream::iter(Vec::from_iter(whole.lines().map(str::to_owned)))
    });
    split.boxed()
}

impl Runner for Docker {
    async fn start(&self, script: &str) -> String {
        let body = ContainerCreateBody {
            image: Some(BUSYBOX.into()),
            cmd: Some(["sh", "-c", script].map(str::to_owned).into()),
            host_config: Some(HostConfig { network_mode: Some("none".into()), ..Default::default() }),
            ..Default::default()
        };
        let id = self.create_container(None, body).await.unwrap().id;
        self.start_container(&id, None).await.unwrap();
        id
    }

    async fn wait(&self, job: &str) {
        self.wait_container(job, None).next().await.unwrap().unwrap();
    }

    async fn follow(&self, job: &str) -> Lines {
        lines(self.logs(job, Some(LogsOptions { follow: true, stdout: true, ..Default::default() })))
    }

    async fn end(&self, job: &str) {
        self.remove_container(job, Some(RemoveContainerOptions { force: true, ..Default::default() }))
            .await
            .unwrap();
    }

    async fn clean_up(&self, job: &str) {
        self.end(job).await;
    }
}

/// A cluster that runs each job on the node with this label.
pub struct Cfleet<'a> {
    pub api: &'a Api,
    pub label: &'a str,
}

impl Runner for Cfleet<'_> {
    async fn start(&self, script: &str) -> String {
        let route = self.api.submit("backtest", script, json!({"labels": [self.label]})).await;
        for state in ["queued", "starting"] {
            self.api.get(&format!("{route}?wait=5m&whileState={state}")).await.ok();
        }
        route
    }

    async fn wait(&self, job: &str) {
        let ended = self.api.get(&format!("{job}?wait=5m")).await.ok();
        assert!(ended["state"] == "completed" || ended["state"] == "stopped", "{ended:#}");
    }

    async fn follow(&self, job: &str) -> Lines {
        lines(
            self.api
                .request(Method::GET, &format!("{job}/logs?follow=true"))
                .send()
                .await
                .unwrap()
                .bytes_stream(),
        )
    }

    async fn end(&self, job: &str) {
        self.api.post(&format!("{job}/stop"), json!({})).await.ok();
        self.wait(job).await;
    }
}
