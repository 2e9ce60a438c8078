//! Docker hosts that are set up otherwise than by default.

use std::process::Command;

use axum::Json;
use axum::response::IntoResponse;
use cfleet_tests::{BUSYBOX, Disk, Engine, Process, Rig, STAND_IN, docker, shell, until};
use serde_json::json;

use crate::docker::agent_behind;

#[tokio::test]
async fn a_cbot_logs_in_and_keeps_its_home_under_remapped_users_and_in_an_image_that_is_not_root() {
    let rig = Rig::new().await;
    let engine = Engine::start_with_remapped_users(&rig.path("docker")).await;
    engine.load_stand_in().await;
    engine
        .shell(&format!("docker commit -c 'USER 1000' $(docker create {STAND_IN}:test) {STAND_IN}:user"))
        .await;
    let (_replica, api) = rig.replica(&[]).await;
    let settings = [("DOCKER_HOST", &*engine.docker_host())];
    let _agent = rig.agent("n1", &api, &settings).await;
    api.add_cbot().await;
    for tag in ["test", "user"] {
        api.until_state(&api.act("backtest", "normal", json!({"tag": tag})).await, "completed").await;
        let run = api.act("run", "normal", json!({"tag": tag, "name": tag})).await;
        api.until_trading(&run).await;
        api.post(&format!("{run}/stop"), json!({})).await.ok();
        api.until_state(&run, "stopped").await;
        api.post(&format!("{run}/start"), json!({})).await.ok();
        api.until_logged(&run, "start number 2").await;
    }
    let found = rig.on_node("n1", &["doctor"], &settings).await.unwrap_or_else(|output| output);
    assert!(
        found.contains("One has read its password") && found.contains("\"live-restore\": true"),
        "{found}"
    );
    let without_network = [settings[0], ("container.network", "missing")];
    assert!(
        rig.on_node("n1", &["doctor"], &without_network).await.unwrap_err().contains("A trial has failed")
    );
}

/// The engine here only says that it has SELinux.
#[tokio::test]
async fn calls_name_their_version_mounts_are_relabelled_and_the_disk_of_the_images_is_watched() {
    let rig = Rig::new().await;
    let disk = Disk::mount(rig.path("images")).await;
    let info = json!({"SecurityOptions": ["name=selinux"], "DockerRootDir": disk.0});
    let (_replica, api) = rig.replica(&[]).await;
    let (mut agent, front) = agent_behind(&rig, &api, "n1", move |call| {
        std::future::ready((call.action() == "info").then(|| Json(info.clone()).into_response()))
    })
    .await;
    let backtest = api.submit("backtest", "touch /mnt/work/report.json", json!({})).await;
    api.until_waiting(&backtest, "the disk of Docker's images has less than 100 MiB free").await;

    agent.terminate().await;
    agent.command.env("CFLEET_AGENT_MIN_FREE_DISK_MIB", "1");
    agent.restart();
    api.until_state(&backtest, "completed").await;
    let create = &front.calls("create")[0];
    assert!(create.uri.path().starts_with("/v1."), "{}", create.uri);
    assert!(create.json()["HostConfig"]["Binds"].to_string().contains(":/mnt/work:rw,z"));
}

#[tokio::test]
async fn only_unused_images_that_the_agent_has_pulled_are_pruned() {
    let rig = Rig::new().await;
    let host = rig.address().to_string();
    let storage = format!("{{filesystem: {{rootdirectory: {}}}}}", rig.path("blobs").display());
    std::fs::write(
        rig.path("registry.yml"),
        format!("version: 0.1\nstorage: {storage}\nhttp: {{addr: '{host}'}}\n"),
    )
    .unwrap();
    let mut command = Command::new("docker-registry");
    command.arg("serve").arg(rig.path("registry.yml"));
    let registry = Process::spawn(command, &rig.path("registry.log"));
    registry.until_logged("listening on").await;
    for tag in ["done", "trading", "own", "liked"] {
        let image = format!("{host}/bot:{tag}");
        shell(&format!(
            "source=$(docker create {BUSYBOX} {tag}); docker commit $source {image}; docker rm $source
             docker push {image}; [ {tag} = own ] || docker rmi {image}"
        ))
        .await;
    }
    let (_replica, api) = rig.replica(&[]).await;
    let _agent = rig.agent("n1", &api, &[("allowed_image_prefix", &host), ("image_retention", "3s")]).await;
    api.run_bot(json!({"image": format!("{host}/bot:trading")})).await;
    let (liked, _) = api.run_bot(json!({"image": format!("{host}/bot:liked")})).await;
    docker(&format!("tag {host}/bot:liked {host}/bot:kept")).await;
    docker(&format!("rmi {host}/bot:liked")).await;
    api.post(&format!("{liked}/stop"), json!({})).await.ok();
    api.until_state(&liked, "stopped").await;
    for tag in ["own", "done"] {
        let options = json!({"image": format!("{host}/bot:{tag}"), "pull": true});
        api.until_state(&api.submit("backtest", "true", options).await, "completed").await;
    }
    let listing = format!("images {host}/bot --format '{{{{.Tag}}}}' | sort | xargs");
    until("one image is pruned", async || docker(&listing).await == "kept own trading").await;
    docker(&format!("rmi -f {host}/bot:own {host}/bot:kept {host}/bot:trading")).await;
}
