//! Gathers the drill's ledgers, journals and notifications, and has them judged.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::drill::Report;
use super::judge::{Case, Exemptions, Verdict, Violation};
use super::{Broker, RandomRules};
use crate::{Api, items, text};

/// After each round the sources rest, and the copies get this long to be right. It covers the longest back-off.
const SETTLING_TIMEOUT: Duration = Duration::from_secs(60);

/// A running profile of the drill.
pub struct Profile {
    /// The number of the source account.
    pub source: i64,
    /// The profile's route in the API.
    pub route: String,
    /// The number and the rules of each destination, in the order in which they were added.
    pub destinations: [(i64, RandomRules); 2],
}

/// Judges all of the drill's profiles between rounds of faults.
pub struct Reviewer<'a> {
    /// The simulator, whose ledgers say what has really happened.
    pub broker: &'a Broker,
    /// The owner's client, which reads the journals and the notifications.
    pub api: Api,
    /// The profiles to be judged.
    pub profiles: Vec<Profile>,
    /// The periods of the faults that can catch an order in flight. Only these can explain an order in doubt.
    pub fault_windows: Vec<Range<DateTime<Utc>>>,
}

/// What one look at all profiles has found.
#[derive(Default)]
struct Findings {
    violations: BTreeSet<(i64, Violation)>,
    silences: BTreeSet<(i64, Violation)>,
    /// The routes that dismiss the orders in doubt.
    resolve_routes: Vec<String>,
    trades: usize,
    entries: BTreeMap<String, usize>,
}

impl Reviewer<'_> {
    /// Waits for the copies to be right, and then dismisses what is in doubt, as a person would.
    pub async fn review(&self, report: &mut Report) {
        let deadline = Instant::now() + SETTLING_TIMEOUT;
        let findings = loop {
            let findings = self.examine().await;
            if findings.violations.is_subset(&report.violations) || Instant::now() > deadline {
                break findings;
            }
            sleep(Duration::from_millis(500)).await;
        };
        report.trades = findings.trades;
        report.entries = findings.entries;
        report.in_doubt = self.api.count_events("copy.inDoubt").await;
        report.violations.extend(findings.violations);
        for route in findings.resolve_routes {
            self.api.post(&route, json!({})).await;
        }
    }

    /// Returns the copies that are wrong now without their user having been notified.
    pub async fn silences(&self) -> BTreeSet<(i64, Violation)> {
        self.examine().await.silences
    }

    async fn examine(&self) -> Findings {
        let mut findings = Findings::default();
        let notifications = self.api.all("/api/notifications", "").await;
        let naming = |account: i64| {
            let messages = notifications.iter().map(|one| text(&one["message"]).to_owned());
            Vec::from_iter(messages.filter(|message| names_account(message, account)))
        };
        for Profile { source, route, destinations } in &self.profiles {
            let ledger = self.broker.ledger(*source).await;
            let orders = ledger.holdings.iter().flat_map(|holding| &holding.instructions);
            findings.trades += orders.filter(|order| order.filled > 0).count();
            let profile = self.api.get(route).await.ok();
            for (shown, (account, drawn)) in items(&profile["destinations"]).iter().zip(destinations) {
                let notifications = &naming(*account);
                let filter = format!("destinationId={}", text(&shown["id"]));
                let journal = self.api.all(&format!("{route}/journal"), &filter).await;
                let (mut exemptions, mut found) = self.read_journal(&journal, drawn, notifications);
                for entry in &journal {
                    let outcome = format!("{} {}", text(&entry["action"]), text(&entry["status"]));
                    *findings.entries.entry(outcome).or_default() += 1;
                    if entry["status"] == "inDoubt" {
                        findings.resolve_routes.push(format!("{route}/journal/{}/resolve", entry["id"]));
                    }
                }
                if notifications.iter().any(|message| message.contains("Locked out")) {
                    exemptions.exempt.extend(ledger.holdings.iter().map(|original| original.id));
                }
                let destination = &self.broker.ledger(*account).await;
                found.extend(drawn.breaches(&self.broker.ledger(*source).await, destination));
                let case = Case {
                    source: &ledger,
                    destination,
                    rules: &drawn.rules,
                    factor: drawn.factor,
                    exemptions: &exemptions,
                    notifications,
                };
                found.extend(case.violations());
                findings.violations.extend(found.into_iter().map(|violation| (*account, violation)));
                if !is_known_to_be_down(notifications) && !is_known_to_be_down(&naming(*source)) {
                    findings
                        .silences
                        .extend(case.silences().into_iter().map(|violation| (*account, violation)));
                }
            }
        }
        findings
    }

    /// Returns what a destination's journal explains, and the entries that are violations in themselves.
    fn read_journal(
        &self,
        journal: &[Value],
        drawn: &RandomRules,
        notifications: &[String],
    ) -> (Exemptions, Vec<Violation>) {
        let mut exemptions = Exemptions::default();
        let mut found = Vec::new();
        for entry in journal {
            let status = text(&entry["status"]);
            let trade = entry["sourcePosition"].as_i64().unwrap();
            let missed = |how| Violation { verdict: Verdict::Missed, trade, how };
            let at = text(&entry["at"]).parse::<DateTime<Utc>>().unwrap();
            let is_in_fault = self.fault_windows.iter().any(|window| window.contains(&at));
            let is_notified =
                || notifications.iter().any(|message| message.contains(&format!("entry {},", entry["id"])));
            let is_exempt = match status {
                "inDoubt" | "dismissed" if is_in_fault && is_notified() => true,
                "inDoubt" | "dismissed" if is_in_fault => {
                    found.push(missed("its doubt was not reported"));
                    false
                }
                "inDoubt" | "dismissed" => {
                    println!("In doubt outside every fault: {entry}");
                    found.push(missed("no fault explains its doubt"));
                    false
                }
                "shadow" => true,
                "skipped" => drawn.explains(text(&entry["cause"])),
                "sending" => {
                    found.push(missed("its order is never settled"));
                    false
                }
                _ => false,
            };
            if is_exempt {
                exemptions.exempt.insert(trade);
            }
            let reason = entry["reason"].as_str().unwrap_or_default();
            exemptions.note_shortfall(trade, text(&entry["action"]), status, reason);
            // A fault can delay any host's change of levels, or keep it out of the journal.
            if !self.fault_windows.is_empty() {
                exemptions.changed_levels.insert(trade);
            }
        }
        (exemptions, found)
    }
}

fn names_account(message: &str, account: i64) -> bool {
    let after_profile = message.split_once("account").map_or("", |(_, rest)| rest);
    after_profile.split(|c: char| !c.is_ascii_digit()).any(|number| number == account.to_string())
}

/// Returns whether the latest notification about an account's connection says that it is down. The newest message must
/// come first.
pub fn is_known_to_be_down(notifications: &[String]) -> bool {
    let latest = notifications.iter().find(|message| message.contains("be read"));
    latest.is_some_and(|message| message.contains("cannot be read"))
}
