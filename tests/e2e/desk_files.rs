//! `cfleet diff`, `apply` and `export`. The cTrader CLI and the broker are simulated.

use cfleet_tests::copy::Broker;
use cfleet_tests::{Api, OWNER, PASSWORD, Rig, items, text};
use serde_json::{Value, json};

use crate::SingleNode;
use crate::command_line::{Ran, cfleet, logged_in, start_trend, write};

const RUNS: &str = r#"
[template.trend]
cbot = "trend.algo"
account = 123
period = "h1"
failover = true

[run.eu]
template = "trend"
symbol = "EURUSD"
parameters = { Fast = 12, Mode = "Reverse", Note = { file = "note.txt" } }
env = { TOKEN = { file = "note.txt" } }

[run.uk]
template = "trend"
symbol = "GBPUSD"
"#;

const COPYING: &str = r#"
[template.pairs]
symbols = ["eurusd", "USDJPY"]

[profile.main]
source = 1001

[profile.main.destination.2001]
template = "pairs"
sizing = { lot_multiplier = 2 }
guards = { daily_loss = "4%" }

[profile.main.destination.3001]
template = "pairs"
"#;

async fn on_file(rig: &Rig, command: &str, content: &str) -> Ran {
    cfleet(rig, &format!("{command} {}", write(rig, "desk.toml", content)), "").await
}

async fn apply(rig: &Rig, content: &str) -> String {
    on_file(rig, "apply --yes --min-healthy 1s", content).await.ok()
}

async fn named(api: &Api, name: &str) -> Value {
    api.all("/api/instances", &format!("search={name}")).await.remove(0)
}

async fn with_files() -> SingleNode {
    let cluster = logged_in(&[], &[]).await;
    write(&cluster.rig, "trend.algo", "the first version");
    write(&cluster.rig, "note.txt", "the-secret\n");
    cluster
}

#[tokio::test]
async fn a_file_is_applied_once_and_its_export_has_no_secret_and_no_difference() {
    let SingleNode { api, rig, .. } = &with_files().await;
    let diff = on_file(rig, "diff", RUNS).await;
    assert!(
        diff.code == 1 && diff.out.contains("The run eu is new") && !diff.out.contains("the-secret"),
        "{diff:?}"
    );
    assert!(api.all("/api/cbots", "").await.is_empty(), "a diff must upload nothing");
    let fingerprint = diff.out.split_whitespace().last().unwrap();
    on_file(rig, &format!("apply --yes --plan {fingerprint}"), RUNS).await.ok();
    assert_eq!(named(api, "eu").await["activity"], "trading");
    assert_eq!(on_file(rig, "diff", RUNS).await.code, 0);
    assert!(on_file(rig, "apply", RUNS).await.ok().contains("No changes"));

    write(rig, "note.txt", "the-secret, changed");
    let changed = format!("{RUNS}group = 'fx'");
    let diff = on_file(rig, "diff", &changed).await.out;
    assert!(
        diff.contains("The run eu restarts") && diff.contains("The run uk changes without a restart"),
        "{diff}"
    );
    apply(rig, &changed).await;
    for (name, attempts) in [("eu", 2), ("uk", 1)] {
        let run = named(api, name).await;
        assert_eq!((&run["revision"], items(&run["attempts"]).len()), (&json!(2), attempts));
    }

    cfleet(rig, "stop uk", "").await.ok();
    let file = write(rig, "data.csv", "1,2");
    let plain = format!(
        "run --image {} --name 'side car' --file {file} --restart 2 -- sleep 1000",
        cfleet_tests::BUSYBOX
    );
    cfleet(rig, &plain, "").await.ok();
    let export = cfleet(rig, "export", "").await.ok();
    assert!(!export.contains("the-secret") && export.contains("Note = { stored = true }"), "{export}");
    assert!(export.contains("[run.uk]") && export.contains("[run.\"side car\"]"), "{export}");
    assert!(on_file(rig, "diff", &export).await.ok().ends_with("No changes.\n"));
}

#[tokio::test]
async fn a_file_with_a_mistake_or_a_stale_plan_changes_nothing() {
    let SingleNode { api, rig, .. } = &with_files().await;
    apply(rig, RUNS).await;
    let mistaken = RUNS.replace("Fast = 12", "Fsat = 12")
        + "account = 124\n[run.new]\ntemplate = 'trend'\nsymbol = 'USDJPY'";
    let diff = on_file(rig, "diff", &mistaken).await;
    assert_eq!(diff.code, 2);
    for expected in
        ["desk.toml:11: run.eu.parameters.Fsat: ", "did you mean `Fast`", "desk.toml:17: run.uk.account: "]
    {
        assert!(diff.err.contains(expected), "{expected} in {diff:?}");
    }
    on_file(rig, "apply --yes", &mistaken).await.assert_failed("run.uk.account");

    let changed = RUNS.replace("Fast = 12", "Fast = 13");
    let plan = on_file(rig, "diff --json", &changed).await;
    let plan: Value = serde_json::from_str(&plan.out).unwrap();
    cfleet(rig, "update eu --set-group fx --yes", "").await.ok();
    let stale = format!("apply --yes --plan {}", text(&plan["fingerprint"]));
    on_file(rig, &stale, &changed).await.assert_failed("has changed since");
    let request = json!({"file": "other", "desk": {}, "basedOn": plan["fingerprint"]});
    api.post("/api/desk/apply", request).await.assert_refused(409, "has changed since");
    assert_eq!(api.all("/api/instances", "kind=run").await.len(), 2);
    assert_eq!(named(api, "eu").await["parameters"]["Fast"], "12");
}

#[tokio::test]
async fn only_prune_stops_runs_and_only_those_of_its_file_and_no_apply_revives_one() {
    let SingleNode { api, rig, .. } = &with_files().await;
    let by_hand = start_trend(rig, "by-hand", "").await;
    let other = "[run.other]\ncbot = 'trend'\naccount = 123\nsymbol = 'USDJPY'\nperiod = 'h1'";
    cfleet(rig, &format!("apply --yes {}", write(rig, "other.toml", other)), "").await.ok();
    apply(rig, RUNS).await;
    let without_uk = RUNS.split("[run.uk]").next().unwrap();
    assert!(apply(rig, without_uk).await.contains("unless the file is applied with --prune"));
    assert_eq!(named(api, "uk").await["state"], "running");

    on_file(rig, "apply --yes --prune", &RUNS.replace("[run.uk]", "[run.gb]")).await.ok();
    cfleet(rig, "start uk", "").await.assert_failed("archived");
    cfleet(rig, "unarchive uk", "").await.ok();
    let (old, new) = (named(api, "uk").await, named(api, "gb").await);
    assert_eq!(old["state"], "stopped");
    assert!(
        text(&old["endedAt"]) < text(&new["createdAt"]),
        "a renamed run must be dead before its successor exists"
    );
    assert_eq!([&api.get(&by_hand).await.ok()["state"], &named(api, "other").await["state"]], ["running"; 2]);

    let plan = apply(rig, &format!("{RUNS}parameters.Fast = 3")).await;
    assert!(plan.contains("only `cfleet start` starts it"), "{plan}");
    let stored = named(api, "uk").await;
    assert_eq!([&stored["state"], &stored["parameters"]["Fast"]], ["stopped", "3"]);
}

#[tokio::test]
async fn a_file_sets_up_copying_changes_its_rules_and_prunes_it() {
    let rig = &Rig::new().await;
    let broker = Broker::start(rig, "").await;
    let (_replica, api) = broker.replica(rig, "r0", &[]).await;
    for ctid in ["alpha", "beta", "gamma"] {
        broker.link(&api, ctid).await;
    }
    cfleet(rig, &format!("login {} --email {OWNER}", api.url), PASSWORD).await.ok();
    let looping = format!("{COPYING}[profile.back]\nsource = 2001\ndestination.1001.symbols = 'EURUSD.b'");
    on_file(rig, "apply --yes", &looping)
        .await
        .assert_failed("profile.back.destination.1001: Copying 2001 to 1001");
    assert!(api.all("/api/copy/profiles", "").await.is_empty());

    // An apply that was cut short can leave the profile like this.
    cfleet(rig, "copy create main --source 1001", "").await.ok();
    apply(rig, COPYING).await;
    let route = format!("/api/copy/profiles/{}", text(&api.all("/api/copy/profiles", "").await[0]["id"]));
    api.until_hosted(&route, |_| true).await;
    let position = broker.open(1001, "EURUSD", 10_000_000).await;
    broker.until_copy_is(2001, position, 20_000_000).await;
    on_file(rig, "diff", COPYING).await.ok();
    on_file(rig, "diff", &cfleet(rig, "export", "").await.ok()).await.ok();

    let changed = COPYING.split("[profile.main.destination.3001]").next().unwrap().replace("4%", "3%");
    let plan = on_file(rig, "apply --yes --prune", &changed).await.ok();
    assert!(plan.contains("~ guards.daily_loss: 4% -> 3%"), "{plan}");
    let destinations = api.get(&route).await.ok()["destinations"].take();
    assert_eq!(
        [&destinations[0]["rules"]["guards"]["dailyLoss"], &destinations[1]["state"]],
        ["3%", "paused"]
    );

    cfleet(rig, "copy pause main", "").await.ok();
    assert!(apply(rig, COPYING).await.contains("only `cfleet copy start` starts it"));
    assert_eq!(api.get(&route).await.ok()["state"], "paused");
    let other = "[profile.other]\nsource = 1002\ndestination.2002.symbols = 'EURUSD'";
    on_file(rig, "apply --yes --prune", other).await.ok();
    apply(rig, COPYING).await;
    let states = api.all("/api/copy/profiles", "").await.into_iter().map(|profile| profile["state"].clone());
    assert_eq!(Vec::from_iter(states), ["running", "stopped"]);
}
