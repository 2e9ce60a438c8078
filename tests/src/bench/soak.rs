//! Steady work of every kind, with a retention short enough to level off.
//!
//! Backtests run on simulated agents, half of them outbound. A real outbound agent restarts a bot that keeps a count in
//! its home folder, and watched accounts trade on the simulated broker.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::json;
use tokio::time::{Instant, interval, sleep, sleep_until};

use super::fleet::{Connect, Fleet, FleetSpec};
use super::outputs::Outputs;
use super::runners::{Cfleet, Runner};
use super::samples::heading;
use super::usage::Usage;
use super::{keeping_connections, rig, submit};
use crate::copy::{Broker, watched};
use crate::{Api, until};

const MINUTES: u32 = 20;
const MINUTES_PER_ROW: u32 = 4;
const BACKTESTS_PER_SECOND: usize = 20;
const WATCHED_ACCOUNTS: Range<i64> = 1001..1021;
const TUNNEL_LIFE: Duration = Duration::from_secs(45);
const TABLES_MIB: &str = "select sum(pg_total_relation_size(relid)) / 1048576.0 from pg_stat_user_tables";
/// This counts its starts, and stores 256 KiB anew each time.
const BOT: &str = "trap 'exit 0' TERM; starts=$(($(cat ~/starts || echo 0) + 1)); echo $starts >~/starts
    head -c 262144 /dev/urandom >~/state; while :; do echo start $starts; sleep 0.1; done";

/// Prints the memory, the file descriptors and the database's size during 20 minutes of work, to reveal leaks.
pub async fn soak() {
    let rig = rig().await;
    let broker = Broker::start(&rig, &format!("--accounts {}", WATCHED_ACCOUNTS.count())).await;
    let settings =
        [("log_level", "warn"), ("storage.output_retention", "1m"), ("storage.history_retention", "1m")];
    let (replica, api) = broker.replica(&rig, "r0", &settings).await;
    let agent =
        rig.agent("real", &api, &[("labels", "real"), ("mode", "Run"), ("connect", "outbound")]).await;
    let api = &keeping_connections(api);
    let spec = |connect| FleetSpec {
        nodes: 100,
        slots: 4,
        connect,
        lifetime: Some(Duration::from_secs(5)),
        outputs: Outputs::new(8, 8),
    };
    let (inbound, _agents) = Fleet::start(&rig, api, spec(Connect::Inbound)).await;
    let (outbound, _agents) = Fleet::start(&rig, api, spec(Connect::Outbound)).await;
    broker.link(api, "alpha").await;
    for account in WATCHED_ACCOUNTS {
        api.put(&format!("/api/trading-accounts/{account}/watch"), json!({"guards": {"drawdown": "90%"}}))
            .await
            .ok();
    }

    let backtests = async {
        let mut seconds = interval(Duration::from_secs(1));
        loop {
            seconds.tick().await;
            submit(api, BACKTESTS_PER_SECOND).await;
        }
    };
    let redials = async {
        loop {
            sleep(TUNNEL_LIFE).await;
            outbound.cut_tunnels();
        }
    };
    let starts = Cell::new(0);
    let measuring = async {
        heading(&[
            "Minute",
            "Backtests",
            "Starts of the bot",
            "cfleetd: PSS, descriptors",
            "Agent: PSS, descriptors",
            "Tables and indexes",
        ]);
        let began = Instant::now();
        for minute in (MINUTES_PER_ROW..=MINUTES).step_by(MINUTES_PER_ROW as usize) {
            sleep_until(began + Duration::from_secs(60) * minute).await;
            let [replica, agent] = [replica.id(), agent.id()]
                .map(|root| Usage::of(&[root]))
                .map(|usage| format!("{:.1} MiB, {}", usage.pss_mib, usage.descriptors));
            let tables: f64 = rig.postgres.query(TABLES_MIB).await.parse().unwrap();
            let backtests = inbound.removed() + outbound.removed();
            println!("| {minute} | {backtests} | {} | {replica} | {agent} | {tables:.0} MiB |", starts.get());
        }
    };
    tokio::select! {
        () = backtests => {}
        () = redials => {}
        () = restart_bot(api, &starts) => {}
        () = trade(&broker) => {}
        () = measuring => {}
    }

    inbound.assert_no_heartbeat_failed();
    outbound.assert_no_heartbeat_failed();
    assert_eq!(rig.postgres.miscount().await, None);
    for account in WATCHED_ACCOUNTS {
        let is_right = async || watched::difference(api, &broker, account).await.is_none();
        until(&format!("the figures of {account} equal the broker's"), is_right).await;
    }
    println!("\n{} deals were stored", rig.postgres.query("select count(*) from account_deals").await);
}

/// Stops and starts one bot for ever, and checks that each start finds what the one before it has stored.
async fn restart_bot(api: &Api, starts: &Cell<usize>) {
    let runner = Cfleet { api, label: "real" };
    let run = api.submit("run", BOT, json!({"labels": [runner.label]})).await;
    loop {
        let expected = starts.get() + 1;
        api.until_attempt_runs(&run, expected).await;
        let mut lines =
            runner.follow(&run).await.filter(|line| std::future::ready(line.starts_with("start ")));
        assert_eq!(lines.next().await, Some(format!("start {expected}")));
        starts.set(expected);
        sleep(Duration::from_secs(5)).await;
        runner.end(&run).await;
        api.post(&format!("{run}/start"), json!({})).await.ok();
    }
}

/// Has the owners of the watched accounts trade at random, and moves their prices. It never returns.
async fn trade(broker: &Broker) {
    let mut random = fastrand::Rng::with_seed(1);
    loop {
        broker.random_action(random.i64(WATCHED_ACCOUNTS), random.u64(..)).await;
        for account in WATCHED_ACCOUNTS {
            broker.quote(account, "EURUSD", 1.1 + f64::from(random.u8(..20)) / 100_000.0).await;
        }
        sleep(Duration::from_millis(500)).await;
    }
}
