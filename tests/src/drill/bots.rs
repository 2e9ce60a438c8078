//! The live bots. A person steps in only where cfleet has promised to wait for one.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::client::Client;
use super::judge::{self, Lifetime, Start};
use crate::{BUSYBOX, items, text};

/// Does as the console's stand-in does: it counts its starts in its home folder, and exits with 0 on SIGTERM.
const SCRIPT: &str = r#"trap "$1" TERM; cd; printf . >>starts; echo "This is start number $(wc -c <starts)."
    while :; do sleep 1 & wait; done"#;

struct Bot {
    request: Value,
    /// The latest is last. Only a bot that is submitted anew has more than one.
    instances: Vec<String>,
    healing: Healing,
}

#[derive(Clone, Copy, PartialEq)]
enum Healing {
    /// It has `--failover`.
    Always,
    /// It has `--restart`. After a reclaim, a person starts it again.
    UnlessReclaimed,
    /// After any end, a person submits it anew under the same name.
    Never,
}

pub struct Bots {
    bots: Vec<Bot>,
    violations: BTreeSet<String>,
}

impl Bots {
    pub async fn start(client: &mut Client) -> Self {
        let cbot = json!({"cbot": "demo", "account": 123, "symbol": "EURUSD", "period": "h1"});
        let plain = |on_sigterm| json!({"image": BUSYBOX, "args": ["sh", "-c", SCRIPT, "bot", on_sigterm]});
        let mut bots = Vec::new();
        for (name, mut request, healing) in [
            ("failover-cbot", cbot.clone(), Healing::Always),
            ("failover-plain", plain("exit 0"), Healing::Always),
            ("failover-stubborn", plain(""), Healing::Always),
            ("restart-cbot", cbot, Healing::UnlessReclaimed),
            ("bare-plain", plain("exit 0"), Healing::Never),
        ] {
            (request["kind"], request["name"]) = (json!("run"), json!(name));
            match healing {
                Healing::Always => request["onNodeLoss"] = json!("failover"),
                // With a limit of 0, anything that is taken for a crash ends the run.
                Healing::UnlessReclaimed => request["restart"] = json!({"limit": 0}),
                Healing::Never => {}
            }
            let mut bot = Bot { request, instances: Vec::new(), healing };
            bot.submit(client).await;
            bots.push(bot);
        }
        Self { bots, violations: BTreeSet::new() }
    }

    /// A start or a submission is never forced, so it must be refused for as long as it could double the bot.
    pub async fn tend(&mut self, client: &mut Client) {
        for bot in &mut self.bots {
            let run = client.get(&bot.route()).await.ok();
            let reason = run["failureReason"].as_str().unwrap_or_default();
            match bot.healing {
                _ if run["endedAt"].is_null() => {}
                Healing::Never if run["state"] == "failed" => bot.submit(client).await,
                Healing::UnlessReclaimed if judge::is_loss(reason) => {
                    client.post(&format!("{}/start", bot.route())).await;
                }
                _ => drop(
                    self.violations.insert(format!("run {} ended as {} {reason}", run["name"], run["state"])),
                ),
            }
        }
    }

    /// The names of the bots that have no live container.
    pub fn down(&self, lives: &[Lifetime]) -> Vec<&str> {
        let is_up = |bot: &Bot| {
            lives.iter().any(|life| life.end.is_none() && bot.instances.last() == Some(&life.instance))
        };
        self.bots.iter().filter(|bot| !is_up(bot)).map(|bot| text(&bot.request["name"])).collect()
    }

    pub async fn stop(&self, client: &mut Client) {
        for bot in &self.bots {
            client.post(&format!("{}/stop", bot.route())).await.ok();
        }
    }

    pub async fn violations(self, client: &mut Client, lives: &[Lifetime]) -> Vec<String> {
        let mut violations = Vec::from_iter(self.violations);
        for id in self.bots.iter().flat_map(|bot| &bot.instances) {
            let (run, mut starts) = (client.get(&format!("/api/instances/{id}")).await.ok(), Vec::new());
            for attempt in items(&run["attempts"]) {
                let Some(life) = lives.iter().find(|life| attempt["containerName"] == life.container) else {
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
                starts.push(Start { life, count, admits_loss });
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
