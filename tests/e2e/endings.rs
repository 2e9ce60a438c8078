//! Tests how a run ends. Only its own decision completes it, and its user is notified of every other end.

use std::process::Command;
use std::time::Duration;

use axum::response::IntoResponse;
use cfleet_tests::{BUSYBOX, Engine, FAST_TIMERS, Fake, Process, Rig, docker, items, shell, text, until};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::command_line::{cfleet, logged_in};
use crate::docker::agent_behind;
use crate::{SingleNode, container, timeline};

fn attempts(instance: &Value) -> usize {
    items(&instance["attempts"]).len()
}

#[tokio::test]
async fn a_restart_of_docker_restarts_the_runs_that_asked_for_that_and_fails_the_others() {
    let rig = Rig::new().await;
    let mut engine = Engine::start(&rig.path("docker")).await;
    engine.load_stand_in().await;
    let (_replica, api) = rig.replica(&[]).await;
    let _agent = rig.agent("n1", &api, &[("DOCKER_HOST", &engine.docker_host())]).await;
    api.add_cbot().await;
    let mut healing = Vec::new();
    let mut others = Vec::new();
    // With a limit of 0, a restart that counted as a crash would fail the run.
    for (name, mut options) in [
        ("failover", json!({"onNodeLoss": "failover"})),
        ("restart", json!({"restart": {"limit": 0}})),
        ("bare", json!({})),
    ] {
        let runs = if name == "bare" { &mut others } else { &mut healing };
        options["name"] = json!(format!("plain-{name}"));
        runs.push(api.run_bot(options.clone()).await.0);
        options["name"] = json!(format!("cbot-{name}"));
        runs.push(api.act("run", "normal", options).await);
        api.until_trading(&runs[runs.len() - 1]).await;
    }

    engine.stop().await;
    engine.restart().await;
    engine.admit_agents();
    for run in &others {
        assert!(text(&api.until_state(run, "failed").await["failureReason"]).starts_with("Interrupted"));
    }
    for run in &healing {
        api.until_attempt_runs(run, 2).await;
    }
    api.until_logged(&healing[1], "This is start number 2.").await;
    for name in
        ["plain-failover", "cbot-failover", "plain-restart", "cbot-restart", "plain-bare", "cbot-bare"]
    {
        api.until_notified(&[name, "Interrupted"]).await;
    }
}

#[tokio::test]
async fn docker_stop_is_an_interruption_even_after_the_agents_data_folder_was_lost() {
    let SingleNode { api, rig, .. } = &SingleNode::start(&[], &[]).await;
    let (route, run) = api.run_bot(json!({"name": "bot"})).await;
    api.until_logged(&route, "trading").await;
    std::fs::remove_dir_all(rig.path("n1").join("attempts")).unwrap();
    docker(&format!("stop {}", container(&run))).await;
    let ended = api.once(&route, "has ended", |run| run["endedAt"].is_string()).await;
    assert!(ended["failureReason"].to_string().contains("Interrupted"), "{ended:#}");
}

#[tokio::test]
async fn a_failover_run_starts_again_if_the_record_of_its_interruption_is_lost_afterwards() {
    let SingleNode { api, rig, agent, .. } = &mut SingleNode::start(&[], &[]).await;
    let (route, run) = api.run_bot(json!({"onNodeLoss": "failover"})).await;
    api.until_logged(&route, "trading").await;
    agent.kill().await;
    docker(&format!("stop {}", container(&run))).await;
    std::fs::remove_dir_all(rig.path("n1").join("attempts")).unwrap();
    agent.restart();
    let run = api.once(&route, "has ended an attempt", |run| run["attempts"][0]["endedAt"].is_string()).await;
    assert!(run["endedAt"].is_null(), "{run:#}");
    api.until_attempt_runs(&route, 2).await;
}

#[tokio::test]
async fn a_failover_run_that_fails_without_its_work_folder_starts_again() {
    let SingleNode { api, rig, .. } = &SingleNode::start(&[], &[]).await;
    let script =
        "touch /mnt/work/file; echo trading; while [ -e /mnt/work/file ]; do sleep 0.1; done; exit 1";
    let route = api.submit("run", script, json!({"onNodeLoss": "failover"})).await;
    api.until_logged(&route, "trading").await;
    // The rename takes all files from the agent at once, before the container misses its own.
    let attempts = rig.path("n1").join("attempts");
    std::fs::rename(&attempts, rig.path("lost")).unwrap();
    std::fs::create_dir(&attempts).unwrap();
    std::fs::remove_dir_all(rig.path("lost")).unwrap();
    let run = api.once(&route, "has ended an attempt", |run| run["attempts"][0]["endedAt"].is_string()).await;
    assert!(run["endedAt"].is_null(), "{run:#}");
    api.until_attempt_runs(&route, 2).await;
}

#[tokio::test]
async fn a_backtest_whose_work_folder_is_lost_is_not_completed() {
    let SingleNode { api, rig, .. } = &SingleNode::start(&[], &[]).await;
    let script =
        "echo 1 >/mnt/work/report.json; echo written; while [ -e /mnt/work/report.json ]; do sleep 0.1; done";
    let route = api.submit("backtest", script, json!({"retries": 0})).await;
    api.until_logged(&route, "written").await;
    std::fs::remove_dir_all(rig.path("n1").join("attempts")).unwrap();
    let ended = api.once(&route, "has ended", |backtest| backtest["endedAt"].is_string()).await;
    assert!(ended["failureReason"].to_string().contains("lost the work folder"), "{ended:#}");
}

#[tokio::test]
async fn docker_stop_is_an_interruption_and_a_flood_of_them_backs_off_and_is_reported_three_times() {
    let SingleNode { api, .. } = &SingleNode::start(&[], &[]).await;
    let (route, mut run) = api.run_bot(json!({"name": "bot", "onNodeLoss": "failover"})).await;
    for (number, command) in (2..).zip(["stop", "kill", "rm --force", "stop"]) {
        api.until_logged(&route, "trading").await;
        docker(&format!("{command} {}", container(&run))).await;
        run = api.until_attempt_runs(&route, number).await;
    }
    assert!(timeline(&run).contains("starting again in 8s"), "{}", timeline(&run));

    api.submit("backtest", "exit 1", json!({"name": "marker"})).await;
    api.until_notified(&["marker"]).await;
    assert_eq!(api.notifications().await.iter().filter(|told| told.starts_with("The run bot")).count(), 3);
}

#[tokio::test]
async fn an_images_own_stop_signal_is_an_interruption_too() {
    let SingleNode { api, .. } = &SingleNode::start(&[], &[]).await;
    let image = "localhost/cfleet/stop-signal:test";
    shell(&format!(
        "printf 'FROM {BUSYBOX}\\nSTOPSIGNAL SIGUSR1' | DOCKER_BUILDKIT=0 docker build --tag {image} -"
    ))
    .await;
    let script = "trap 'exit 0' USR1; echo trading; sleep 999 & wait";
    let route = api.submit("run", script, json!({"image": image, "restart": {"limit": 0}})).await;
    api.until_logged(&route, "trading").await;
    docker(&format!("stop {}", container(&api.get(&route).await.ok()))).await;
    api.until_attempt_runs(&route, 2).await;
}

#[tokio::test]
async fn a_bot_that_quit_while_its_node_was_silent_is_not_started_when_that_returns() {
    let SingleNode { api, agent, .. } = &mut SingleNode::start(FAST_TIMERS, &[]).await;
    let route =
        api.submit("run", "until [ -e /quit ]; do sleep 0.1; done", json!({"onNodeLoss": "failover"})).await;
    let run = api.until_state(&route, "running").await;
    agent.kill().await;
    docker(&format!("exec -d {} touch /quit", container(&run))).await;
    api.until_waiting(&route, "is reachable").await;
    agent.restart();
    assert_eq!(attempts(&api.until_state(&route, "completed").await), 1);
}

#[tokio::test]
async fn a_person_on_the_node_stops_a_run_for_good_without_a_coordinator_or_an_agent() {
    let SingleNode { api, rig, agent, replica } = &mut SingleNode::start(&[], &[]).await;
    let (route, _) =
        api.run_bot(json!({"name": "bot", "onNodeLoss": "failover", "restart": {"limit": 5}})).await;
    replica.freeze();
    agent.kill().await;
    assert!(rig.on_node("n1", &["stop", "other"], &[]).await.unwrap_err().contains("it has: bot"));
    rig.on_node("n1", &["stop", "Bot"], &[]).await.unwrap();
    assert!(rig.running_on("n1").await.is_empty());

    agent.restart();
    replica.unfreeze();
    assert_eq!(attempts(&api.until_state(&route, "stopped").await), 1);
    api.until_notified(&["bot", "A person on its node has stopped it"]).await;
}

#[tokio::test]
async fn a_cbot_that_exits_with_zero_is_restarted_only_if_it_has_crashed() {
    let SingleNode { api, .. } = &SingleNode::start(&[("health.report_grace", "1s")], &[]).await;
    api.add_cbot().await;
    let start = async |act| {
        let restart = json!({"limit": 1, "delay": "10ms"});
        api.act("run", act, json!({"name": act, "onNodeLoss": "failover", "restart": restart})).await
    };
    let routes =
        join_all(["stop-itself", "stop-itself-and-hang", "quit", "crash", "crash-and-hang"].map(start)).await;
    for (route, (state, count, words)) in routes.iter().zip([
        ("completed", 1, ["stop-itself", "stopped itself"]),
        ("completed", 1, ["stop-itself-and-hang", "stopped itself"]),
        ("failed", 1, ["quit", "gave no reason"]),
        ("failed", 2, ["crash failed", "crashed with error \"acted out\""]),
        ("failed", 2, ["crash-and-hang failed", "did not exit"]),
    ]) {
        assert_eq!(attempts(&api.until_state(route, state).await), count);
        api.until_notified(&words).await;
    }
}

#[tokio::test]
async fn a_reclaimed_run_keeps_its_name_until_it_is_known_to_be_dead_and_stays_down() {
    let SingleNode { api, rig, agent, .. } = &mut logged_in(FAST_TIMERS, &[]).await;
    let (route, _) = api.run_bot(json!({"name": "bot", "restart": {"limit": 5}})).await;
    let (forced, _) = api.run_bot(json!({"name": "forced"})).await;
    agent.kill().await;
    api.until_state(&route, "failed").await;
    api.until_state(&forced, "failed").await;
    let again =
        async |flags| cfleet(rig, &format!("run {flags} --detach --image {BUSYBOX} -- sleep 999"), "").await;
    let refused = again("--name BOT").await;
    assert!(refused.code == 1 && refused.err.contains("not confirmed dead"), "{refused:?}");
    again("--name forced --force").await.ok();

    agent.restart();
    let ended = api.once(&route, "is cleaned up", |run| run["attempts"][0]["container"] == "removed").await;
    assert_eq!(text(&ended["state"]), "failed");
    assert_eq!(attempts(&ended), 1);
    again("--name bot").await.ok();
}

#[tokio::test]
async fn a_run_that_repeats_a_live_one_gets_a_warning() {
    let SingleNode { rig, .. } = &logged_in(&[], &[]).await;
    let warnings = async |flags| {
        let ran =
            cfleet(rig, &format!("run stand-in/demo.algo --account 123 --period h1 --detach {flags}"), "")
                .await;
        assert_eq!(ran.code, 0, "{ran:?}");
        ran.err
    };
    assert_eq!(warnings("--symbol EURUSD --name first").await, "");
    assert_eq!(warnings("--symbol GBPUSD").await, "");
    assert!(
        warnings("--symbol EURUSD --name second")
            .await
            .starts_with("warning: The run first has the same cBot")
    );

    let restarted = async |name| {
        cfleet(rig, &format!("stop {name}"), "").await.ok();
        cfleet(rig, &format!("start {name} --detach"), "").await.err
    };
    assert!(restarted("first").await.starts_with("warning: The run second has"));
    cfleet(rig, "stop first", "").await.ok();
    assert_eq!(restarted("second").await, "");
}

#[tokio::test]
async fn a_heartbeat_that_comes_before_the_look_at_docker_does_not_hide_a_reboot() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[("discovery.heartbeat_interval", "100ms")]).await;
    let (mut agent, _front) = agent_behind(&rig, &api, "n1", async |call| {
        if call.uri.path().contains("/containers/app-") {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        None
    })
    .await;
    let (route, run) = api.run_bot(json!({"onNodeLoss": "failover"})).await;
    agent.kill().await;
    docker(&format!("kill {0}; docker wait {0}", container(&run))).await;
    // This simulates a reboot, after which the lease is of another boot.
    shell(&format!("sed -i 's/^[0-9a-f]*/earlier/' {}/*/lease", rig.path("n1/attempts").display())).await;
    agent.restart();
    api.until_attempt_runs(&route, 2).await;
}

/// systemd-nspawn and LXC mount a boot id of their own over the kernel's, which containers inside do not see.
#[tokio::test]
async fn failover_works_where_the_agent_reads_another_boot_id_than_its_containers() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(FAST_TIMERS).await;
    std::fs::write(rig.path("boot_id"), format!("{}\n", uuid::Uuid::new_v4())).unwrap();
    let agent = rig.agent_command("n1", rig.address(), &api.url, &[]);
    let script = "mount --bind \"$0\" /proc/sys/kernel/random/boot_id && exec \"$1\" serve";
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script]).arg(rig.path("boot_id")).arg(agent.get_program());
    command.envs(cfleet_tests::variables_of(&agent));
    let _agent = Process::spawn(command, &rig.path("agent.log"));

    let (route, _) = api.run_bot(json!({"onNodeLoss": "failover"})).await;
    api.heartbeats("n1", 3).await;
    assert_eq!(attempts(&api.get(&route).await.ok()), 1);
    assert_eq!(api.log(&route).await, "trading\n");
}

#[tokio::test]
async fn an_outside_url_is_pinged_only_while_the_coordinator_is_healthy() {
    let mut rig = Rig::new().await;
    let watcher = Fake::start(rig.address(), async |_| ().into_response()).await;
    let url = format!("{}/s3cret", watcher.url);
    let (replica, _) = rig.replica(&[("health.ping_url", &url), ("health.ping_interval", "200ms")]).await;
    let pings = || watcher.calls("s3cret").len();
    until("it pings again and again", async || pings() >= 3).await;

    rig.postgres.crash().await;
    let at_crash = pings();
    // Another coordinator's pings measure the time that passes.
    let other = Rig::new().await;
    let clock = format!("{}/clock", watcher.url);
    let _other = other.replica(&[("health.ping_url", &clock), ("health.ping_interval", "200ms")]).await;
    until("ten pings would have been due", async || watcher.calls("clock").len() >= 10).await;
    assert!(pings() <= at_crash + 1);

    rig.postgres.restart().await;
    until("it pings again", async || pings() > at_crash + 2).await;
    assert!(!replica.log().contains("s3cret"));
}
