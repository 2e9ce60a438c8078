//! A seeded campaign of faults against three replicas that copy, judged by the simulated broker's ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use cfleet_broker_simulator::Conditions;
use cfleet_broker_simulator::brokers::{BROKERS, OPENING_PRICES};
use chrono::{DateTime, TimeDelta, Utc};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::faults::{ALL, Replica, Targets};
use super::judge::{Case, Violation};
use super::lock_out::LockOut;
use super::{Broker, Drawn};
use crate::{Api, Postgres, Rig, items, text};

pub const KINDS: usize = ALL.len();

const SOURCES: Range<i64> = 1001..1005;
const LOCKED_OUT: i64 = 2005;
const FAULTS_PER_ROUND: usize = 4;
/// After each round the sources rest, and the copies get this long to be right.
const PATIENCE: Duration = Duration::from_secs(45);
/// How long before a fault an order may have been decided and still be caught by it.
const FLIGHT_TIME: TimeDelta = TimeDelta::seconds(1);

#[derive(Default)]
pub struct Report {
    /// The sources' orders that filled.
    pub trades: usize,
    pub faults: BTreeMap<String, usize>,
    pub in_doubt: usize,
    /// The journal's entries, by action and status.
    pub entries: BTreeMap<String, usize>,
    /// With the destination's number.
    pub violations: BTreeSet<(i64, Violation)>,
    pub casualties: Vec<String>,
    /// The orders that the lock-out has skipped. `None` if it has not held.
    pub kept_out: Option<u64>,
}

struct Judge<'a> {
    broker: &'a Broker,
    api: Api,
    /// Each one's route, and its destinations with their rules.
    profiles: Vec<(String, [(i64, Drawn); 2])>,
    /// When faults struck that can catch an order in flight.
    windows: Vec<Range<DateTime<Utc>>>,
}

/// Goes on until there have been both that many trades and that many faults.
pub async fn run(seed: u64, trades: usize, faults: usize) -> Report {
    let rig = Rig::new().await;
    let mut postgres = Postgres::create(&rig.path("postgres-a"), rig.address()).await;
    let broker = &Broker::start(&rig, &format!("--accounts {}", SOURCES.count() + 1)).await;
    let mut replicas = Vec::new();
    for name in ["r0", "r1", "r2"] {
        replicas.push(Replica::start(&rig, &postgres, broker, name).await);
    }
    let (api, mut links, mut profiles) = (replicas[0].api.clone(), Vec::new(), Vec::new());
    for ctid in ["alpha", "beta", "gamma"] {
        links.push(broker.link(&api, ctid).await);
    }
    let mut random = Rng::with_seed(seed);
    for source in SOURCES {
        let drawn = [&BROKERS[1], &BROKERS[2]]
            .map(|broker| (broker.numbers + source % 1000, Drawn::new(&mut random, broker)));
        drawn.iter().for_each(|(account, drawn)| println!("{account}: {}", drawn.rules));
        let route = api.profile(source, &drawn.clone().map(|(account, drawn)| (account, drawn.rules))).await;
        api.steer(&route, "start").await;
        profiles.push((route, drawn));
    }
    let lock_out = LockOut::bring_about(LOCKED_OUT, &profiles[0].0, broker, &mut replicas).await;

    let (mut judge, mut report) = (Judge { broker, api, profiles, windows: Vec::new() }, Report::default());
    let (mut deck, began) = (Vec::new(), Instant::now());
    while report.trades < trades || report.faults.values().sum::<usize>() < faults {
        let trading = trade(broker, random.fork());
        let round = async {
            for _ in 0..FAULTS_PER_ROUND {
                if deck.is_empty() {
                    deck = ALL.to_vec();
                    random.shuffle(&mut deck);
                }
                let (fault, target) = (deck.remove(0), random.usize(..replicas.len()));
                let length = Duration::from_millis(random.u64(300..5000));
                println!("{:>5}s  {fault:?} on r{target} for {length:?}", began.elapsed().as_secs());
                // Every host has orders in flight when it strikes.
                for source in SOURCES {
                    broker.whim(source, random.u64(..)).await;
                }
                let (link, start) = (&links[random.usize(..links.len())], Utc::now());
                fault
                    .strike(
                        Targets { replica: &mut replicas[target], postgres: &mut postgres, broker, link },
                        length,
                    )
                    .await;
                judge.windows.extend(fault.can_catch_orders().then(|| start - FLIGHT_TIME..Utc::now()));
                *report.faults.entry(format!("{fault:?}")).or_default() += 1;
                sleep(Duration::from_millis(random.u64(500..2000))).await;
            }
        };
        tokio::select! { () = round => {}, () = trading => {} }
        judge.review(&mut report).await;
    }
    report.kept_out = lock_out.review(&judge.api, broker).await;
    report.casualties = replicas.iter_mut().filter_map(|replica| replica.process.casualty()).collect();
    if !report.is_clean() {
        rig.keep_logs().await;
    }
    report
}

async fn trade(broker: &Broker, mut random: Rng) {
    loop {
        let (source, offset) = (random.i64(SOURCES), random.i64(0..3) * 1000);
        match random.u8(..20) {
            0..2 => {
                let (market, price) = OPENING_PRICES[random.usize(..2)];
                broker.quote(source + offset, market, price * (1.0 + (random.f64() - 0.5) / 500.0)).await;
            }
            2 => {
                let conditions = Conditions { fills_in_parts: random.u8(..4) == 0, ..Conditions::default() };
                broker.set_conditions(source + offset, conditions).await;
            }
            _ => broker.whim(source, random.u64(..)).await,
        }
        sleep(Duration::from_millis(random.u64(..160))).await;
    }
}

impl Judge<'_> {
    /// Then dismisses what is in doubt, as a person would.
    async fn review(&self, report: &mut Report) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let (mut violations, mut doubts) = (BTreeSet::new(), Vec::new());
            let alarms = self.api.all("/api/events", "kind=copy.inDoubt").await;
            let lock_outs = self.api.all("/api/events", "kind=copy.lockedOut").await;
            (report.trades, report.in_doubt, report.entries) = (0, alarms.len(), BTreeMap::new());
            for (source, (route, drawn)) in SOURCES.zip(&self.profiles) {
                let ledger = self.broker.ledger(source).await;
                let orders = ledger.holdings.iter().flat_map(|holding| &holding.instructions);
                report.trades += orders.filter(|order| order.filled > 0).count();
                let profile = self.api.get(route).await.ok();
                for (destination, (account, drawn)) in items(&profile["destinations"]).iter().zip(drawn) {
                    let filter = format!("destinationId={}", text(&destination["id"]));
                    let (mut excused, mut found) = (BTreeSet::new(), Vec::new());
                    for entry in self.api.all(&format!("{route}/journal"), &filter).await {
                        let (status, trade) =
                            (text(&entry["status"]), entry["sourcePosition"].as_i64().unwrap());
                        *report.entries.entry(format!("{} {status}", text(&entry["action"]))).or_default() +=
                            1;
                        match status {
                            "inDoubt" | "dismissed" if self.is_explained(&entry, &alarms) => {
                                excused.insert(trade);
                            }
                            "inDoubt" | "dismissed" => {
                                found.push(Violation::Missed(trade, "no fault explains its doubt"))
                            }
                            "shadow" => drop(excused.insert(trade)),
                            "skipped" if drawn.explains(text(&entry["cause"])) => drop(excused.insert(trade)),
                            "sending" => found.push(Violation::Missed(trade, "its order is never settled")),
                            _ => {}
                        }
                        doubts.extend(
                            (status == "inDoubt").then(|| format!("{route}/journal/{}/resolve", entry["id"])),
                        );
                    }
                    if lock_outs
                        .iter()
                        .any(|event| text(&event["message"]).contains(&format!("account {account}:")))
                    {
                        excused.extend(ledger.holdings.iter().map(|original| original.id));
                    }
                    let (destination, factor) = (&self.broker.ledger(*account).await, drawn.factor);
                    found.extend(drawn.breaches(&self.broker.ledger(source).await, destination));
                    found.extend(
                        Case { source: &ledger, destination, factor, excused: &excused }.violations(),
                    );
                    violations.extend(found.into_iter().map(|violation| (*account, violation)));
                }
            }
            let is_pending = |found: &(_, Violation)| {
                matches!(found.1, Violation::Missed(..)) && !report.violations.contains(found)
            };
            if !violations.iter().any(is_pending) || Instant::now() > deadline {
                report.violations.extend(violations);
                for route in doubts {
                    self.api.post(&route, json!({})).await;
                }
                return;
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// Whether a fault caught the order in flight, and an event told the user.
    fn is_explained(&self, entry: &Value, alarms: &[Value]) -> bool {
        let (at, naming) =
            (text(&entry["at"]).parse::<DateTime<Utc>>().unwrap(), format!("entry {},", entry["id"]));
        self.windows.iter().any(|window| window.contains(&at))
            && alarms.iter().any(|alarm| text(&alarm["message"]).contains(&naming))
    }
}

impl Report {
    pub fn is_clean(&self) -> bool {
        self.violations.is_empty() && self.casualties.is_empty() && self.kept_out.is_some()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (title, counts) in [("faults", &self.faults), ("journal entries", &self.entries)] {
            writeln!(f, "\n{} {title}", counts.values().sum::<usize>())?;
            counts.iter().try_for_each(|(what, count)| writeln!(f, "{count:>6}  {what}"))?;
        }
        self.casualties.iter().try_for_each(|casualty| writeln!(f, "{casualty}"))?;
        self.violations
            .iter()
            .try_for_each(|(account, violation)| writeln!(f, "{account}: {violation:?}"))?;
        match self.kept_out {
            Some(count) => writeln!(
                f,
                "\nThe lock-out of {LOCKED_OUT} survived kill -9 of its host and every later fault, and skipped {count} orders"
            )?,
            None => writeln!(f, "\nThe lock-out of {LOCKED_OUT} did not hold")?,
        }
        let count =
            |is_kind: fn(&Violation) -> bool| self.violations.iter().filter(|(_, one)| is_kind(one)).count();
        let (duplicated, missed) = (
            count(|one| matches!(one, Violation::Duplicated(..))),
            count(|one| matches!(one, Violation::Missed(..))),
        );
        let (faults, forbidden) =
            (self.faults.values().sum::<usize>(), self.violations.len() - duplicated - missed);
        let Self { trades, in_doubt, .. } = self;
        writeln!(
            f,
            "{trades} trades, {faults} faults, {in_doubt} in doubt, {duplicated} duplicated, {missed} missed, {forbidden} forbidden"
        )
    }
}
