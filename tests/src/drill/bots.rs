//! The drill's bots. The drill acts as their user, but only where cfleet has promised to wait for one.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::client::Client;
use super::judge::{self, Lifetime, Start};
use crate::{BUSYBOX, items, text};

/// Does as the stand-in for the cTrader CLI does, and counts its starts in its home folder. Its argument is what it
/// does on SIGTERM.
const SCRIPT: &str = r#"trap "$1" TERM; cd
    until printf . >>starts; do sleep 0.2; done  # The disk may be full for a while.
    echo "This is start number $(wc -c <starts)."
    while :; do sleep 1 & wait; done"#;

struct Bot {
    request: Value,
    /// The ids of the bot's instances, oldest first. Only a bot that is submitted anew has more than one.
    instances: Vec<String>,
    recovery: Recovery,
}

/// When cfleet brings a bot back by itself.
#[derive(Clone, Copy, PartialEq)]
enum Recovery {
    /// The bot has `--failover`.
    Always,
    /// The bot has `--restart`. After a reclaim, a person starts it again.
    UnlessReclaimed,
    /// The bot has neither. After any end, a person submits it anew under the same name.
    Never,
}

/// Five bots that cover each kind of [`Recovery`].
pub struct Bots {
    bots: Vec<Bot>,
    violations: BTreeSet<String>,
}

impl Bots {
    pub async fn start(client: &mut Client) -> Self {
        let cbot = json!({"cbot": "demo", "account": 123, "symbol": "EURUSD", "period": "h1"});
        let plain = |on_sigterm| json!({"image": BUSYBOX, "args": ["sh", "-c", SCRIPT, "bot", on_sigterm]});
        let mut bots = Vec::new();
        for (name, mut request, recovery) in [
            ("failover-cbot", cbot.clone(), Recovery::Always),
            ("failover-plain", plain("exit 0"), Recovery::Always),
            ("failover-stubborn", plain(""), Recovery::Always),
            ("restart-cbot", cbot, Recovery::UnlessReclaimed),
            ("bare-plain", plain("exit 0"), Recovery::Never),
        ] {
            request["kind"] = json!("run");
            request["name"] = json!(name);
            match recovery {
                Recovery::Always => request["onNodeLoss"] = json!("failover"),
                // With a limit of 0, anything that is taken for a crash ends the run.
                Recovery::UnlessReclaimed => request["restart"] = json!({"limit": 0}),
                Recovery::Never => {}
            }
            let mut bot = Bot { request, instances: Vec::new(), recovery };
            bot.submit(client).await;
            bots.push(bot);
        }
        Self { bots, violations: BTreeSet::new() }
    }

    /// Starts or submits again each bot that waits for a person, and records any other end as a violation. This never
    /// uses force, so cfleet must refuse it for as long as the bot could end up running twice.
    pub async fn recover(&mut self, client: &mut Client) {
        for bot in &mut self.bots {
            let run = client.get(&bot.route()).await.ok();
            let reason = run["failureReason"].as_str().unwrap_or_default();
            let waits_for_a_person = judge::is_crash_on_full_disk(reason)
                || (bot.recovery == Recovery::UnlessReclaimed && judge::is_loss(reason));
            match bot.recovery {
                _ if run["endedAt"].is_null() => {}
                Recovery::Never if run["state"] == "failed" => bot.submit(client).await,
                _ if waits_for_a_person => {
                    client.post(&format!("{}/start", bot.route())).await;
                }
                _ => {
                    self.violations.insert(format!("run {} ended as {} {reason}", run["name"], run["state"]));
                }
            }
        }
    }

    /// Returns the ids of the bots that keep their instance for the whole drill.
    pub fn lasting(&self) -> Vec<String> {
        self.bots
            .iter()
            .filter(|bot| bot.recovery != Recovery::Never)
            .map(|bot| bot.instances[0].clone())
            .collect()
    }

    /// Returns the names of the bots that have no live container.
    pub fn down(&self, lifetimes: &[Lifetime]) -> Vec<&str> {
        let is_up = |bot: &Bot| {
            lifetimes
                .iter()
                .any(|lifetime| lifetime.end.is_none() && bot.instances.last() == Some(&lifetime.instance))
        };
        self.bots.iter().filter(|bot| !is_up(bot)).map(|bot| text(&bot.request["name"])).collect()
    }

    pub async fn stop(&self, client: &mut Client) {
        for bot in &self.bots {
            client.post(&format!("{}/stop", bot.route())).await.ok();
        }
    }

    /// Returns the unexpected ends, and each start at which a bot had lost its home folder or its log.
    pub async fn violations(self, client: &mut Client, lifetimes: &[Lifetime]) -> Vec<String> {
        let mut violations = Vec::from_iter(self.violations);
        for id in self.bots.iter().flat_map(|bot| &bot.instances) {
            let run = client.get(&format!("/api/instances/{id}")).await.ok();
            let mut starts = Vec::new();
            for attempt in items(&run["attempts"]) {
                let Some(lifetime) =
                    lifetimes.iter().find(|lifetime| attempt["containerName"] == lifetime.container)
                else {
                    continue;
                };
                let log =
                    client.get(&format!("/api/instances/{id}/logs?attempt={}", attempt["number"])).await.text;
                let count = log
                    .split_once("start number ")
                    .and_then(|(_, rest)| rest.split_once('.')?.0.parse().ok());
                let admits_loss = items(&run["events"]).iter().any(|event| {
                    let says = |words| text(&event["message"]).contains(words);
                    event["attempt"] == attempt["number"]
                        && (says("from a copy that is") || says("starts empty"))
                });
                starts.push(Start { lifetime, count, admits_loss });
            }
            violations.extend(judge::lost_state(&starts));
        }
        violations
    }
}

impl Bot {
    fn route(&self) -> String {
        format!("/api/instances/{}", self.instances.last().unwrap())
    }

    async fn submit(&mut self, client: &mut Client) {
        let key = format!("{}-{}", text(&self.request["name"]), self.instances.len());
        let reply = client.submit(&key, &self.request).await;
        if reply.status != 409 {
            self.instances.push(text(&reply.ok()["id"]).to_owned());
        }
    }
}
