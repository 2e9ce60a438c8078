//! The steady work, as a careful user would submit it, and what the cluster has promised about it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{Api, BUSYBOX, Reply, eventually, items, text};

/// More than there are free slots.
const BACKLOG: usize = 7;
const SETTLING_TIME: Duration = Duration::from_secs(90);

pub struct Work {
    replicas: Vec<Api>,
    random: Rng,
    runs: Vec<String>,
    /// The mark that each accepted backtest leaves in its log and report, by its id.
    marks: BTreeMap<String, String>,
    unfinished: BTreeSet<String>,
    /// Backtests that some replica has shown as completed.
    completed: BTreeSet<String>,
}

impl Work {
    pub async fn start(api: Api, urls: Vec<String>, seed: u64) -> Self {
        let mut runs = Vec::new();
        for (on_node_loss, on_sigterm) in
            [("failover", "exit 1"), ("failover", ""), ("failover", "exit 1"), ("fail", "exit 1")]
        {
            let script = format!("trap '{on_sigterm}' TERM; while :; do echo trading; sleep 1 & wait; done");
            let options = json!({"onNodeLoss": on_node_loss, "restart": {"limit": 1000, "delay": "10ms"}});
            runs.push(api.submit("run", &script, options).await);
            api.until_state(runs.last().unwrap(), "running").await;
        }
        let replicas = urls.into_iter().map(|url| Api { url, ..api.clone() }).collect();
        Self {
            replicas,
            random: Rng::with_seed(seed),
            runs,
            marks: BTreeMap::new(),
            unfinished: BTreeSet::new(),
            completed: BTreeSet::new(),
        }
    }

    pub async fn keep_going(&mut self, calm: &CancellationToken) {
        while !calm.is_cancelled() {
            while self.unfinished.len() < BACKLOG {
                self.submit_backtest().await;
            }
            for id in self.unfinished.clone() {
                let instance = self.call(Method::GET, &format!("/api/instances/{id}"), None).await.ok();
                self.completed.extend((instance["state"] == "completed").then(|| id.clone()));
                self.unfinished.retain(|other| *other != id || instance["endedAt"].is_null());
            }
            // Never forced, so this must be refused for as long as it could double the bot.
            for run in self.runs.clone() {
                self.call(Method::POST, &format!("{run}/start"), None).await;
            }
            sleep(Duration::from_millis(300)).await;
        }
    }

    async fn submit_backtest(&mut self) {
        let mark = format!("mark-{}", self.marks.len());
        let script =
            format!("sleep {}; echo {mark}; echo '\"{mark}\"' > /mnt/work/report.json", self.random.u8(0..5));
        let request = json!({"kind": "backtest", "name": mark, "image": BUSYBOX, "args": ["sh", "-ec", script], "retries": self.random.u8(0..3)});
        let id = text(&self.call(Method::POST, "/api/instances", Some(request)).await.ok()["id"]).to_owned();
        self.unfinished.insert(id.clone());
        self.marks.insert(id, mark);
    }

    /// Tries replicas until one answers. A submission carries the same idempotency key each time.
    async fn call(&mut self, method: Method, route: &str, body: Option<Value>) -> Reply {
        eventually("some replica answers", async || {
            let mut request = self.random.choice(&self.replicas).unwrap().request(method.clone(), route);
            if let Some(body) = &body {
                request = request.header("idempotency-key", text(&body["name"])).json(body);
            }
            Reply::to(request.timeout(Duration::from_secs(1))).await.ok().filter(|reply| reply.status != 503)
        })
        .await
    }

    /// Stops the runs, lets everything end, and returns all instances and the promises broken.
    pub async fn finish(mut self) -> (Vec<Value>, Vec<String>) {
        let deadline = Instant::now() + SETTLING_TIME;
        let is_settled = |instance: &Value| {
            !instance["endedAt"].is_null()
                && items(&instance["attempts"]).iter().all(|attempt| attempt["container"] == "removed")
        };
        let instances = loop {
            for run in self.runs.clone() {
                self.call(Method::POST, &format!("{run}/stop"), None).await.ok();
            }
            let instances = self.all().await;
            if instances.iter().all(is_settled) || Instant::now() > deadline {
                break instances;
            }
            sleep(Duration::from_secs(1)).await;
        };
        let mut violations: Vec<_> = instances
            .iter()
            .filter(|instance| !is_settled(instance))
            .map(|instance| format!("never settled: {instance}"))
            .collect();
        if instances.len() != self.marks.len() + self.runs.len() {
            violations.push(format!(
                "{} instances were accepted, and {} exist",
                self.marks.len() + self.runs.len(),
                instances.len()
            ));
        }
        for (id, mark) in self.marks.clone() {
            let route = format!("/api/instances/{id}");
            let is_completed =
                instances.iter().any(|instance| instance["id"] == id && instance["state"] == "completed");
            if is_completed || self.completed.contains(&id) {
                let report = self.call(Method::GET, &format!("{route}/report.json"), None).await.text;
                let log = self.call(Method::GET, &format!("{route}/logs"), None).await.text;
                if !is_completed || report != format!("\"{mark}\"\n") || log != format!("{mark}\n") {
                    violations.push(format!("the result of {id} is lost: report {report:?}, log {log:?}"));
                }
            }
        }
        (instances, violations)
    }

    async fn all(&mut self) -> Vec<Value> {
        let (mut instances, mut query) = (Vec::new(), String::new());
        loop {
            let page = self.call(Method::GET, &format!("/api/instances?limit=100{query}"), None).await.ok();
            instances.extend_from_slice(items(&page));
            let Some(next) = page["next"].as_str() else { return instances };
            query = format!("&cursor={next}");
        }
    }
}
