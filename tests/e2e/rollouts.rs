//! Updates and rollbacks of runs. The cTrader CLI is simulated.

use cfleet_tests::drill::judge::{self, Recorder};
use cfleet_tests::{Api, Engine, FAST_TIMERS, OWNER, PASSWORD, Rig, items, text};
use serde_json::{Value, json};

use crate::command_line::{cfleet, logged_in, start_trend, write};
use crate::{SingleNode, behind_balancer, container};

const QUICKLY: &str = "--yes --min-healthy 1s";

async fn latest_rollout(api: &Api) -> String {
    let listed = api.once("/api/rollouts", "has one", |page| !items(page).is_empty()).await;
    format!("/api/rollouts/{}", text(&items(&listed)[0]["id"]))
}

fn step_states(rollout: &Value) -> Vec<&str> {
    items(&rollout["steps"]).iter().map(|step| text(&step["state"])).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_bots_on_three_nodes_get_a_new_version_without_overlap_while_replicas_are_killed() {
    let rig = Rig::new().await;
    let mut replicas = [rig.replica(FAST_TIMERS).await, rig.replica(FAST_TIMERS).await];
    let (_balancer, api) = behind_balancer(&rig, &replicas).await;
    let mut nodes = Vec::new();
    for name in ["n1", "n2", "n3"] {
        let engine = Engine::start(&rig.path(&format!("{name}-docker"))).await;
        engine.load_stand_in().await;
        let agent =
            rig.agent(name, &api, &[("DOCKER_HOST", &engine.docker_host()), ("max_instances", "4")]).await;
        nodes.push((agent, Recorder::start(name, &engine).await, engine));
    }
    cfleet(&rig, &format!("login {} --email {OWNER}", api.url), PASSWORD).await.ok();
    cfleet(&rig, "account add 123 --ctid me@example.com", "made-up\n").await.ok();
    let mut routes = Vec::new();
    for number in 0..10 {
        routes.push(
            start_trend(
                &rig,
                &format!("trend-{number}"),
                &format!("--failover --restart 3 -p Fast={}", number + 1),
            )
            .await,
        );
    }

    let update =
        format!("update trend-* --cbot {} {QUICKLY}", write(&rig, "trend.algo", "the second version"));
    // Either replica may be carrying the rollout out or serving the command, so each is killed in turn.
    let kills = async {
        let survivor = replicas[1].1.clone();
        let rollout = latest_rollout(&survivor).await;
        survivor
            .once(&rollout, "is half done", |rollout| {
                step_states(rollout)[4] == "verifying" || step_states(rollout)[4] == "done"
            })
            .await;
        replicas[0].0.kill().await;
        survivor.once(&rollout, "goes on", |rollout| step_states(rollout)[6] == "done").await;
        replicas[0].0.restart();
        Api::log_in(&replicas[0].1.url).await;
        replicas[1].0.kill().await;
    };
    let (updated, ()) = tokio::join!(cfleet(&rig, &update, ""), kills);
    assert!(updated.ok().contains("is completed"));

    let version = api.get("/api/cbots/trend").await.ok()["id"].take();
    for (number, route) in routes.iter().enumerate() {
        let run = api.until_trading(route).await;
        assert_eq!([&run["cbot"]["id"], &run["revision"]], [&version, &json!(2)]);
        assert_eq!([&run["onNodeLoss"], &run["restart"]["limit"]], [&json!("failover"), &json!(3)]);
        assert_eq!(run["parameters"], json!({"Fast": (number + 1).to_string()}));
        assert!(api.log(route).await.contains("This is start number 2."));
    }
    cfleet(&rig, "stop --all --yes", "").await.ok();
    let mut lifetimes = Vec::new();
    for (_, recorder, engine) in &nodes {
        recorder.catch_up(engine).await;
        assert!(!recorder.lifetimes().is_empty());
        lifetimes.extend(recorder.lifetimes());
    }
    lifetimes.retain(|lifetime| lifetime.container.starts_with("app-run-"));
    assert_eq!(lifetimes.len(), 20);
    assert_eq!(judge::violations(&lifetimes, &api.all("/api/instances", "").await, 4), Vec::<String>::new());
    // The bots are changed one at a time, so the other nine are running whenever a new container starts.
    lifetimes.sort_by_key(|lifetime| lifetime.start);
    for new in &lifetimes[10..] {
        assert_eq!(lifetimes.iter().filter(|lifetime| lifetime.covers(new.start)).count(), 10, "{new:?}");
    }
}

#[tokio::test]
async fn a_version_that_never_trades_or_crashes_is_rolled_back_by_itself() {
    let SingleNode { api, rig, .. } = &logged_in(&[], &[]).await;
    let first = start_trend(rig, "a", "-p Fast=5").await;
    let second = start_trend(rig, "b", "").await;
    for (act, cause) in [("never-start", "did not start trading"), ("crash", "rash")] {
        let line = format!("update a b -p Act={act} --yes --min-healthy 4s --healthy-deadline 5s");
        cfleet(rig, &line, "").await.assert_failed(cause);
        api.until_notified(&["The run a", "Its update failed", cause]).await;
        assert_eq!(api.until_trading(&first).await["parameters"], json!({"Fast": "5"}));
    }
    assert_eq!(items(&api.get(&second).await.ok()["attempts"]).len(), 1);
    assert!(cfleet(rig, "history a", "").await.ok().contains("Revision 3: automatic rollback to revision 1"));
    let trail = api.all("/api/audit", "").await;
    assert!(
        text(&trail[0]["action"]).starts_with("Carry out the rollout") && trail[0]["outcome"] == "failed"
    );
}

#[tokio::test]
async fn a_run_whose_new_image_cannot_be_had_is_never_stopped_and_the_runs_before_it_go_back() {
    let SingleNode { api, rig, .. } = &logged_in(&[], &[]).await;
    let first = start_trend(rig, "a", "").await;
    let second = start_trend(rig, "b", "").await;
    let before = api.get(&second).await.ok();
    let desk = "[template.all]\ncbot = 'trend'\naccount = 123\nsymbol = 'EURUSD'\nperiod = 'h1'\n\
                [run.a]\ntemplate = 'all'\nparameters.Fast = 7\n[run.b]\ntemplate = 'all'\ntag = 'missing'";
    cfleet(rig, &format!("apply {} {QUICKLY}", write(rig, "desk.toml", desk)), "").await.assert_failed("b: ");
    let rolled_back = api.until_trading(&first).await;
    assert_eq!([&rolled_back["revision"], &rolled_back["parameters"]], [&json!(3), &json!({})]);
    let after = api.until_trading(&second).await;
    assert_eq!((container(&after), &after["revision"]), (container(&before), &json!(1)));
}

#[tokio::test]
async fn the_history_masks_secrets_and_a_rollback_restores_them() {
    let SingleNode { api, rig, .. } = &logged_in(&[], &[]).await;
    let route =
        start_trend(rig, "a", "-p Fast=5 -p Note=first-secret --secret Note -e TOKEN=env-secret").await;
    cfleet(rig, "update a -p Fast=6", "").await.assert_failed("Add --yes");
    cfleet(rig, "update a -p Fsat=6 --yes", "").await.assert_failed("did you mean `Fast`");
    let plan = cfleet(rig, &format!("update a -p Fast=6 -p Note=second-secret {QUICKLY}"), "").await.ok();
    cfleet(rig, "update a --set-group fx --yes", "").await.ok();
    assert_eq!(items(&api.get(&route).await.ok()["attempts"]).len(), 2, "a new group restarts nothing");

    let mut shown = plan;
    for line in ["history a", "history a --json", "show a", "list", "audit"] {
        shown += &cfleet(rig, line, "").await.ok();
    }
    assert!(!shown.contains("-secret"), "{shown}");
    for expected in ["~ parameters.Fast: 5 -> 6", "~ parameters.Note: *** -> ***", "Fast=6, Note=***", OWNER]
    {
        assert!(shown.contains(expected), "{expected} in {shown}");
    }
    cfleet(rig, &format!("rollback a 1 {QUICKLY}"), "").await.ok();
    let run = api.until_trading(&route).await;
    assert_eq!(
        [&run["revision"], &run["parameters"]["Fast"], &run["group"]],
        [&json!(4), &json!("5"), &Value::Null]
    );
    assert!(cfleet(rig, "update a -p Note=first-secret --yes", "").await.ok().contains("No changes"));
}

#[tokio::test]
async fn an_update_only_stores_the_revision_of_a_run_that_a_person_or_the_bot_has_stopped() {
    let SingleNode { api, rig, .. } = &logged_in(&[], &[]).await;
    let by_person = start_trend(rig, "by-person", "--restart 3").await;
    let by_itself = start_trend(rig, "by-itself", "--restart 3 -p Act=stop-itself --detach").await;
    cfleet(rig, "stop by-person", "").await.ok();
    api.until_state(&by_itself, "completed").await;
    for line in ["update --all -p Act=normal -p Fast=9", "rollback --all", "rollback --all 2"] {
        assert!(cfleet(rig, &format!("{line} --yes"), "").await.ok().contains("only stored"));
    }
    for route in [&by_person, &by_itself] {
        let run = api.get(route).await.ok();
        assert!(
            run["endedAt"].is_string() && run["revision"] == 4 && items(&run["attempts"]).len() == 1,
            "{run:#}"
        );
    }
    cfleet(rig, "start by-* --yes", "").await.ok();
    assert_eq!(api.until_trading(&by_itself).await["attempts"][1]["revision"], 4);
}

#[tokio::test]
async fn a_paused_rollout_begins_with_no_further_run_and_a_cancelled_one_leaves_each_as_it_is() {
    let SingleNode { api, rig, .. } = &logged_in(&[("discovery.heartbeat_interval", "1s")], &[]).await;
    let mut routes = Vec::new();
    for name in ["a", "b", "c"] {
        routes.push(start_trend(rig, name, "").await);
    }
    cfleet(rig, "update --all -p Fast=2 --yes --min-healthy 5s --detach", "").await.ok();
    let rollout = latest_rollout(api).await;
    api.once(&rollout, "has begun", |rollout| step_states(rollout)[0] == "verifying").await;
    cfleet(rig, "rollout pause", "").await.ok();
    cfleet(rig, "update c -p Fast=3 --yes", "").await.assert_failed("unfinished rollout");
    api.once(&rollout, "verifies the first", |rollout| step_states(rollout)[0] == "done").await;
    api.heartbeats("n1", 2).await;
    assert_eq!(step_states(&api.get(&rollout).await.ok()), ["done", "waiting", "waiting"]);

    cfleet(rig, "rollout resume", "").await.ok();
    api.once(&rollout, "goes on", |rollout| step_states(rollout)[1] == "verifying").await;
    cfleet(rig, "rollout cancel", "").await.ok();
    cfleet(rig, "rollout wait", "").await.assert_failed("cancelled");
    for (route, revision) in routes.iter().zip([2, 2, 1]) {
        assert_eq!(api.until_trading(route).await["revision"], revision);
    }
}
