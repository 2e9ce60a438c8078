//! A rolling upgrade from a released version, under running bots and copy trading. The broker is simulated.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cfleet_broker_simulator::Act;
use serde_json::{Value, json};

use crate::copy::{Broker, FAST_LEASES, beta_rules};
use crate::{Api, BUSYBOX, Process, Rig, Settings, docker, items, program, text};

const SETTINGS: Settings = &[
    ("discovery.heartbeat_interval", "1s"),
    ("discovery.heartbeat_ttl", "15s"),
    ("discovery.instance_reclaim_grace", "15s"),
    ("health.unhealthy_after", "10s"),
];
/// One lot, in hundredths of a unit.
const LOT: i64 = 10_000_000;
/// These fields change by themselves while a cluster runs, so they are not compared.
const LIVE_FIELDS: [&str; 4] = ["lastUsedAt", "lastLoginAt", "lastCheckedAt", "refreshedAt"];

/// The cluster that is being upgraded. The fields are dropped in this order.
struct Cluster {
    agents: Vec<Process>,
    replicas: Vec<Process>,
    /// A caller for each replica, logged in as the owner.
    apis: Vec<Api>,
    broker: Broker,
    /// The folder with the released programs.
    released: PathBuf,
    rig: Rig,
}

/// What the cluster was filled with before the upgrade. The first three fields are routes.
struct Contents {
    failover_run: String,
    profile: String,
    paused_sweep: String,
    /// The replies from before the upgrade, by the caller's token and the route.
    replies: BTreeMap<(String, String), Value>,
    /// What [`Cluster::containers`] returned. It must not change, since no bot may be restarted.
    containers: String,
}

/// Runs the upgrade drill from the programs in the folder `released`. Panics at the first check that fails.
pub async fn run(released: &Path) {
    let mut cluster = Cluster::start(released).await;
    let contents = cluster.fill().await;
    cluster.check(&contents, "before the upgrade").await;
    for index in 0..cluster.replicas.len() {
        let position = cluster.broker.open(1001, "EURUSD", LOT).await;
        assert!(cluster.replicas[index].terminate().await.success());
        cluster.replicas[index].restart_as(&program("cfleetd"));
        Api::log_in(&cluster.apis[index].url).await;
        cluster.broker.until_copy_is(2001, position, 2 * LOT).await;
        cluster.check(&contents, &format!("with replica {index} upgraded")).await;
        assert_eq!(cluster.broker.copies(2001, position).await.len(), 1);
        if index == 0 {
            cluster.check_side_by_side(&contents).await;
            cluster.check_copying_side_by_side(&contents).await;
        }
    }
    for index in 0..cluster.agents.len() {
        assert!(cluster.agents[index].terminate().await.success());
        cluster.agents[index].restart_as(&program("cfleet-agent"));
        let api = &cluster.apis[0];
        let name = format!("n{index}");
        api.once(&api.node(&name).await, "is upgraded", |node| {
            node["agentVersion"] == env!("CARGO_PKG_VERSION")
        })
        .await;
        cluster.check(&contents, &format!("with agent {index} upgraded")).await;
    }
    cluster.check_new_features(&contents).await;
    let crash_reports = Vec::from_iter(
        cluster.agents.iter_mut().chain(&mut cluster.replicas).filter_map(Process::crash_report),
    );
    assert_eq!(crash_reports, Vec::<String>::new());
    assert_eq!(cluster.rig.postgres.miscount().await, None);
    println!("The upgrade has passed, with {} stored replies compared at each step.", contents.replies.len());
}

impl Cluster {
    async fn start(released: &Path) -> Self {
        let mut rig = Rig::new().await;
        rig.programs = released.canonicalize().unwrap();
        let broker = Broker::start(&rig, "").await;
        let settings = [SETTINGS, FAST_LEASES].concat();
        let (replicas, apis): (Vec<_>, Vec<_>) =
            [broker.replica(&rig, "r0", &settings).await, broker.replica(&rig, "r1", &settings).await]
                .into_iter()
                .unzip();
        assert_ne!(
            apis[0].get("/api/status").await.ok()["replicas"][0]["version"],
            env!("CARGO_PKG_VERSION")
        );
        let urls = format!("{},{}", apis[0].url, apis[1].url);
        let agents = Vec::from(["n0", "n1"].map(|name| rig.agent_at(name, rig.address(), &urls, &[])));
        for name in ["n0", "n1"] {
            apis[0].node(name).await;
        }
        Self { agents, replicas, apis, broker, released: rig.programs.clone(), rig }
    }

    /// Has the released version create one of everything, and records what it then shows.
    async fn fill(&self) -> Contents {
        let api = &self.apis[0];
        api.add_cbot().await;
        api.put("/api/cbots/demo/parameter-sets/tuned", json!({"parameters": {"Fast": 3}})).await.ok();
        let user = api.add_user("user", "user").await;
        let token = api.with_token("script", &["backtest"]).await;
        api.add_user("viewer", "viewer").await;

        let secret = json!({"Note": "a secret"});
        let failover = json!({
            "name": "trend",
            "onNodeLoss": "failover",
            "parameters": secret,
            "secretParameters": ["Note"],
        });
        let failover_run = api.act("run", "normal", failover).await;
        api.until_trading(&failover_run).await;
        let (plain_run, _) = user.run_bot(json!({"restart": {"limit": 3}})).await;
        let (stopped_run, _) = api.run_bot(json!({})).await;
        api.post(&format!("{stopped_run}/stop"), json!({})).await.ok();
        let backtest = api.act("backtest", "normal", json!({})).await;
        let failure = api.submit("backtest", "echo sorry; exit 3", json!({})).await;
        for route in [&stopped_run, &backtest, &failure] {
            api.once(route, "is cleaned up", |ended| ended["attempts"][0]["container"] == "removed").await;
        }

        let sweep = self.sweep().await;
        api.once(&sweep, "ends", |sweep| sweep["endedAt"].is_string()).await;
        api.post("/api/cluster/hold", json!({})).await.ok();
        let paused_sweep = self.sweep().await;
        api.post(&format!("{paused_sweep}/pause"), json!({})).await.ok();
        api.post("/api/cluster/resume", json!({})).await.ok();

        for ctid in ["alpha", "beta"] {
            self.broker.link(api, ctid).await;
        }
        let profile = api.profile(1001, &[(2001, beta_rules())]).await;
        api.command_profile(&profile, "start").await;

        let lists =
            ["users", "tokens", "accounts", "cbots/demo", "cbots/demo/parameter-sets/tuned", "copy/links"];
        let mut routes = Vec::from(lists.map(|list| format!("/api/{list}")));
        routes.extend(["", "/ranking", "/ranking.csv", "/members"].map(|part| format!("{sweep}{part}")));
        routes.extend(["", "/logs", "/report.json", "/report.html"].map(|part| format!("{backtest}{part}")));
        routes.extend(
            [&stopped_run, &failure].into_iter().flat_map(|route| [route.clone(), format!("{route}/logs")]),
        );
        let destination = api.get(&profile).await.ok()["destinations"][0]["id"].take();
        routes.extend([
            failover_run.clone(),
            format!("{profile}/destinations/{}/symbols.csv", text(&destination)),
        ]);
        let others = [(&user, plain_run.clone()), (&user, format!("{plain_run}/logs")), (&token, backtest)];
        let mut replies = BTreeMap::new();
        for (caller, route) in routes.into_iter().map(|route| (api, route)).chain(others) {
            replies.insert((caller.token.clone(), route.clone()), caller.get(&route).await.ok());
        }
        Contents { failover_run, profile, paused_sweep, replies, containers: self.containers().await }
    }

    /// Starts a sweep of four members, and returns its route.
    async fn sweep(&self) -> String {
        let backtest = json!({"kind": "backtest", "cbot": "demo", "account": 123, "symbol": "EURUSD", "period": "h1",
            "from": "2025-01-01", "to": "2025-02-01"});
        let request = json!({"backtest": backtest, "vary": {"Fast": "4..8:4", "Slow": [20, 40]}});
        format!("/api/sweeps/{}", text(&self.apis[0].post("/api/sweeps", request).await.ok()["id"]))
    }

    /// Returns the id and the start time of each run's container.
    async fn containers(&self) -> String {
        let mut names = [self.rig.running_on("n0").await, self.rig.running_on("n1").await].concat();
        names.retain(|name| name.starts_with("app-run-"));
        docker(&format!("inspect --format '{{{{.Id}}}} {{{{.State.StartedAt}}}}' {} | sort", names.join(" ")))
            .await
    }

    /// Checks that nothing has been lost or restarted, and that the released `cfleet` and copying still work.
    async fn check(&self, contents: &Contents, stage: &str) {
        println!("Checking {stage}");
        for api in &self.apis {
            for ((token, route), before) in &contents.replies {
                let now = Api::new(&api.url, token).get(route).await.ok();
                assert!(has_all_of(&now, before), "{route} {stage} was {before:#}\nand is {now:#}");
            }
            let profile = api.until_hosted(&contents.profile, |_| true).await;
            assert_eq!(profile["destinations"][0]["rules"]["sizing"], beta_rules()["sizing"]);
            let backtest = format!("backtest --image {BUSYBOX} -- true");
            for line in [
                &backtest,
                "list",
                "show trend",
                "logs trend",
                "notifications",
                "nodes",
                "status",
                "copy list",
            ] {
                self.released_cli(api, line).await;
            }
        }
        let position = self.broker.open(1001, "USDJPY", LOT).await;
        self.broker.until_copy_is(2001, position, 2 * LOT).await;
        self.broker.close(1001, position).await;
        self.broker.until_copy_is(2001, position, 0).await;
        assert_eq!(self.containers().await, contents.containers, "{stage}");
    }

    /// Checks the two versions together, while the first replica is new and the second is the released one.
    async fn check_side_by_side(&self, contents: &Contents) {
        let new = &self.apis[0];
        let released = &self.apis[1];
        new.get(&format!("{}/home", contents.failover_run)).await.assert_refused(409, "finish the upgrade");
        let update = json!({"instances": [contents.failover_run.rsplit('/').next()], "set": {"group": "fx"}});
        for (route, request) in [
            ("/api/rollouts", update),
            ("/api/instances", json!({"kind": "run", "image": BUSYBOX, "schedule": "Mon 08:00-09:00"})),
            ("/api/desk/apply", json!({"file": "desk", "desk": {}})),
            ("/api/shares", json!({"email": "user@example.com", "role": "operator"})),
            ("/api/auth/second-factor", json!({"password": crate::PASSWORD})),
        ] {
            new.post(route, request).await.assert_refused(409, "finish the upgrade");
        }
        // Only the new replica makes this kind of event.
        new.submit("run", "true", json!({"name": "waits", "labels": ["nowhere"]})).await;
        released.until_notified(&["waits", "waiting to start"]).await;
        assert!(self.released_cli(released, "show waits").await.contains("waiting to start"));
        self.released_cli(new, "stop waits").await;
    }

    /// Checks that the released replica can take the profile back, with a journal that the new one has written.
    async fn check_copying_side_by_side(&mut self, Contents { profile, .. }: &Contents) {
        let new = &self.apis[0];
        let broker = &self.broker;
        let destination =
            format!("{profile}/destinations/{}", text(&new.get(profile).await.ok()["destinations"][0]["id"]));
        let refusal = "finish the upgrade";
        new.post(&format!("{destination}/pause"), json!({})).await.assert_refused(409, refusal);
        new.put(&destination, json!({"closeBeyondStop": "never"})).await.assert_refused(409, refusal);
        let mut position = 0;
        for leaving in [1, 0] {
            assert!(self.replicas[leaving].terminate().await.success());
            self.apis[1 - leaving].until_hosted(profile, |host| host == format!("r{}", 1 - leaving)).await;
            if leaving == 1 {
                let enter = Act::Enter {
                    symbol: "EURUSD".into(),
                    volume: LOT,
                    stop: Some(0.01),
                    target: None,
                    label: None,
                };
                position = broker.act(1001, enter).await;
                broker.until_copy_is(2001, position, 2 * LOT).await;
                broker.act(1001, Act::Reverse { position, volume: 2 * LOT }).await;
                broker.until_copy_is(2001, position, 4 * LOT).await;
            } else {
                broker.act(1001, Act::Close { position, volume: Some(LOT) }).await;
                broker.until_copy_is(2001, position, 2 * LOT).await;
            }
            self.replicas[leaving].restart();
            Api::log_in(&self.apis[leaving].url).await;
        }
        assert_eq!(broker.copies(2001, position).await.len(), 2);
    }

    /// Checks that what the release lacked works on the old data, once everything has been upgraded.
    async fn check_new_features(&self, contents: &Contents) {
        let api = &self.apis[0];
        let route = &contents.failover_run;
        for attempt in [2, 3] {
            let run = api.until_trading(route).await;
            docker(&format!("stop {}", text(&items(&run["attempts"])[attempt - 2]["containerName"]))).await;
            api.until_attempt_runs(route, attempt).await;
        }
        // The container from before the upgrade had no home folder that is kept.
        api.until_logged(route, "This is start number 2.").await;
        assert!(!api.log(route).await.contains("a secret"));
        let desk = api.get("/api/desk").await.ok()["desk"].take();
        let plan = api.post("/api/desk/plan", json!({"file": "desk", "desk": desk})).await.ok();
        assert!(text(&plan["summary"]).ends_with("No changes."), "{plan:#}");
        let update = json!({
            "instances": [route.rsplit('/').next()],
            "set": {"parameters": {"Fast": 7}},
            "options": {"minHealthy": "1s"},
        });
        let rollout = api.post("/api/rollouts", update).await.ok();
        api.until_state(&format!("/api/rollouts/{}", text(&rollout["id"])), "completed").await;
        api.until_logged(route, "This is start number 3.").await;
        assert_eq!(
            api.get(route).await.ok()["parameters"],
            json!({"Act": "normal", "Fast": "7", "Note": "***"})
        );
        assert_eq!(api.all("/api/shares", "").await[0]["colleague"], "viewer@example.com");
        api.post(&format!("{}/resume", contents.paused_sweep), json!({})).await.ok();
        api.once(&contents.paused_sweep, "ends", |sweep| sweep["members"]["completed"] == 4).await;
        for sweep in api.all("/api/sweeps", "").await {
            let ranking =
                format!("/api/sweeps/{}/ranking?filter=sharpe%3E-99,fitness%3E-99", text(&sweep["id"]));
            api.once(&ranking, "has the new figures", |ranked| ranked["items"][3].is_object()).await;
        }
        assert!(self.released_cli(api, "notifications").await.contains("Interrupted"));
        let destination = api.get(&contents.profile).await.ok()["destinations"][0]["id"].take();
        let destination = format!("{}/destinations/{}", contents.profile, text(&destination));
        let mut rules = beta_rules();
        rules["closeBeyondStop"] = json!("never");
        api.put(&destination, rules).await.ok();
        self.released_cli(api, "copy edit from-1001 2001 --max-lots 9").await;
        let rules = api.in_version_2().get(&destination).await.ok()["rules"].take();
        assert_eq!([&rules["closeBeyondStop"], &rules["maxLots"]], ["never", "9"]);
        for line in ["list", "show trend", "node show n0", "copy journal from-1001", "stop trend"] {
            self.released_cli(api, line).await;
        }
    }

    /// Runs the released `cfleet`, which must succeed, and returns what it prints.
    async fn released_cli(&self, api: &Api, line: &str) -> String {
        let mut command = tokio::process::Command::new(self.released.join("cfleet"));
        command.args(line.split(' ')).env_clear().env("HOME", self.rig.path("home"));
        let output =
            command.envs([("CFLEET_URL", &api.url), ("CFLEET_TOKEN", &api.token)]).output().await.unwrap();
        assert!(
            output.status.success(),
            "the released `cfleet {line}`: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}

/// Returns whether a reply is the same as before, except that its objects may have gained fields.
fn has_all_of(now: &Value, before: &Value) -> bool {
    match (now, before) {
        (Value::Object(now), Value::Object(before)) => before.iter().all(|(key, before)| {
            LIVE_FIELDS.contains(&key.as_str()) || now.get(key).is_some_and(|now| has_all_of(now, before))
        }),
        (Value::Array(now), Value::Array(before)) => {
            now.len() == before.len() && now.iter().zip(before).all(|(now, before)| has_all_of(now, before))
        }
        _ => now == before,
    }
}

#[test]
fn a_reply_may_only_gain_fields() {
    let before = json!({"items": [{"a": 1}]});
    let is_allowed = |items: Value| has_all_of(&json!({"items": items}), &before);
    assert!(is_allowed(json!([{"a": 1, "b": 2}])));
    assert!(!is_allowed(json!([{"a": 2}])));
    assert!(!is_allowed(json!([{}])));
    assert!(!is_allowed(json!([])));
}
