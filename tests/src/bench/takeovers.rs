//! How soon copying goes on when a replica dies or shuts down, and what it costs to keep many leases.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::time::sleep;

use super::rig;
use super::samples::{Samples, heading};
use crate::copy::{Broker, beta_rules};
use crate::{Api, eventually, items, text, until};

const KILLS: u32 = 20;
const PROFILES: i64 = 100;
const LEASES: usize = 10_000;
/// A new host logs in to an account, and reads its symbols, their details and its positions.
const REQUESTS_PER_ACCOUNT: f64 = 4.0;
const REQUESTS_PER_SECOND: f64 = 50.0;

/// Prints how long a takeover after `kill -9` and a hand-over take, and the cost of renewing leases.
pub async fn takeovers() {
    heading(&["Takeovers", "Floor", "cfleet"]);
    let kills = kills().await;
    let [least, median, greatest] = [0, 50, 100].map(|percent| kills.in_words(percent));
    println!("| From `kill -9` to the next copied order | | {median} ({least} to {greatest}) |");
    // Sources and destinations use a connection each. The first second's requests wait for nothing.
    let forced = PROFILES as f64 * REQUESTS_PER_ACCOUNT / REQUESTS_PER_SECOND - 1.0;
    let own = hand_over().await.as_secs_f64();
    println!("| Hand-over of {PROFILES} profiles | {forced:.1} s | {own:.1} s, {:.2} × |", own / forced);
    println!("\nRenewing {LEASES} leases: {}", renewals().await);
}

/// Kills a profile's host again and again, and has the source trade at that moment.
async fn kills() -> Samples {
    let rig = rig().await;
    let broker = Broker::start(&rig, "").await;
    let mut replicas = [broker.replica(&rig, "0", &[]).await, broker.replica(&rig, "1", &[]).await];
    for ctid in ["alpha", "beta"] {
        broker.link(&replicas[0].1, ctid).await;
    }
    let route = replicas[0].1.profile(1001, &[(2001, beta_rules())]).await;
    replicas[0].1.command_profile(&route, "start").await;
    let mut samples = Samples::default();
    for kill in 0..KILLS {
        let supervisors = "select count(*) from copy_supervisors where locked_on_server is not null";
        until("both replicas supervise", async || rig.postgres.query(supervisors).await == "2").await;
        let profile = replicas[0].1.until_hosted(&route, |_| true).await;
        let (host, api) = &mut replicas[text(&profile["host"]).parse::<usize>().unwrap()];
        // The kills are spread over the survivor's interval of polling.
        sleep(Duration::from_secs(1) + Duration::from_secs(1) * kill / KILLS).await;
        let began = Instant::now();
        host.signal(rustix::process::Signal::KILL);
        let position = broker.open(1001, "EURUSD", 100_000).await;
        let until_trade = began.elapsed();
        let reaction =
            eventually("it is copied", async || broker.tally().await.reactions.first().copied()).await;
        samples.0.push(until_trade + reaction);
        broker.close(1001, position).await;
        broker.until_copy_is(2001, position, 0).await;
        host.exit().await;
        host.restart();
        *api = Api::log_in(&api.url).await;
    }
    samples
}

/// Measures the time from one replica's SIGTERM until the other has read every account.
async fn hand_over() -> Duration {
    let rig = rig().await;
    let broker = Broker::start(&rig, &format!("--accounts {PROFILES}")).await;
    let (mut first, api) = broker.replica(&rig, "r0", &[]).await;
    for ctid in ["alpha", "beta"] {
        broker.link(&api, ctid).await;
    }
    for index in 1..=PROFILES {
        let route = api.profile(1000 + index, &[(2000 + index, beta_rules())]).await;
        api.post(&format!("{route}/start"), json!({})).await.ok();
    }
    let (_survivor, api) = broker.replica(&rig, "r1", &[]).await;
    let hosts_all = async |host| {
        let is_ready = |one: &serde_json::Value| {
            one["host"] == host
                && one["waitReason"].is_null()
                && one["destinations"][0]["openCopies"].is_u64()
        };
        items(&api.get("/api/copy/profiles").await.ok()).iter().all(is_ready)
    };
    until("the first hosts all", async || hosts_all("r0").await).await;
    let began = Instant::now();
    first.terminate().await;
    until("the survivor hosts all", async || hosts_all("r1").await).await;
    began.elapsed()
}

/// Describes the cost of renewing leases, by Postgres's own statistics. The profiles are made in SQL, share one source
/// and have no destination.
async fn renewals() -> String {
    let mut rig = rig().await;
    rig.postgres.restart_with("shared_preload_libraries", "pg_stat_statements").await;
    let broker = Broker::start(&rig, "").await;
    let (_replica, api) = broker.replica(&rig, "r0", &[("log_level", "error")]).await;
    broker.link(&api, "alpha").await;
    let fill = format!(
        "create extension pg_stat_statements;
         insert into copy_profiles (id, user_id, name, source_id, state)
         select gen_random_uuid(), (select id from users), n, (select id from broker_accounts limit 1), 'running'
         from generate_series(1, {LEASES}) n"
    );
    let postgres = &rig.postgres;
    postgres.query(&fill).await;
    let hosted = "select count(*) from copy_profiles where lease_expires_at > now() and report is not null";
    until("all are hosted", async || postgres.query(hosted).await == LEASES.to_string()).await;
    postgres.query("select pg_stat_statements_reset()").await;
    sleep(Duration::from_secs(45)).await;
    assert_eq!(postgres.query(hosted).await, LEASES.to_string());
    let counts = "
        select format('%s rows in each statement, which takes %s ms', rows / calls, round(mean_exec_time))
        from pg_stat_statements where query like '%update leases set lease_expires_at%'";
    postgres.query(counts).await
}
