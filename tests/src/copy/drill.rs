//! The copy drill. It injects a seeded series of faults while three replicas copy trades, and judges the outcome by the
//! simulated broker's ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use cfleet_broker_simulator::Conditions;
use cfleet_broker_simulator::brokers::{BROKERS, OPENING_PRICES};
use chrono::{TimeDelta, Utc};
use fastrand::Rng;
use tokio::time::{Instant, sleep};

use super::faults::{ALL, Replica, Targets};
use super::judge::{Verdict, Violation};
use super::lock_out::LockOut;
use super::review::{Profile, Reviewer};
use super::trouble::{refusing_broker, rough_market};
use super::watched::Guarded;
use super::{Broker, RandomRules};
use crate::{Postgres, Rig};
use serde_json::json;

/// The number of kinds of fault, a broker's outage included.
pub const KINDS: usize = ALL.len() + 1;
/// The numbers of the source accounts. Each has a profile with two destinations.
const SOURCES: Range<i64> = 1001..1005;
/// The number of the destination that a guard locks out at the start.
const LOCKED_OUT: i64 = 2005;
/// The watched accounts whose guards are tried in each round. They take no part in copying.
const GUARDED: Guarded = Guarded { losing: 3005, surviving: 1005 };

const FAULTS_PER_ROUND: usize = 4;
/// An order that was decided this long before a fault may still be caught by it.
const FLIGHT_TIME: TimeDelta = TimeDelta::seconds(1);
/// A copy may be wrong for this long before its user must have been notified.
const NOTIFICATION_DEADLINE: Duration = Duration::from_secs(30);

/// The outcome of a drill. It is displayed as the summary that the drill prints.
#[derive(Default)]
pub struct Report {
    /// The number of the sources' orders that filled.
    pub trades: usize,
    /// The number of faults that were injected, by kind.
    pub faults: BTreeMap<String, usize>,
    /// The number of orders whose outcome cfleet could not find out.
    pub in_doubt: usize,
    /// The number of journal entries, by action and status.
    pub entries: BTreeMap<String, usize>,
    /// The wrong copies, each with the number of its destination account.
    pub violations: BTreeSet<(i64, Violation)>,
    /// A line for each replica that has panicked or exited by itself.
    pub crash_reports: Vec<String>,
    /// The number of orders that the lock-out has skipped. It is absent if the lock-out did not last.
    pub skipped_by_lock_out: Option<u64>,
    /// How often a watched account has passed its limit during a fault.
    pub guard_trips: usize,
    /// A line for each watched account whose figures were wrong, and for each guard that acted wrongly.
    pub wrong_accounts: Vec<String>,
}

/// Runs the drill until there have been both that many trades and that many faults.
pub async fn run(seed: u64, trades: usize, faults: usize) -> Report {
    let rig = Rig::new().await;
    let mut postgres = Postgres::create(&rig.path("postgres-a"), rig.address()).await;
    let broker = &Broker::start(&rig, &format!("--accounts {} --seed {seed}", SOURCES.count() + 1)).await;
    let mut replicas = Vec::new();
    for name in ["r0", "r1", "r2"] {
        replicas.push(Replica::start(&rig, &postgres, broker, name).await);
    }
    let api = replicas[0].api.clone();
    let mut links = Vec::new();
    let mut profiles = Vec::new();
    for ctid in ["alpha", "beta", "gamma"] {
        links.push(broker.link(&api, ctid).await);
    }
    let mut random = Rng::with_seed(seed);
    for source in SOURCES {
        let destinations = [&BROKERS[1], &BROKERS[2]]
            .map(|broker| (broker.numbers + source % 1000, RandomRules::new(&mut random, broker)));
        destinations.iter().for_each(|(account, drawn)| println!("{account}: {}", drawn.rules));
        let route =
            api.profile(source, &destinations.clone().map(|(account, drawn)| (account, drawn.rules))).await;
        api.command_profile(&route, "start").await;
        profiles.push(Profile { source, route, destinations });
    }
    let lock_out = LockOut::trigger(LOCKED_OUT, &profiles[0].route, broker, &mut replicas).await;

    let api = replicas[0].api.clone();
    let watched = Vec::from_iter(accounts());
    for account in &watched {
        api.put(&format!("/api/trading-accounts/{account}/watch"), json!({})).await.ok();
    }
    GUARDED.watch(&api, broker).await;
    let mut reviewer = Reviewer { broker, api, profiles, fault_windows: Vec::new() };
    let mut report = Report::default();
    let mut remaining = Vec::new();
    let began = Instant::now();
    while report.trades < trades || report.faults.values().sum::<usize>() < faults {
        if remaining.is_empty() {
            remaining = ALL.to_vec();
            random.shuffle(&mut remaining);
            println!(
                "{:>5}s  Brokers refuse accounts for {NOTIFICATION_DEADLINE:?}",
                began.elapsed().as_secs()
            );
            refuse_accounts(&reviewer, &mut random, &mut report).await;
            *report.faults.entry("Outage".into()).or_default() += 1;
        }
        GUARDED.arm(&reviewer.api, broker).await;
        let trading = trade(broker, random.fork());
        let round = async {
            let count = FAULTS_PER_ROUND.min(remaining.len());
            let tripping = random.usize(..count);
            for (index, fault) in remaining.drain(..count).enumerate() {
                let target = random.usize(..replicas.len());
                let length = Duration::from_millis(random.u64(300..5000));
                println!("{:>5}s  {fault:?} on r{target} for {length:?}", began.elapsed().as_secs());
                // The sources trade first, so that every host has orders in flight when the fault begins.
                for source in SOURCES {
                    broker.random_action(source, random.u64(..)).await;
                }
                let link = &links[random.usize(..links.len())];
                let start = Utc::now();
                let targets =
                    Targets { replica: &mut replicas[target], postgres: &mut postgres, broker, link };
                let trip = async {
                    if index == tripping {
                        sleep(length / 10).await;
                        GUARDED.trip(broker).await;
                    }
                };
                tokio::join!(fault.inject(targets, length), trip);
                if fault.can_catch_orders() {
                    reviewer.fault_windows.push(start - FLIGHT_TIME..Utc::now());
                }
                *report.faults.entry(format!("{fault:?}")).or_default() += 1;
                sleep(Duration::from_millis(random.u64(500..2000))).await;
            }
        };
        tokio::select! { () = round => {}, () = trading => {} }
        restore_accounts(broker).await;
        reviewer.review(&mut report).await;
        report.guard_trips += 1;
        report
            .wrong_accounts
            .extend(GUARDED.review(&reviewer.api, broker, &watched, report.guard_trips).await);
    }
    report.skipped_by_lock_out = lock_out.review(&reviewer.api, broker).await;
    report.crash_reports = replicas.iter_mut().filter_map(|replica| replica.process.crash_report()).collect();
    if !report.is_clean() {
        rig.keep_logs().await;
    }
    report
}

/// Returns the numbers of all sources, and of their destinations other than [`LOCKED_OUT`].
fn accounts() -> impl Iterator<Item = i64> {
    BROKERS.iter().flat_map(|broker| SOURCES.map(|source| broker.numbers + source % 1000))
}

/// Trades, moves prices and changes the brokers' conditions at random. It never returns.
async fn trade(broker: &Broker, mut random: Rng) {
    loop {
        let source = random.i64(SOURCES);
        let account = random.choice(Vec::from_iter(accounts())).unwrap();
        match random.u8(..40) {
            0..4 => {
                let (market, price) = OPENING_PRICES[random.usize(..3)];
                broker.quote(account, market, price * (1.0 + (random.f64() - 0.5) / 500.0)).await;
            }
            4..7 => broker.set_conditions(account, rough_market(&mut random)).await,
            7 if !SOURCES.contains(&account) => {
                broker.set_conditions(account, refusing_broker(&mut random)).await
            }
            8 => broker.transfer(account, random.i64(-2000..2000)).await,
            9 => broker.charge_swap(account, random.i64(-50..20)).await,
            _ => broker.random_action(source, random.u64(..)).await,
        }
        sleep(Duration::from_millis(random.u64(..160))).await;
    }
}

/// Has brokers refuse about half of the accounts while the sources trade. Users must then be notified within
/// [`NOTIFICATION_DEADLINE`].
async fn refuse_accounts(reviewer: &Reviewer<'_>, random: &mut Rng, report: &mut Report) {
    let broker = reviewer.broker;
    // The first burst gives the accounts positions to be wrong about.
    trade_burst(broker, random).await;
    for account in accounts() {
        if random.bool() {
            broker.set_conditions(account, refusing_broker(random)).await;
        }
    }
    trade_burst(broker, random).await;
    let wrong_before = reviewer.silences().await;
    sleep(NOTIFICATION_DEADLINE).await;
    report.violations.extend(&reviewer.silences().await & &wrong_before);
    restore_accounts(broker).await;
}

/// Has the sources take 40 random actions in quick succession.
async fn trade_burst(broker: &Broker, random: &mut Rng) {
    for source in SOURCES.cycle().take(40) {
        broker.random_action(source, random.u64(..)).await;
        sleep(Duration::from_millis(random.u64(..80))).await;
    }
}

async fn restore_accounts(broker: &Broker) {
    for account in accounts() {
        broker.set_conditions(account, Conditions::default()).await;
    }
}

impl Report {
    /// Returns whether the drill has passed.
    pub fn is_clean(&self) -> bool {
        self.violations.is_empty()
            && self.crash_reports.is_empty()
            && self.wrong_accounts.is_empty()
            && self.skipped_by_lock_out.is_some()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (title, counts) in [("faults", &self.faults), ("journal entries", &self.entries)] {
            writeln!(f, "\n{} {title}", counts.values().sum::<usize>())?;
            counts.iter().try_for_each(|(what, count)| writeln!(f, "{count:>6}  {what}"))?;
        }
        self.crash_reports.iter().chain(&self.wrong_accounts).try_for_each(|line| writeln!(f, "{line}"))?;
        for (account, Violation { verdict, trade, how }) in &self.violations {
            writeln!(f, "{account}: {verdict:?}: position {trade}: {how}")?;
        }
        match self.skipped_by_lock_out {
            Some(count) => writeln!(
                f,
                "\nThe lock-out of {LOCKED_OUT} survived kill -9 of its host and every later fault, \
                 and skipped {count} orders"
            )?,
            None => writeln!(f, "\nThe lock-out of {LOCKED_OUT} did not hold")?,
        }
        writeln!(
            f,
            "{} guards tripped during a fault, {} wrong accounts",
            self.guard_trips,
            self.wrong_accounts.len()
        )?;
        let faults = self.faults.values().sum::<usize>();
        write!(f, "{} trades, {faults} faults, {} in doubt", self.trades, self.in_doubt)?;
        for verdict in
            [Verdict::Duplicated, Verdict::Missed, Verdict::Forbidden, Verdict::Unprotected, Verdict::Silent]
        {
            let count = self.violations.iter().filter(|(_, violation)| violation.verdict == verdict).count();
            write!(f, ", {count} {}", format!("{verdict:?}").to_lowercase())?;
        }
        writeln!(f)
    }
}
