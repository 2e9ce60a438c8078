//! Outages and oddities of Postgres.

use cfleet_tests::{Api, Postgres, ProxyMode, Reply, Rig, items, shell, until};
use reqwest::Method;
use serde_json::json;

use crate::certificates::Authority;
use crate::{SingleNode, container};

#[tokio::test]
async fn a_restart_is_a_pause_for_users_and_nothing_to_bots() {
    let SingleNode { api, rig, .. } = &mut SingleNode::start(&[], &[]).await;
    let (_, bot) = api.run_bot(json!({})).await;
    rig.postgres.crash().await;
    let recovery = async {
        until("readiness fails", async || api.get("/health").await.status == 503).await;
        api.get("/alive").await.ok();
        rig.postgres.restart().await;
    };
    let (route, ()) = tokio::join!(api.submit("backtest", "true", json!({})), recovery);
    api.until_state(&route, "completed").await;
    assert_eq!(rig.running_on("n1").await, [container(&bot)]);
}

#[tokio::test]
async fn silently_dropped_traffic_fails_readiness_and_a_lost_commit_reply_doubles_nothing() {
    let rig = Rig::new().await;
    let proxy = rig.proxy(rig.postgres.address).await;
    let (_replica, api) = rig.replica(&[("database.url", &Postgres::url_via(&[proxy.address]))]).await;
    proxy.set(ProxyMode::Silent);
    let before = proxy.connections();
    until("it reconnects", async || api.get("/health").await.status == 503 && proxy.connections() > before)
        .await;
    proxy.set(ProxyMode::Open);
    until("it is ready", async || api.get("/health").await.status == 200).await;

    let blocker = rig.postgres.connect().await;
    // A lock on the table would stop the statement while it is being prepared, before it has been sent to run.
    let block = "
        create function wait() returns trigger language plpgsql \
        as 'begin perform pg_advisory_xact_lock(1); return null; end';
        create trigger wait after insert on instance_specs execute function wait();
        commit; begin; select pg_advisory_xact_lock(1)";
    blocker.batch_execute(block).await.unwrap();
    let lose_the_reply = async {
        let waiting = "select count(*) from pg_stat_activity \
                       where wait_event_type = 'Lock' and query like '%insert into instances%'";
        until("the insert waits", async || rig.postgres.query(waiting).await == "1").await;
        proxy.set(ProxyMode::LosesReplies);
        blocker.batch_execute("commit").await.unwrap();
        until("it is committed", async || rig.postgres.query("select count(*) from instances").await == "1")
            .await;
        proxy.set(ProxyMode::Open);
    };
    tokio::join!(api.submit("backtest", "true", json!({})), lose_the_reply);
    assert_eq!(rig.postgres.query("select count(*) from instances").await, "1");
    assert_eq!(api.count_events("instance.queued").await, 1);
}

#[tokio::test]
async fn a_primary_that_turns_read_only_is_left_for_the_writer() {
    let rig = Rig::new().await;
    let standby = Postgres::standby_of(rig.postgres.address, &rig.path("standby"), rig.address()).await;
    let (_replica, api) =
        rig.replica(&[("database.url", &Postgres::url_via(&[standby.address, rig.postgres.address]))]).await;
    let written = rig.postgres.query("select pg_current_wal_lsn()").await;
    until("the standby has it all", async || {
        standby.query(&format!("select pg_last_wal_replay_lsn() >= '{written}'")).await == "t"
    })
    .await;
    rig.postgres.set("default_transaction_read_only", "on").await;
    until("the primary is read-only", async || {
        rig.postgres.query("show transaction_read_only").await == "on"
    })
    .await;
    standby.query("select pg_promote()").await;
    api.submit("backtest", "true", json!({})).await;
    assert_eq!(standby.query("select count(*) from instances").await, "1");
}

#[tokio::test]
async fn a_statement_has_a_deadline_and_is_tried_six_times() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[("database.statement_timeout", "1s")]).await;
    rig.postgres
        .query(
            "create sequence tries;
         create function stall() returns trigger language plpgsql \
         as $$ begin perform nextval('tries'), pg_sleep(600); end $$;
         create trigger stall before insert on cbots for each row execute function stall()",
        )
        .await;
    let upload = api.request(Method::POST, "/api/cbots").json(&json!({"name": "bot", "content": "aGk="}));
    Reply::to(upload).await.unwrap().assert_refused(503, "no answer within 1s");
    assert_eq!(rig.postgres.query("select last_value from tries").await, "6");
    until("all are cancelled", async || {
        rig.postgres.query("select count(*) from pg_stat_activity where wait_event = 'PgSleep'").await == "0"
    })
    .await;
}

#[tokio::test]
async fn verify_full_checks_the_authority_and_the_name() {
    let rig = Rig::new().await;
    Authority::create(&rig.path("ours.pem")).certify(rig.postgres.address, &rig.postgres.folder);
    Authority::create(&rig.path("theirs.pem"));
    shell(&format!("cd {}; chown postgres server.*; chmod 600 server.key", rig.postgres.folder.display()))
        .await;
    rig.postgres.set("ssl", "on").await;
    until("TLS is on", async || rig.postgres.query("show ssl").await == "on").await;

    let url = |address, ca| {
        format!(
            "{}?sslmode=verify-full&sslrootcert={}",
            Postgres::url_via(&[address]),
            rig.path(ca).display()
        )
    };
    let _replica = rig.replica(&[("database.url", &url(rig.postgres.address, "ours.pem"))]).await;
    let encrypted = "select bool_and(ssl) from pg_stat_ssl join pg_stat_activity using (pid) \
                     where application_name like 'cfleetd%'";
    assert_eq!(rig.postgres.query(encrypted).await, "t");

    let mut elsewhere = rig.address();
    elsewhere.set_ip([127, 0, fastrand::u8(1..), fastrand::u8(1..255)].into());
    let _misnamed = cfleet_tests::Proxy::start(elsewhere, rig.postgres.address).await;
    for (url, reason) in [
        (url(rig.postgres.address, "theirs.pem"), "UnknownIssuer"),
        (url(elsewhere, "ours.pem"), "not valid for name"),
    ] {
        let mut refused = rig.cfleetd(&["serve"], rig.address(), &[("database.url", &url)]);
        assert!(!refused.exit().await.success() && refused.log().contains(reason), "{}", refused.log());
    }
}

#[tokio::test]
async fn without_notifications_polls_still_start_and_stop_everything() {
    let SingleNode { api, rig, .. } = &SingleNode::start(&[], &[]).await;
    rig.postgres.query("drop function announce_instance, announce_queue cascade").await;
    let (mut other, other_api) = rig.replica(&[]).await;
    api.post("/api/cluster/hold", json!({})).await.ok();
    let route = other_api.submit("run", "sleep 1000", json!({})).await;
    other.kill().await;
    rig.postgres.query("update cluster set held_since = null").await;
    api.until_state(&route, "running").await;
    // A replica leaves this state behind if it dies just after recording a stop.
    rig.postgres
        .query("update instances set state = 'stopping'; update attempts set state = 'stopping'")
        .await;
    assert_eq!(api.get(&format!("{route}?wait=60s")).await.ok()["state"], "stopped");
}

#[tokio::test]
async fn with_stale_statistics_one_slot_takes_exactly_one_instance() {
    let SingleNode { api, rig, .. } = &SingleNode::start(&[], &[("max_instances", "1")]).await;
    rig.postgres.query("alter table instances set (autovacuum_enabled = false); analyze").await;
    api.post("/api/cluster/hold", json!({})).await.ok();
    let first = api.submit("backtest", "sleep 1000", json!({})).await;
    for _ in 0..50 {
        api.submit("backtest", "sleep 1000", json!({})).await;
    }
    api.post("/api/cluster/resume", json!({})).await.ok();
    api.until_state(&first, "running").await;
    assert_eq!(rig.postgres.query("select count(*) from attempts").await, "1");
}

#[tokio::test]
async fn history_is_pruned_and_dead_rows_show_while_vacuum_is_held_back() {
    let retention = [
        ("storage.output_retention", "500ms"),
        ("storage.history_retention", "5s"),
        ("discovery.heartbeat_interval", "100ms"),
    ];
    let SingleNode { api, rig, .. } = &SingleNode::start(&retention, &[]).await;
    let old_snapshot = rig.postgres.connect().await;
    old_snapshot.batch_execute("begin isolation level repeatable read; select").await.unwrap();
    let route = api.submit("backtest", "echo 1 > /mnt/work/report.json", json!({})).await;
    api.until_state(&route, "completed").await;
    until("the report is pruned", async || {
        // A download is broken off if its output is pruned before it has been sent.
        let reply = Reply::to(api.request(Method::GET, &format!("{route}/report.json"))).await;
        reply.is_ok_and(|reply| reply.text.contains("output_retention"))
    })
    .await;
    until("the instance is pruned", async || items(&api.get("/api/instances").await.ok()).is_empty()).await;
    until("the metrics show it", async || {
        let metrics = Api::new(&api.url, "").get("/metrics").await.text;
        let is_above_zero =
            |name: &str| metrics.lines().any(|line| line.starts_with(name) && !line.ends_with(" 0"));
        is_above_zero(r#"cfleet_dead_rows{table="nodes"}"#)
            && is_above_zero(r#"cfleet_loop_seconds_count{loop="scheduler"}"#)
    })
    .await;
}

#[tokio::test]
async fn a_commit_that_the_standby_has_not_got_is_never_acknowledged() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[("database.statement_timeout", "1s")]).await;
    rig.postgres.set("synchronous_standby_names", "*").await;
    let is_stalled = "select count(*) > 0 from pg_stat_activity where wait_event = 'SyncRep'";
    until("commits wait for a standby", async || rig.postgres.query(is_stalled).await == "t").await;
    api.post("/api/instances", json!({"kind": "run", "image": cfleet_tests::BUSYBOX}))
        .await
        .assert_refused(503, "no answer");
    let starts = "select count(*) from audit where action like 'Start %'";
    assert_eq!(rig.postgres.query(starts).await, "1", "its first write was committed locally");
}
