//! What Docker says ran, where and when.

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
    pub node: String,
    pub container: String,
    pub instance: String,
    pub start: DateTime<Utc>,
    pub end: Option<DateTime<Utc>>,
}

impl Lifetime {
    pub fn covers(&self, moment: DateTime<Utc>) -> bool {
        self.start <= moment && self.end.is_none_or(|end| moment < end)
    }
}

/// Follows one engine's events.
pub struct Recorder {
    node: String,
    lives: Arc<Mutex<Vec<Lifetime>>>,
    /// The containers whose start was read from the container, and has had no event yet.
    inspected: Arc<Mutex<HashSet<String>>>,
    task: Option<AbortOnDropHandle<()>>,
}

impl Recorder {
    pub async fn start(node: &str, engine: &Engine) -> Self {
        let mut recorder =
            Self { node: node.to_owned(), lives: Arc::default(), inspected: Arc::default(), task: None };
        recorder.resume(engine).await;
        recorder
    }

    /// After a restart of the engine, and before the agent can remove anything.
    pub async fn resume(&mut self, engine: &Engine) {
        self.catch_up(engine).await;
        let mut events = engine
            .client()
            .await
            .events(Some(EventsOptions { since: Some("1".into()), ..Default::default() }));
        // The engine has no events from before its restart.
        self.inspected.lock().unwrap().clear();
        let (node, lives, inspected) = (self.node.clone(), self.lives.clone(), self.inspected.clone());
        self.task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(event)) = events.next().await {
                let (at, labels) = (
                    DateTime::from_timestamp_nanos(event.time_nano.unwrap()),
                    event.actor.unwrap().attributes.unwrap_or_default(),
                );
                let mut lives = lives.lock().unwrap();
                match event.action.as_deref() {
                    // The event may be about a start that has been read from the container already.
                    Some("start") if inspected.lock().unwrap().remove(&labels["name"]) => {}
                    Some("start") => lives.push(life(&node, &labels["name"], &labels, at)),
                    Some("die") => end(&mut lives, &labels["name"], at),
                    _ => {}
                }
            }
        })));
    }

    /// Reads from the containers themselves what a stopping engine did not get to announce.
    pub async fn catch_up(&self, engine: &Engine) {
        let docker = engine.client().await;
        for listed in docker
            .list_containers(Some(ListContainersOptions { all: true, ..Default::default() }))
            .await
            .unwrap()
        {
            let Ok(container) = docker.inspect_container(&listed.id.unwrap(), None).await else { continue };
            let (name, state) = (container.name.unwrap().split_off(1), container.state.unwrap());
            let time =
                |text: Option<String>| text.unwrap().parse().ok().filter(|time| *time > DateTime::UNIX_EPOCH);
            let mut lives = self.lives.lock().unwrap();
            if let Some(start) =
                time(state.started_at).filter(|_| lives.iter().all(|life| life.container != name))
            {
                lives.push(life(&self.node, &name, &listed.labels.unwrap(), start));
                self.inspected.lock().unwrap().insert(name.clone());
            }
            if let Some(at) = time(state.finished_at) {
                end(&mut lives, &name, at);
            }
        }
    }

    pub fn lives(&self) -> Vec<Lifetime> {
        self.lives.lock().unwrap().clone()
    }
}

fn life(node: &str, container: &str, labels: &HashMap<String, String>, start: DateTime<Utc>) -> Lifetime {
    Lifetime {
        node: node.to_owned(),
        container: container.to_owned(),
        instance: labels["cfleet.instance"].clone(),
        start,
        end: None,
    }
}

fn end(lives: &mut [Lifetime], container: &str, at: DateTime<Utc>) {
    lives
        .iter_mut()
        .filter(|life| life.container == container && life.end.is_none())
        .for_each(|life| life.end = Some(at));
}
