//! The cluster drill. It injects a seeded series of faults under steady work, and judges the outcome by Docker's own
//! record.

mod backtests;
mod bots;
mod changes;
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
use self::changes::Changes;
use self::client::Client;
use self::cluster::{Cluster, SLOTS};
use self::faults::FaultSchedule;
pub use self::faults::KINDS;
use self::record::Lifetime;
use crate::{Rig, items, text};

/// After this many rounds of faults, every bot must come back. Until then, faults also happen during recoveries.
const ROUNDS_IN_A_ROW: usize = 4;
/// The bots get this long to come back, which is twice the longest pause before a restart.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);
/// At the end, all instances get this long to end and to have their containers removed.
const SETTLING_TIMEOUT: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(300);

/// The outcome of a drill. It is displayed as the summary that the drill prints.
pub struct Report {
    /// The number of faults that were injected, by kind.
    pub faults: BTreeMap<String, usize>,
    /// The number of containers that ran.
    pub containers: usize,
    /// The number of attempts that ended, by the instance's kind and the reason.
    pub endings: BTreeMap<String, usize>,
    /// A line for each broken guarantee. The drill has passed if there is none.
    pub violations: Vec<String>,
}

/// Runs the drill until at least that many faults have been injected. The seed fixes which faults happen, where and for
/// how long. It does not fix the timing of threads, so two runs can still differ.
pub async fn run(seed: u64, faults: usize) -> Report {
    let rig = Rig::new().await;
    let (mut cluster, api) = Cluster::start(&rig).await;
    let mut client = Client::new(&api, cluster.replica_urls(), seed);
    let mut bots = Bots::start(&mut client).await;
    let mut backtests = Backtests::new(seed);
    let mut schedule = FaultSchedule::new(seed);
    let mut injected = BTreeMap::new();
    let began = Instant::now();
    let mut violations = await_bots(&mut bots, &mut client, &cluster).await;
    let mut changes = Changes::start(&mut client, bots.lasting(), faults).await;
    while injected.values().sum::<usize>() < faults {
        let faults_ended = CancellationToken::new();
        let injection = async {
            for _ in 0..ROUNDS_IN_A_ROW {
                let round = schedule.next_round();
                println!("{:>5}s  {round}", began.elapsed().as_secs());
                for kind in round.kinds() {
                    *injected.entry(kind).or_default() += 1;
                }
                round.inject(&mut cluster).await;
                sleep(Duration::from_millis(500)).await;
                if injected.values().sum::<usize>() >= faults {
                    break;
                }
            }
            faults_ended.cancel();
        };
        let work = async {
            while !faults_ended.is_cancelled() {
                backtests.top_up(&mut client).await;
                changes.top_up(&mut client).await;
                changes.recover(&mut client).await;
                bots.recover(&mut client).await;
                sleep(POLL).await;
            }
        };
        tokio::join!(injection, work);
        violations.extend(await_bots(&mut bots, &mut client, &cluster).await);
    }

    changes.finish_rollouts(&mut client).await;
    let stopped_at = Utc::now();
    changes.stop(&mut client).await;
    let instances = settle(&bots, &mut client).await;
    let lifetimes = cluster.lifetimes().await;
    let unsettled =
        instances.iter().filter(|one| !is_settled(one, |attempt| is_lost_start(attempt, &lifetimes)));
    violations.extend(unsettled.map(|one| format!("never settled: {one}")));
    violations.extend(judge::violations(&lifetimes, &instances, SLOTS));
    let notifications = client.all("/api/notifications").await;
    let unplanned = changes::unplanned(&lifetimes, &instances, &notifications);
    violations.extend(judge::unreported_ends(&unplanned, &notifications, stopped_at));
    violations.extend(changes.violations(&mut client, &lifetimes, stopped_at).await);
    violations.extend(bots.violations(&mut client, &lifetimes).await);
    violations.extend(backtests.violations(&mut client, &instances).await);
    violations.extend(cluster.database.primary.miscount().await);
    violations.extend(cluster.crash_reports());
    if !violations.is_empty() {
        print_timelines(&mut client, &instances, &violations.join("\n")).await;
        rig.keep_logs().await;
    }
    Report { faults: injected, containers: lifetimes.len(), endings: judge::endings(&instances), violations }
}

/// Prints the timeline of each instance that the violations name, or of which they name a container.
async fn print_timelines(client: &mut Client, instances: &[Value], violations: &str) {
    for instance in instances {
        let containers = items(&instance["attempts"]).iter().map(|attempt| &attempt["containerName"]);
        if containers.chain([&instance["id"]]).any(|name| violations.contains(text(name))) {
            let shown = client.get(&format!("/api/instances/{}", text(&instance["id"]))).await.ok();
            println!("\n{}: {}", shown["name"], shown["attempts"]);
            for event in items(&shown["events"]) {
                println!("{} {} {}", event["at"], event["attempt"], event["message"]);
            }
        }
    }
}

/// Waits until Docker has a live container for every bot, and returns a violation for each that gets none.
async fn await_bots(bots: &mut Bots, client: &mut Client, cluster: &Cluster) -> Vec<String> {
    let began = Instant::now();
    loop {
        bots.recover(client).await;
        let down = bots.down(&cluster.lifetimes().await);
        if down.is_empty() || began.elapsed() > RECOVERY_TIMEOUT {
            let violation = |name| format!("run {name} was still down {RECOVERY_TIMEOUT:?} after the faults");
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
        if instances.iter().all(|one| is_settled(one, |_| false)) || began.elapsed() > SETTLING_TIMEOUT {
            return instances;
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// Whether the instance has ended, and each of its attempts has had its container removed or is excused.
fn is_settled(instance: &Value, is_excused: impl Fn(&Value) -> bool) -> bool {
    let is_done = |attempt: &Value| attempt["container"] == "removed" || is_excused(attempt);
    !instance["endedAt"].is_null() && items(&instance["attempts"]).iter().all(is_done)
}

/// Whether the attempt's container never ran, and no agent can vouch for that, because the one that was sent its start
/// has lost its data folder.
fn is_lost_start(attempt: &Value, lifetimes: &[Lifetime]) -> bool {
    attempt["container"] == "missing" && lifetimes.iter().all(|ran| attempt["containerName"] != ran.container)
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
