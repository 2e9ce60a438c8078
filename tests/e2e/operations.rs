//! Setting up, checking, reloading and watching a cluster, without systemd.

use cfleet_tests::copy::{Broker, beta_rules};
use cfleet_tests::{Api, JOIN_TOKEN, Process, ProxyMode, Rig, items, program, shell, text, tool, until};
use rustix::process::Signal;
use serde_json::json;

use crate::SingleNode;
use crate::certificates::Authority;

/// Runs a line as pasted into a shell that has the programs, and returns whether it worked and all that it printed.
async fn paste(rig: &Rig, line: &str) -> (bool, String) {
    let mut command = tokio::process::Command::new("sh");
    let path = format!("{}:/usr/bin:/bin", program("cfleetd").with_file_name("").display());
    command
        .args(["-c", &format!("exec 2>&1; {line}")])
        .env_clear()
        .env("PATH", path)
        .env("HOME", rig.path("home"));
    let output = command.current_dir(rig.path("")).output().await.unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

async fn succeed(rig: &Rig, line: &str) -> String {
    let (has_worked, printed) = paste(rig, line).await;
    assert!(has_worked, "{line}: {printed}");
    printed
}

async fn fail(rig: &Rig, line: &str, naming: &str) {
    let (has_worked, printed) = paste(rig, line).await;
    assert!(!has_worked && printed.contains(naming), "{line}: {printed}");
}

fn line_with<'a>(printed: &'a str, words: &str) -> &'a str {
    printed.lines().find(|line| line.contains(words)).unwrap_or_else(|| panic!("{printed}")).trim()
}

fn serve(rig: &Rig, name: &str, file: &str) -> Process {
    let mut command = std::process::Command::new(program(name));
    command.args(["serve", "--config", file]).env_clear().current_dir(rig.path(""));
    Process::spawn(command, &rig.path(file).with_extension("log"))
}

#[tokio::test]
async fn init_prints_the_lines_that_add_a_replica_and_a_node_and_doctor_checks_them() {
    let rig = &Rig::new().await;
    let [first, second, node, nowhere] = [(); 4].map(|()| rig.address());
    let database = rig.postgres.url();
    let init = format!("cfleetd init --config a.toml --advertise-url https://{first} --database-url");
    fail(rig, &format!("{init} {database}-missing"), "does not exist").await;
    let key = async || succeed(rig, "grep secret_key a.toml").await;
    let first_key = key().await;
    let printed = succeed(rig, &format!("echo {database} | {init}")).await;
    assert_eq!(key().await, first_key);
    fail(rig, &format!("{init} {database}"), "set up already").await;
    let replica = line_with(&printed, "init --replica").replace("URL", &database);
    succeed(rig, &format!("{replica} --config b.toml --advertise-url https://{second}")).await;
    let _replicas = [serve(rig, "cfleetd", "a.toml"), serve(rig, "cfleetd", "b.toml")];

    let password = printed.lines().skip_while(|line| !line.contains("password")).nth(1).unwrap();
    let login = format!("echo {password} | {}", line_with(&printed, "cfleet login"));
    until("both replicas serve", async || {
        paste(rig, &format!("{login} && cfleet status")).await.1.matches("hosts profiles").count() == 2
    })
    .await;
    fail(rig, "cfleetd doctor --config a.toml", "its own `copy.node_name`").await;
    fail(rig, "CFLEETD_DATABASE__POOL_SIZE=95 cfleetd doctor --config a.toml", "max_connections").await;
    fail(
        rig,
        &format!("CFLEETD_SECRET_KEY={JOIN_TOKEN} cfleetd doctor --config a.toml"),
        "`secret_key` is not the key",
    )
    .await;

    let invited = succeed(rig, "cfleetd invite --config b.toml").await;
    let join = format!("{} --name n1 --config", line_with(&invited, "cfleet-agent join"));
    assert!(join.contains(&format!("https://{first} https://{second}")), "{join}");
    let own =
        |name: &str, listen| format!("listen = '{listen}'\ndata_root = '{}'\n", rig.path(name).display());
    std::fs::write(rig.path("n1.toml"), own("n1", node)).unwrap();
    let here = format!("--advertise-url https://{node}");
    let elsewhere = format!("--advertise-url https://{nowhere}");
    fail(rig, &format!("{join} n1.toml {elsewhere}"), "cannot reach").await;
    fail(rig, &format!("export DOCKER_HOST=unix://$PWD/none; {join} n1.toml {here}"), "Docker").await;
    fail(rig, &format!("{} n1.toml {here}", join.replace("echo ", "echo 0")), "join token was refused").await;
    assert_eq!(std::fs::read_to_string(rig.path("n1.toml")).unwrap(), own("n1", node));
    succeed(rig, &format!("{join} n1.toml {here}")).await;
    let agent = serve(rig, "cfleet-agent", "n1.toml");
    agent.until_logged("registered as n1").await;
    assert!(succeed(rig, "cfleet-agent doctor --config n1.toml").await.contains("It is registered as n1"));
    assert!(succeed(rig, "cfleet status").await.contains("1 ready"));
    succeed(rig, &format!("{join} n1.toml")).await;
    fail(rig, &format!("{} n1.toml", join.replace("--name n1", "--name n2")), "is enrolled as n1").await;
    fail(rig, &format!("{} n1.toml", join.replace("echo ", "echo 0")), "join token was refused").await;

    std::fs::write(rig.path("clone.toml"), own("clone", nowhere)).unwrap();
    fail(rig, &format!("{join} clone.toml {elsewhere}"), "belongs to another agent").await;
    let skewed =
        "LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketimeMT.so.1) DONT_FAKE_MONOTONIC=1 FAKETIME=+1h";
    fail(rig, &format!("{skewed} cfleet-agent doctor --config n1.toml"), "run NTP").await;
}

#[tokio::test]
async fn sighup_renews_the_certificate_the_join_token_and_the_log_level() {
    let rig = &Rig::new().await;
    let address = rig.address();
    let link = rig.proxy(rig.postgres.address).await;
    let write = |authority: &str, token: &str, level: &str| {
        Authority::create(&rig.path(authority)).certify(address, &rig.path(""));
        std::fs::write(rig.path("token"), token).unwrap();
        let cert = rig.path("server.crt");
        let key = rig.path("server.key");
        let settings = format!("log_level = '{level}'\ntls = {{ cert_file = {cert:?}, key_file = {key:?} }}");
        std::fs::write(rig.path("replica.toml"), settings).unwrap();
    };
    write("old.pem", JOIN_TOKEN, "info");
    let file = rig.path("replica.toml").display().to_string();
    let token = rig.path("token").display().to_string();
    let url = cfleet_tests::Postgres::url_via(&[link.address]);
    let settings =
        [("discovery.join_token", ""), ("discovery.join_token_file", &*token), ("database.url", &url)];
    let mut replica = rig.cfleetd(&["serve", "--config", &file], address, &settings);
    let api = Api::log_in(&format!("https://{address}")).await;

    let new_token = JOIN_TOKEN.replace("the", "new");
    write("new.pem", &new_token, "debug");
    std::fs::write(rig.path("agent-token"), JOIN_TOKEN).unwrap();
    replica.signal(Signal::HUP);
    replica.until_logged("reloaded").await;
    let authority = rig.path("new.pem").display().to_string();
    let token = rig.path("agent-token").display().to_string();
    let settings = [("tls.ca_file", &*authority), ("jwt_secret", ""), ("jwt_secret_file", &token)];
    let mut agent = rig.agent_at("n1", rig.address(), &api.url, &settings);
    agent.until_logged("the join token was refused").await;
    std::fs::write(&token, new_token).unwrap();
    agent.signal(Signal::HUP);
    api.node("n1").await;

    std::fs::write(rig.path("server.key"), "").unwrap();
    replica.signal(Signal::HUP);
    replica.until_logged("keeping the old settings").await;
    api.get("/health").await.ok();
    link.set(ProxyMode::LosesReplies);
    replica.until_logged("DEBUG").await;
}

#[tokio::test]
async fn the_alert_rules_are_valid_and_name_metrics_that_move() {
    let rig = Rig::new().await;
    let broker = Broker::start(&rig, "").await;
    let pool = [
        ("pool.spot.provider", "metric"),
        ("pool.spot.max_nodes", "1"),
        ("pool.spot.max_node_hours_a_day", "1"),
    ];
    let (_replica, api) = broker.replica(&rig, "r0", &pool).await;
    let waiting = api.submit("backtest", "true", json!({})).await;
    assert!(api.get("/metrics").await.text.contains("cfleet_instances{state=\"queued\"} 1"));
    let _agent = rig.agent("n1", &api, &[]).await;
    api.until_state(&waiting, "completed").await;
    api.run_bot(json!({"onNodeLoss": "failover"})).await;
    for ctid in ["alpha", "beta"] {
        broker.link(&api, ctid).await;
    }
    let profile = api.profile(1001, &[(2001, beta_rules())]).await;
    api.command_profile(&profile, "start").await;
    let position = broker.open(1001, "EURUSD", 100_000).await;
    api.journalled(&profile, "status=copied").await;
    broker.close(1001, position).await;
    api.journalled(&profile, "action=close").await;

    let agent = Api::new(text(&items(&api.get("/api/nodes").await.ok())[0]["baseUrl"]), "");
    let metrics = api.get("/metrics").await.text + &agent.get("/metrics").await.text;
    for sample in [
        "cfleet_placements_total 2",
        "cfleet_run_leases 1",
        "cfleet_slots{state=\"free\"} 9",
        "cfleet_copy_profiles{state=\"well\"} 1",
        "cfleet_copy_latency_seconds_count 2",
        "cfleet_replicas 1",
        "cfleet_agent_attempts{phase=\"running\"} 1",
        "cfleet_agent_registered 1",
    ] {
        assert!(metrics.lines().any(|line| line == sample), "no {sample} in {metrics}");
    }
    shell(&format!("{} test rules alerts.yml >&2", tool("promtool").display())).await;
    let rules = std::fs::read_to_string("../packaging/alerts.yml").unwrap();
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    let unknown: Vec<_> =
        words.filter(|word| word.starts_with("cfleet_") && !metrics.contains(word)).collect();
    assert!(unknown.is_empty(), "{unknown:?}");
}

#[tokio::test]
async fn an_agent_prunes_unused_caches_and_uncollected_work_but_nothing_in_use() {
    let mut single_node =
        SingleNode::start(&[], &[("cache_retention", "1s"), ("work_retention", "2s")]).await;
    let SingleNode { api, rig, replica, .. } = &mut single_node;
    let count = |folder: &str| rig.path(folder).read_dir().unwrap().count();
    let caches = format!("n1/caches/{}", text(&api.get("/api/auth/me").await.ok()["id"]));
    let (_, bot) = api.run_bot(json!({})).await;
    replica.kill().await;
    shell(&format!("mkdir {}/unused", rig.path(&caches).display())).await;
    until("the unused cache is gone", async || !rig.path(&caches).join("unused").exists()).await;
    assert_eq!(count(&caches), 1);
    assert_eq!(count("n1/attempts"), 1);

    cfleet_tests::docker(&format!("kill {}", crate::container(&bot))).await;
    until("all is gone", async || count(&caches) + count("n1/attempts") == 0).await;
}
