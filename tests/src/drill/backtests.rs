//! Keeps a steady queue of backtests, and checks that their results are kept.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::client::Client;
use crate::{BUSYBOX, text};

/// This many backtests are kept unfinished, which is more than there are free slots.
const BACKLOG: usize = 7;

/// The backtests that the drill has submitted.
pub struct Backtests {
    random: Rng,
    /// The mark that each accepted backtest leaves in its log and report, by its id.
    marks: BTreeMap<String, String>,
    unfinished: BTreeSet<String>,
    /// Backtests that some replica has shown as completed.
    completed: BTreeSet<String>,
}

impl Backtests {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), marks: [].into(), unfinished: [].into(), completed: [].into() }
    }

    /// Submits backtests until the backlog is full, and notes which have ended.
    pub async fn top_up(&mut self, client: &mut Client) {
        while self.unfinished.len() < BACKLOG {
            self.submit(client).await;
        }
        for id in self.unfinished.clone() {
            let instance = client.get(&format!("/api/instances/{id}")).await.ok();
            if instance["state"] == "completed" {
                self.completed.insert(id.clone());
            }
            if !instance["endedAt"].is_null() {
                self.unfinished.remove(&id);
            }
        }
    }

    async fn submit(&mut self, client: &mut Client) {
        let mark = format!("mark-{}", self.marks.len());
        let script =
            format!("sleep {}; echo {mark}; echo '\"{mark}\"' > /mnt/work/report.json", self.random.u8(0..5));
        let request = json!({"kind": "backtest", "name": mark, "image": BUSYBOX, "args": ["sh", "-ec", script],
            "retries": self.random.u8(0..3)});
        let id = text(&client.submit(&mark, &request).await.ok()["id"]).to_owned();
        self.unfinished.insert(id.clone());
        self.marks.insert(id, mark);
    }

    /// Finds backtests that were lost or duplicated, and completed ones whose log or report is wrong.
    pub async fn violations(&self, client: &mut Client, instances: &[Value]) -> Vec<String> {
        let mut violations = Vec::new();
        let accepted = self.marks.len();
        let existing = instances.iter().filter(|one| one["kind"] == "backtest").count();
        if accepted != existing {
            violations.push(format!("{accepted} backtests were accepted, and {existing} exist"));
        }
        for (id, mark) in &self.marks {
            let route = format!("/api/instances/{id}");
            let is_completed =
                instances.iter().any(|instance| instance["id"] == *id && instance["state"] == "completed");
            if is_completed || self.completed.contains(id) {
                let report = client.get(&format!("{route}/report.json")).await.text;
                let log = client.get(&format!("{route}/logs")).await.text;
                if !is_completed || report != format!("\"{mark}\"\n") || log != format!("{mark}\n") {
                    violations.push(format!("the result of {id} is lost: report {report:?}, log {log:?}"));
                }
            }
        }
        violations
    }
}
