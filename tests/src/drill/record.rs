//! Records from Docker's events which containers ran, where and when.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use bollard::query_parameters::{EventsOptions, ListContainersOptions};
use chrono::{DateTime, Utc};
use futures_util::StreamExt;
use tokio_util::task::AbortOnDropHandle;

use crate::Engine;

/// One start of one container. All engines share the machine's clock.
#[derive(Debug, Clone)]
pub struct Lifetime {
    /// The name of the node that the container ran on.
    pub node: String,
    /// The container's name.
    pub container: String,
    /// The id of the instance that the container belongs to.
    pub instance: String,
    /// The time at which Docker started the container.
    pub start: DateTime<Utc>,
    /// The time at which the container ended. It is absent while the container runs.
    pub end: Option<DateTime<Utc>>,
}

impl Lifetime {
    /// Returns whether the container was running at that moment.
    pub fn covers(&self, moment: DateTime<Utc>) -> bool {
        self.start <= moment && self.end.is_none_or(|end| moment < end)
    }
}

/// Follows one engine's events.
pub struct Recorder {
    node: String,
    lifetimes: Arc<Mutex<Vec<Lifetime>>>,
    /// The containers whose start was read from the container, and has had no event yet.
    inspected: Arc<Mutex<HashSet<String>>>,
    task: Option<AbortOnDropHandle<()>>,
}

impl Recorder {
    /// Begins to record the engine's containers as those of `node`.
    pub async fn start(node: &str, engine: &Engine) -> Self {
        let mut recorder =
            Self { node: node.to_owned(), lifetimes: Arc::default(), inspected: Arc::default(), task: None };
        recorder.resume(engine).await;
        recorder
    }

    /// Follows the events again after a restart of the engine. Call it before the agent can remove anything.
    pub async fn resume(&mut self, engine: &Engine) {
        self.catch_up(engine).await;
        let mut events = engine
            .client()
            .await
            .events(Some(EventsOptions { since: Some("1".into()), ..Default::default() }));
        // The engine has no events from before its restart.
        self.inspected.lock().unwrap().clear();
        let node = self.node.clone();
        let lifetimes = self.lifetimes.clone();
        let inspected = self.inspected.clone();
        self.task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(event)) = events.next().await {
                let at = DateTime::from_timestamp_nanos(event.time_nano.unwrap());
                let labels = event.actor.unwrap().attributes.unwrap_or_default();
                let mut lifetimes = lifetimes.lock().unwrap();
                match event.action.as_deref() {
                    // The event may be about a start that has been read from the container already.
                    Some("start") if inspected.lock().unwrap().remove(&labels["name"]) => {}
                    Some("start") => lifetimes.push(lifetime(&node, &labels["name"], &labels, at)),
                    Some("die") => end(&mut lifetimes, &labels["name"], at),
                    _ => {}
                }
            }
        })));
    }

    /// Reads from the containers themselves what a stopping engine did not get to announce.
    pub async fn catch_up(&self, engine: &Engine) {
        let docker = engine.client().await;
        let options = ListContainersOptions { all: true, ..Default::default() };
        for listed in docker.list_containers(Some(options)).await.unwrap() {
            let Ok(container) = docker.inspect_container(&listed.id.unwrap(), None).await else { continue };
            // Docker puts a slash before the name.
            let name = container.name.unwrap().split_off(1);
            let state = container.state.unwrap();
            let time =
                |text: Option<String>| text.unwrap().parse().ok().filter(|time| *time > DateTime::UNIX_EPOCH);
            let mut lifetimes = self.lifetimes.lock().unwrap();
            let is_new = lifetimes.iter().all(|lifetime| lifetime.container != name);
            if let Some(start) = time(state.started_at)
                && is_new
            {
                lifetimes.push(lifetime(&self.node, &name, &listed.labels.unwrap(), start));
                self.inspected.lock().unwrap().insert(name.clone());
            }
            if let Some(at) = time(state.finished_at) {
                end(&mut lifetimes, &name, at);
            }
        }
    }

    /// Returns what has been recorded so far.
    pub fn lifetimes(&self) -> Vec<Lifetime> {
        self.lifetimes.lock().unwrap().clone()
    }
}

fn lifetime(node: &str, container: &str, labels: &HashMap<String, String>, start: DateTime<Utc>) -> Lifetime {
    Lifetime {
        node: node.to_owned(),
        container: container.to_owned(),
        instance: labels["cfleet.instance"].clone(),
        start,
        end: None,
    }
}

fn end(lifetimes: &mut [Lifetime], container: &str, at: DateTime<Utc>) {
    for lifetime in lifetimes {
        if lifetime.container == container && lifetime.end.is_none() {
            lifetime.end = Some(at);
        }
    }
}
