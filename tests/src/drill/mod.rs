//! A seeded campaign of faults under steady work, judged by Docker's own record.

mod backtests;
mod bots;
mod client;
mod cluster;
mod faults;
pub mod judge;
mod node_faults;
mod record;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use chrono::Utc;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::backtests::Backtests;
use self::bots::Bots;
use self::client::Client;
use self::cluster::{Cluster, SLOTS};
use self::faults::Deck;
pub use self::faults::KINDS;
use crate::{Rig, items};

/// After this many rounds of faults, every bot must come back. Until then, faults also strike during recoveries.
const ROUNDS_IN_A_ROW: usize = 4;
/// Twice the longest pause before a restart.
const HEALING_TIME: Duration = Duration::from_secs(120);
const SETTLING_TIME: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(300);

pub struct Report {
    pub faults: BTreeMap<String, usize>,
    pub containers: usize,
    /// How the attempts ended, by reason.
    pub endings: BTreeMap<String, usize>,
    pub violations: Vec<String>,
}

/// The seed fixes which faults strike, where and for how long. Thread timing is the machine's.
pub async fn run(seed: u64, faults: usize) -> Report {
    let rig = Rig::new().await;
    let (mut cluster, api) = Cluster::start(&rig).await;
    let mut client = Client::new(&api, cluster.replica_urls(), seed);
    let (mut bots, mut backtests) = (Bots::start(&mut client).await, Backtests::new(seed));
    let (mut deck, mut struck, began) = (Deck::new(seed), BTreeMap::new(), Instant::now());
    let mut violations = await_bots(&mut bots, &mut client, &cluster).await;
    while struck.values().sum::<usize>() < faults {
        let calm = CancellationToken::new();
        let campaign = async {
            for _ in 0..ROUNDS_IN_A_ROW {
                let round = deck.deal();
                println!("{:>5}s  {round}", began.elapsed().as_secs());
                round.kinds().for_each(|kind| *struck.entry(kind).or_default() += 1);
                round.play(&mut cluster).await;
                sleep(Duration::from_millis(500)).await;
                if struck.values().sum::<usize>() >= faults {
                    break;
                }
            }
            calm.cancel();
        };
        let work = async {
            while !calm.is_cancelled() {
                backtests.top_up(&mut client).await;
                bots.tend(&mut client).await;
                sleep(POLL).await;
            }
        };
        tokio::join!(campaign, work);
        violations.extend(await_bots(&mut bots, &mut client, &cluster).await);
    }

    let stopped_at = Utc::now();
    let instances = settle(&bots, &mut client).await;
    violations
        .extend(instances.iter().filter(|one| !is_settled(one)).map(|one| format!("never settled: {one}")));
    let lives = cluster.lives().await;
    violations.extend(judge::violations(&lives, &instances, SLOTS));
    violations.extend(judge::silences(&lives, &client.all("/api/notifications").await, stopped_at));
    violations.extend(bots.violations(&mut client, &lives).await);
    violations.extend(backtests.violations(&mut client, &instances).await);
    violations.extend(cluster.database.primary.miscount().await);
    violations.extend(cluster.crash_reports());
    if !violations.is_empty() {
        rig.keep_logs().await;
    }
    Report { faults: struck, containers: lives.len(), endings: judge::endings(&instances), violations }
}

/// Waits until Docker has a live container for every bot, and returns a violation for each that gets none.
async fn await_bots(bots: &mut Bots, client: &mut Client, cluster: &Cluster) -> Vec<String> {
    let began = Instant::now();
    loop {
        bots.tend(client).await;
        let down = bots.down(&cluster.lives().await);
        if down.is_empty() || began.elapsed() > HEALING_TIME {
            let violation = |name| format!("run {name} was still down {HEALING_TIME:?} after the faults");
            return down.into_iter().map(violation).collect();
        }
        sleep(POLL).await;
    }
}

/// Stops the bots, lets everything end, and returns all instances.
async fn settle(bots: &Bots, client: &mut Client) -> Vec<Value> {
    let began = Instant::now();
    loop {
        bots.stop(client).await;
        let instances = client.all("/api/instances").await;
        if instances.iter().all(is_settled) || began.elapsed() > SETTLING_TIME {
            return instances;
        }
        sleep(Duration::from_secs(1)).await;
    }
}

fn is_settled(instance: &Value) -> bool {
    let is_removed = |attempt: &Value| attempt["container"] == "removed";
    !instance["endedAt"].is_null() && items(&instance["attempts"]).iter().all(is_removed)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (title, counts) in [("faults", &self.faults), ("attempts", &self.endings)] {
            writeln!(f, "\n{} {title}", counts.values().sum::<usize>())?;
            counts.iter().try_for_each(|(what, count)| writeln!(f, "{count:>6}  {what}"))?;
        }
        writeln!(f, "\n{} containers ran\n{} violations", self.containers, self.violations.len())?;
        self.violations.iter().try_for_each(|violation| writeln!(f, "  {violation}"))
    }
}
