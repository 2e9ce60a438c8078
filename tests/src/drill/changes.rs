//! What changes by plan during the drill: rollouts that follow one another, and a bot with a schedule.

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use serde_json::{Value, json};

use super::client::Client;
use super::judge::{self, Lifetime};
use crate::{items, text};

/// A schedule has at most 50 entries, so a long drill gets longer windows.
const WINDOWS: i32 = 45;
const SHORTEST_PERIOD: TimeDelta = TimeDelta::seconds(30);
const TIME_FOR_A_FAULT: TimeDelta = TimeDelta::seconds(10);
const GAP: TimeDelta = TimeDelta::seconds(12);

pub struct Changes {
    /// The ids of the runs that the rollouts update.
    runs: Vec<String>,
    /// The routes of the rollouts, oldest first. Each sets the variable `ROLLOUT` to its place in this list.
    rollouts: Vec<String>,
    scheduled: String,
    windows: Vec<(DateTime<Utc>, DateTime<Utc>)>,
}

impl Changes {
    pub async fn start(client: &mut Client, mut runs: Vec<String>, faults: usize) -> Self {
        let period = SHORTEST_PERIOD
            .max(TimeDelta::seconds(TIME_FOR_A_FAULT.num_seconds() * faults as i64 / i64::from(WINDOWS)));
        let origin = Utc::now().trunc_subsecs(0);
        let windows = Vec::from_iter(
            (0..WINDOWS).map(|index| (origin + period * index, origin + period * (index + 1) - GAP)),
        );
        let entries =
            windows.iter().map(|(start, end)| format!("{}-{}", start.format("%a %T"), end.format("%a %T")));
        let request = json!({"kind": "run", "name": "scheduled", "cbot": "demo", "account": 123, "symbol": "GBPUSD",
            "period": "h1", "onNodeLoss": "failover", "schedule": Vec::from_iter(entries).join(", ")});
        let scheduled = text(&client.submit("scheduled", &request).await.ok()["id"]).to_owned();
        runs.push(scheduled.clone());
        Self { runs, rollouts: Vec::new(), scheduled, windows }
    }

    /// Starts the scheduled bot again if it has crashed on a full disk.
    pub async fn recover(&self, client: &mut Client) {
        let route = format!("/api/instances/{}", self.scheduled);
        let run = client.get(&route).await.ok();
        if run["state"] == "failed" && judge::is_crash_on_full_disk(text(&run["failureReason"])) {
            client.post(&format!("{route}/start")).await;
        }
    }

    /// Begins the next rollout once the last one has ended.
    pub async fn top_up(&mut self, client: &mut Client) {
        if let Some(last) = self.rollouts.last()
            && client.get(last).await.ok()["endedAt"].is_null()
        {
            return;
        }
        let number = self.rollouts.len().to_string();
        let request = json!({
            "instances": self.runs, "set": {"env": {"ROLLOUT": number}}, "options": {"minHealthy": "3s"},
        });
        let rollout = client.create("/api/rollouts", &format!("rollout-{number}"), &request).await.ok();
        self.rollouts.push(format!("/api/rollouts/{}", text(&rollout["id"])));
    }

    pub async fn finish_rollouts(&self, client: &mut Client) {
        for route in &self.rollouts {
            crate::until("the rollouts have ended", async || {
                client.get(route).await.ok()["endedAt"].is_string()
            })
            .await;
        }
    }

    pub async fn stop(&self, client: &mut Client) {
        client.post(&format!("/api/instances/{}/stop", self.scheduled)).await.ok();
    }

    /// Finds rollouts that did not do what they say, and starts and stops that the schedule did not call for.
    pub async fn violations(
        &self,
        client: &mut Client,
        lifetimes: &[Lifetime],
        until: DateTime<Utc>,
    ) -> Vec<String> {
        let mut found = Vec::new();
        let mut completed = 0;
        for route in &self.rollouts {
            let rollout = client.get(route).await.ok();
            let is_done = |step: &Value| step["state"] == "done" && step["revision"].is_number();
            let is_undone = |step: &Value| step["isRollback"] == true || step["revision"].is_null();
            match text(&rollout["state"]) {
                "completed" if items(&rollout["steps"]).iter().all(is_done) => completed += 1,
                "rolledBack" if items(&rollout["steps"]).iter().all(is_undone) => {}
                _ => found.push(format!("a rollout ended half done: {rollout}")),
            }
        }
        if completed == 0 {
            found.push("no rollout was completed".into());
        }

        let run = client.get(&format!("/api/instances/{}", self.scheduled)).await.ok();
        for attempt in items(&run["attempts"]) {
            let placed_at: DateTime<Utc> = text(&attempt["placedAt"]).parse().unwrap();
            if !self.windows.iter().any(|(start, end)| (*start..*end).contains(&placed_at)) {
                found.push(format!("the scheduled bot was placed at {placed_at}, outside its windows"));
            }
        }
        // Faults can outlast a window or a gap, but not most of them.
        let own = Vec::from_iter(lifetimes.iter().filter(|lifetime| lifetime.instance == self.scheduled));
        let past = Vec::from_iter(self.windows.iter().filter(|(_, end)| *end + GAP < until));
        let ran_in = |(start, end): &&&(_, _)| {
            own.iter().any(|one| one.start < *end && one.end.is_none_or(|at| at > *start))
        };
        let rested_after = |(_, end): &&&(_, DateTime<Utc>)| {
            own.iter().all(|one| !one.covers(*end + GAP - TimeDelta::seconds(1)))
        };
        for (count, what) in [
            (past.iter().filter(ran_in).count(), "ran in"),
            (past.iter().filter(rested_after).count(), "stopped after"),
        ] {
            if count < past.len() / 2 {
                let id = &self.scheduled;
                found.push(format!("the scheduled bot {id} {what} only {count} of {} windows", past.len()));
            }
        }
        found
    }
}

/// Leaves out the containers that an update or a schedule has stopped, since nobody needs to be told of those, and
/// those that crashed during an update, if a notification of the failed update gives that reason.
pub fn unplanned(lifetimes: &[Lifetime], instances: &[Value], notifications: &[Value]) -> Vec<Lifetime> {
    let is_planned = |instance: &Value, attempt: &Value| match attempt["reason"].as_str() {
        Some("Stopped for a new revision") => attempt["revision"].as_i64() < instance["revision"].as_i64(),
        Some("Stopped by its schedule") => instance["schedule"].is_string(),
        Some(reason) => notifications.iter().any(|notification| {
            text(&notification["path"]).ends_with(text(&instance["id"]))
                && text(&notification["message"]).contains(&format!("Its update failed. {reason}"))
        }),
        None => false,
    };
    let mut lifetimes = lifetimes.to_vec();
    for instance in instances {
        for attempt in items(&instance["attempts"]).iter().filter(|attempt| is_planned(instance, attempt)) {
            lifetimes.retain(|lifetime| attempt["containerName"] != lifetime.container);
        }
    }
    lifetimes
}
