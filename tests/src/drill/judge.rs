//! What Docker says ran, where and when, and whether that breaks a promise.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use bollard::query_parameters::{EventsOptions, ListContainersOptions};
use chrono::{DateTime, Utc};
use futures_util::StreamExt;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::{Engine, items};

/// One start of one container. All engines share the machine's clock.
#[derive(Debug, Clone)]
pub struct Life {
    pub node: String,
    pub container: String,
    pub instance: String,
    pub start: DateTime<Utc>,
    pub end: Option<DateTime<Utc>>,
}

impl Life {
    fn covers(&self, moment: DateTime<Utc>) -> bool {
        self.start <= moment && self.end.is_none_or(|end| moment < end)
    }
}

/// Follows one engine's events.
pub struct Recorder {
    node: String,
    lives: Arc<Mutex<Vec<Life>>>,
    task: Option<AbortOnDropHandle<()>>,
}

impl Recorder {
    pub async fn start(node: &str, engine: &Engine) -> Self {
        let mut recorder = Self { node: node.to_owned(), lives: Arc::default(), task: None };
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
        let (node, lives) = (self.node.clone(), self.lives.clone());
        self.task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(event)) = events.next().await {
                let (at, labels) = (
                    DateTime::from_timestamp_nanos(event.time_nano.unwrap()),
                    event.actor.unwrap().attributes.unwrap_or_default(),
                );
                let mut lives = lives.lock().unwrap();
                match event.action.as_deref() {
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
            }
            if let Some(at) = time(state.finished_at) {
                end(&mut lives, &name, at);
            }
        }
    }

    pub fn lives(&self) -> Vec<Life> {
        self.lives.lock().unwrap().clone()
    }
}

fn life(node: &str, container: &str, labels: &HashMap<String, String>, start: DateTime<Utc>) -> Life {
    Life {
        node: node.to_owned(),
        container: container.to_owned(),
        instance: labels["cfleet.instance"].clone(),
        start,
        end: None,
    }
}

fn end(lives: &mut [Life], container: &str, at: DateTime<Utc>) {
    lives
        .iter_mut()
        .filter(|life| life.container == container && life.end.is_none())
        .for_each(|life| life.end = Some(at));
}

/// Of cfleet's record, only what the user asked for and was told is used.
pub fn violations(lives: &[Life], instances: &[Value], slots: usize) -> Vec<String> {
    let mut found = BTreeSet::new();
    let count = |wanted: &dyn Fn(&Life) -> bool| lives.iter().filter(|life| wanted(life)).count();
    for life @ Life { node, container, instance, start, end } in lives {
        let is_run = container.starts_with("app-run-");
        let checks = [
            (end.is_none(), format!("{container} is still running on {node}")),
            (count(&|other| other.container == *container) > 1, format!("{container} was started twice")),
            (
                is_run && count(&|other| other.instance == *instance && other.covers(life.start)) > 1,
                format!("run {instance} had two containers at {start}"),
            ),
            (
                count(&|other| other.node == *node && other.covers(life.start)) > slots,
                format!("{node} was overfilled at {start}"),
            ),
        ];
        found.extend(checks.into_iter().filter_map(|(is_broken, violation)| is_broken.then_some(violation)));
    }
    for backtest in instances.iter().filter(|instance| instance["kind"] == "backtest") {
        let (id, allowed) = (&backtest["id"], backtest["retries"].as_u64().unwrap() + 1);
        let ran = count(&|life| life.instance == *id) as u64;
        if ran > allowed || ran == 0 && backtest["state"] == "completed" {
            found.insert(format!("backtest {id} ran {ran} times, and may run {allowed}"));
        }
    }
    found.into_iter().collect()
}

pub fn endings(instances: &[Value]) -> BTreeMap<String, usize> {
    let mut endings = BTreeMap::new();
    for instance in instances {
        for attempt in items(&instance["attempts"]) {
            let reason = attempt["reason"].as_str().unwrap_or("Completed").split([':', ';']).next().unwrap();
            *endings.entry(format!("{}: {reason}", crate::text(&instance["kind"]))).or_default() += 1;
        }
    }
    endings
}

#[test]
fn each_broken_promise_is_found() {
    let life = |node: &str, container: &str, start, end| Life {
        node: node.into(),
        container: format!("app-run-{container}"),
        instance: "bot".into(),
        start: DateTime::from_timestamp_nanos(start),
        end: Some(DateTime::from_timestamp_nanos(end)),
    };
    let judge = |second| violations(&[life("n1", "a", 0, 10), second], &[], 1).join("; ");
    assert_eq!(judge(life("n2", "b", 10, 20)), "");
    assert!(judge(life("n2", "b", 9, 20)).contains("two containers"));
    assert!(judge(life("n1", "b", 9, 20)).contains("overfilled"));
    assert!(judge(life("n1", "a", 11, 20)).contains("started twice"));
}
