//! Start-up under the migration lock.

use std::os::unix::process::CommandExt;

use cfleet_tests::{Api, Process, Rig, shell, until};
use futures_util::future::join_all;
use serde_json::json;
use tokio_postgres::Client;

const WAITING_FOR_TABLE: &str = "select count(*) from pg_stat_activity where wait_event_type = 'Lock'";

/// The migration creates this table last, so it waits there, half done, until the client is dropped.
async fn stall_migration(rig: &Rig) -> Client {
    let client = rig.postgres.connect().await;
    client.batch_execute("begin; create table events ()").await.unwrap();
    client
}

#[tokio::test]
async fn five_replicas_at_once_migrate_once_and_seed_one_owner() {
    let rig = Rig::new().await;
    let replicas = join_all([(); 5].map(|()| rig.replica(&[]))).await;
    let logged = |line| replicas.iter().filter(|(process, _)| process.log().contains(line)).count();
    assert_eq!(logged("applied migration 1"), 1);
    assert_eq!(logged("seeded the owner"), 1);
    assert_eq!(rig.postgres.query("select count(*) from users").await, "1");
    // Replicas take the shared locks to show that they are alive.
    let migration_locks = "select count(*) from pg_locks where locktype = 'advisory' and mode <> 'ShareLock'";
    assert_eq!(rig.postgres.query(migration_locks).await, "0");
    Api { url: replicas[0].1.url.clone(), ..replicas[4].1.clone() }.get("/api/nodes").await.ok();
}

#[tokio::test]
async fn waiters_hold_no_transaction_and_carry_on_from_a_replica_killed_half_way() {
    let rig = Rig::new().await;
    let stall = stall_migration(&rig).await;
    let mut first = rig.cfleetd(&["serve"], rig.address(), &[]);
    until("the migration stalls", async || rig.postgres.query(WAITING_FOR_TABLE).await == "1").await;
    let addresses = [rig.address(), rig.address()];
    let waiters = addresses.map(|address| rig.cfleetd(&["serve"], address, &[]));
    for waiter in &waiters {
        waiter.until_logged("the migration lock is held by cfleetd").await;
    }
    let in_transaction = "select count(*) from pg_stat_activity \
                          where application_name like 'cfleetd%' and xact_start is not null";
    until("only the holder has a transaction", async || rig.postgres.query(in_transaction).await == "1")
        .await;

    first.kill().await;
    drop(stall);
    for address in addresses {
        Api::log_in(&format!("http://{address}")).await.get("/api/instances").await.ok();
    }
    assert_eq!(rig.postgres.query("select count(*) from users").await, "1");
}

#[tokio::test]
async fn a_newer_schema_is_used_only_if_it_says_that_it_is_compatible() {
    let rig = Rig::new().await;
    drop(rig.replica(&[]).await);
    rig.postgres
        .query("alter table instances add novelty text; insert into schema_migrations values (900, 1)")
        .await;
    let (replica, api) = rig.replica(&[]).await;
    api.submit("backtest", "true", json!({})).await;
    drop(replica);

    rig.postgres.query("insert into schema_migrations values (901, 900)").await;
    let mut old = rig.cfleetd(&["serve"], rig.address(), &[]);
    assert!(!old.exit().await.success());
    assert!(
        old.log().contains("schema version 901") && old.log().contains("upgrade cfleetd"),
        "{}",
        old.log()
    );
}

#[tokio::test]
async fn pgbouncer_in_transaction_mode_carries_migrations_and_work() {
    let rig = Rig::new().await;
    let pooler = rig.address();
    let server = rig.postgres.address;
    let configuration = format!(
        "[databases]\npostgres = host={} port={} user=postgres\n[pgbouncer]\nlisten_addr = {}\nlisten_port = {}\n\
         unix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n",
        server.ip(),
        server.port(),
        pooler.ip(),
        pooler.port(),
    );
    std::fs::write(rig.path("pgbouncer.ini"), configuration).unwrap();
    let mut command = std::process::Command::new("/usr/sbin/pgbouncer");
    command.arg(rig.path("pgbouncer.ini")).uid(shell("id -u postgres").await.parse().unwrap());
    let _pooler = Process::spawn(command, &rig.path("pgbouncer.log"));
    let url = format!("postgres://postgres@{pooler}/postgres");
    let pooled = [("database.url", &*url)];

    let stall = stall_migration(&rig).await;
    let address = rig.address();
    let _holder = rig.cfleetd(&["serve"], address, &pooled);
    until("the migration stalls", async || rig.postgres.query(WAITING_FOR_TABLE).await == "1").await;
    let mut impatient =
        rig.cfleetd(&["serve"], rig.address(), &[pooled[0], ("database.migration_wait", "500ms")]);
    assert!(!impatient.exit().await.success());
    assert!(
        impatient.log().contains("`database.migration_wait`): the migration lock is held by cfleetd"),
        "{}",
        impatient.log()
    );

    drop(stall);
    let api = Api::log_in(&format!("http://{address}")).await;
    let _second = rig.replica(&pooled).await;
    let _agent = rig.agent("n1", &api, &[]).await;
    let route = api.submit("backtest", "echo pooled", json!({})).await;
    api.until_state(&route, "completed").await;
    assert_eq!(api.log(&route).await, "pooled\n");
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    assert_eq!(client.execute_typed("select from pg_prepared_statements", &[]).await.unwrap(), 0);
    let replica_locks = "select count(*) from pg_locks where locktype = 'advisory' and mode = 'ShareLock'";
    assert_eq!(rig.postgres.query(replica_locks).await, "0", "such a lock would outlive its replica");
}

#[tokio::test]
async fn a_replica_carries_on_when_a_later_release_adds_columns() {
    let rig = Rig::new().await;
    let (replica, api) = rig.replica(&[]).await;
    let _agent = rig.agent("n1", &api, &[]).await;
    api.until_state(&api.submit("backtest", "true", json!({})).await, "completed").await;
    for table in ["users", "tokens", "nodes", "instances", "attempts", "outputs", "sweeps", "cluster"] {
        rig.postgres.query(&format!("alter table {table} add novelty text")).await;
    }
    api.until_state(&api.submit("backtest", "true", json!({})).await, "completed").await;
    assert!(!replica.log().contains("cached plan"), "{}", replica.log());
    assert_eq!(rig.postgres.miscount().await, None);
}

#[tokio::test]
async fn bad_settings_stop_the_start_and_name_the_key() {
    let rig = Rig::new().await;
    drop(rig.replica(&[]).await);
    std::fs::write(rig.path("typo.toml"), "[discovery]\nheartbeat_tll = '5s'").unwrap();
    let typo = rig.path("typo.toml");
    let cases: [(&[&str], _, _); 4] = [
        (&["serve"], ("secret_key", "short"), "secret_key"),
        (
            &["serve"],
            ("secret_key", "another key of at least thirty-two characters"),
            "not the key that this database",
        ),
        (&["serve"], ("discovery.heartbeat_ttl", "40s"), "CFLEETD_DISCOVERY__HEARTBEAT_TTL"),
        (
            &["serve", "--config", typo.to_str().unwrap()],
            ("log_level", "info"),
            "did you mean `discovery.heartbeat_ttl`",
        ),
    ];
    for (arguments, setting, expected) in cases {
        let mut replica = rig.cfleetd(arguments, rig.address(), &[setting]);
        assert!(!replica.exit().await.success() && replica.log().contains(expected), "{}", replica.log());
    }
}
