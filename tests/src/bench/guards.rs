//! Hundreds of watched accounts on one connection to the simulated broker: what they ask of it at rest, and how soon a
//! guard closes a position.

use std::ops::Range;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::time::sleep;

use super::floor::Floor;
use super::samples::{Samples, heading, spread};
use super::usage::Usage;
use super::{rig, until_at_last};
use crate::Rig;
use crate::copy::Broker;

const ACCOUNTS: Range<i64> = 1001..1501;
/// This many of the accounts reach their limit, one after the other.
const BREACHES: usize = 250;
/// A lock-out takes many requests. At twice this pace the connection is at the broker's limit, and closes wait for it.
const PAUSE_AFTER_BREACH: Duration = Duration::from_millis(1200);
const REST_ROUNDS: u32 = 4;
const REST_ROUND: Duration = Duration::from_secs(20);
const REQUESTS_PER_SECOND: f64 = 50.0;

/// Prints the share of the request limit that the accounts use at rest, and the time from a tick to a guard's close.
pub async fn guards() {
    let rig = rig().await;
    let count = ACCOUNTS.count();
    // Every account gets a tick twice a second.
    let broker = Broker::start(&rig, &format!("--accounts {count} --moving-prices")).await;
    let (replica, api) = broker.replica(&rig, "r0", &[]).await;
    broker.link(&api, "alpha").await;
    for account in ACCOUNTS {
        broker.open(account, "EURUSD", 10_000_000).await;
    }
    let began = Instant::now();
    watch_all(&rig).await;
    let start_up = began.elapsed();

    let requests = async || broker.tally().await.requests.values().sum::<usize>() as f64;
    let usage = || [replica.id(), rig.postgres.id()].map(|root| Usage::of(&[root]));
    let before = usage();
    let mut shares = Vec::new();
    for _ in 0..REST_ROUNDS {
        let earlier = requests().await;
        sleep(REST_ROUND).await;
        shares.push(share_of_limit(requests().await - earlier, REST_ROUND));
    }
    let after = usage();
    let [own_cpu, postgres_cpu] = [0, 1].map(|index| {
        (after[index].cpu_seconds - before[index].cpu_seconds) / (REST_ROUND * REST_ROUNDS).as_secs_f64()
            * 100.0
    });
    let blind_at_rest =
        rig.postgres.query("select count(*) from watched_accounts where is_reported_unguarded").await;

    let least = Floor::connect(&rig, &broker).await;
    let [mut floor, mut own] = <[Samples; 2]>::default();
    let (began, earlier) = (Instant::now(), requests().await);
    for account in ACCOUNTS.take(BREACHES) {
        sleep(PAUSE_AFTER_BREACH / 4).await;
        floor.0.push(least.measure(2).await);
        sleep(PAUSE_AFTER_BREACH / 4).await;
        broker.quote(account, "EURUSD", 0.9).await;
        sleep(PAUSE_AFTER_BREACH / 2).await;
        let close =
            crate::eventually("a guard closes", async || broker.tally().await.reactions.first().copied());
        own.0.push(close.await);
    }

    let share_in_breaches = share_of_limit(requests().await - earlier, began.elapsed());

    heading(&[&format!("With {count} watched accounts"), "Floor", "cfleet"]);
    for percent in [50, 99] {
        let own = own.against(&floor, percent);
        println!(
            "| From a tick past a limit to the first close, p{percent} | {} | {own} |",
            floor.in_words(percent)
        );
    }
    let share = shares.iter().sum::<f64>() / shares.len() as f64;
    println!("| Share of the request limit at rest | | {share:.1}% ({}) |", spread(&shares, 1));
    println!("| The same while accounts reach their limits | | {share_in_breaches:.1}% |");
    println!("| Time until the last of them is guarded | | {:.0} s |", start_up.as_secs_f64());
    println!("| CPU at rest: cfleetd, Postgres | | {own_cpu:.1}%, {postgres_cpu:.1}% of a core |");
    println!("| Memory (PSS) of cfleetd | | {:.0} MiB |", after[0].pss_mib);
    println!(
        "| Blind guards, and requests over the limit | | {blind_at_rest}, {} |",
        broker.tally().await.over_limit
    );
}

/// Returns what percentage of the broker's limit that many requests are, in that time.
fn share_of_limit(requests: f64, time: Duration) -> f64 {
    requests / time.as_secs_f64() / REQUESTS_PER_SECOND * 100.0
}

/// Watches the accounts as if that had begun long ago, with their past deals stored, and waits until all are guarded.
async fn watch_all(rig: &Rig) {
    let guards = json!({"dailyLoss": "10%"});
    let watch = format!(
        "insert into account_figures (account_id, history)
         select id, jsonb_build_object('first', now(), 'since', now(), 'version', 1) from broker_accounts;
         insert into watched_accounts (id, state, guards, has_limits)
         select id, 'running', '{guards}', true from broker_accounts"
    );
    rig.postgres.query(&watch).await;
    let ready = "select count(*) from watched_accounts join account_figures on account_id = id
                 where guard_problem is null and guard_state->'day' <> 'null' and read_at is not null";
    until_at_last("all are guarded", async || {
        rig.postgres.query(ready).await == ACCOUNTS.count().to_string()
    })
    .await;
}
