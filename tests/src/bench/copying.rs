//! Copy trading on the simulated broker: the time to the first order, a hand-over, and renewing leases.

use std::time::{Duration, Instant};

use cfleet_broker_simulator::server::{CLIENT_ID, CLIENT_SECRET};
use cfleet_ctrader_open_api::{Application, Connection};
use cfleet_http_client::{Trust, load_authorities};
use serde_json::json;
use tokio::time::sleep;

use super::{Samples, heading, rig};
use crate::copy::{Broker, beta_rules};
use crate::{items, until};

const TRADES: usize = 200;
const DESTINATIONS: i64 = 10;
const PROFILES: i64 = 100;
const LEASES: usize = 10_000;
/// This pause keeps the opens and closes within the broker's rate limit.
const PAUSE: Duration = Duration::from_millis(200);
/// A new host logs in to an account, and reads its symbols, their details and its positions.
const REQUESTS_PER_ACCOUNT: f64 = 4.0;
const REQUESTS_PER_SECOND: f64 = 50.0;

/// Prints the delay of a copy, the time to hand profiles over to another replica, and the cost of renewing leases.
pub async fn copying() {
    let FirstOrders { floor, own } = first_orders().await;
    heading(&["Copying", "Floor", "cfleet"]);
    for percent in [50, 99] {
        let floor = floor.percentile(percent);
        let own = own.percentile(percent);
        println!(
            "| Source fill → first of {DESTINATIONS} orders, p{percent} | {floor:.2} ms | {own:.2} ms, {:.2} × |",
            own / floor
        );
    }
    // Sources and destinations use a connection each. The first second's requests wait for nothing.
    let forced = PROFILES as f64 * REQUESTS_PER_ACCOUNT / REQUESTS_PER_SECOND - 1.0;
    println!(
        "| Hand-over of {PROFILES} profiles | {forced:.1} s | {:.1} s |",
        hand_over().await.as_secs_f64()
    );
    println!("\nRenewing {LEASES} leases: {}", renewals().await);
}

/// The times from a fill at the source to the first order at a destination.
struct FirstOrders {
    /// The least that any copier needs, which is one durable commit and one round trip to the broker.
    floor: Samples,
    /// What cfleet takes, as the simulated broker measures it.
    own: Samples,
}

async fn first_orders() -> FirstOrders {
    let rig = rig().await;
    let broker = Broker::start(&rig, &format!("--accounts {DESTINATIONS}")).await;
    let (_replica, api) = broker.replica(&rig, "r0", &[]).await;
    for ctid in ["alpha", "beta"] {
        broker.link(&api, ctid).await;
    }
    let route = api
        .profile(1001, &Vec::from_iter((1..=DESTINATIONS).map(|index| (2000 + index, beta_rules()))))
        .await;
    api.command_profile(&route, "start").await;

    let postgres = rig.postgres.connect().await;
    postgres.batch_execute("create table floor (at timestamptz default now())").await.unwrap();
    let insert = postgres.prepare("insert into floor default values").await.unwrap();
    let timeout = Duration::from_secs(30);
    let application = Application {
        client_id: CLIENT_ID.into(),
        client_secret: CLIENT_SECRET.into(),
        trust: Trust::AnyNameUnder(load_authorities(&broker.folder.join("ca.pem")).unwrap()),
        request_timeout: timeout,
        silence_timeout: timeout,
    };
    let connection = Connection::open(broker.demo.to_string().parse().unwrap(), application);
    let token = broker.tokens("gamma").lines().next().unwrap().into();
    let mut floor = Samples::default();
    connection.accounts(&token).await.unwrap();
    for _ in 0..TRADES {
        sleep(PAUSE).await;
        let began = Instant::now();
        postgres.execute(&insert, &[]).await.unwrap();
        connection.accounts(&token).await.unwrap();
        floor.0.push(began.elapsed());
        sleep(PAUSE).await;
        let position = broker.open(1001, "EURUSD", 100_000).await;
        sleep(PAUSE).await;
        broker.close(1001, position).await;
    }
    let own = Samples(broker.tally().await.reactions);
    assert_eq!(own.0.len(), TRADES);
    FirstOrders { floor, own }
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
        from pg_stat_statements where query like '%update copy_profiles set lease_expires_at%'";
    postgres.query(counts).await
}
