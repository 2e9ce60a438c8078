//! Tests cBots through the command line, on the stand-in for the cTrader CLI.

use cfleet_tests::{Process, Rig, docker, items, text, until};
use serde_json::{Value, json};

use crate::command_line::{cfleet, logged_in};
use crate::{SingleNode, container};

const BACKTEST: &str = "backtest stand-in/demo.algo stand-in/demo.cbotset --from 2025-01-01 --to 2025-02-01";

#[tokio::test]
async fn one_command_goes_from_local_files_to_a_result_that_follows_its_parameters() {
    let SingleNode { rig, .. } = &logged_in(&[], &[]).await;
    let first = cfleet(rig, &format!("{BACKTEST} --account 123 --json"), "").await.json();
    let doubled =
        cfleet(rig, &format!("{BACKTEST} --account main --param lots=0.20 --json"), "").await.json();
    let profit = |instance: &Value| text(&instance["summary"]["netProfit"]).parse::<f64>().unwrap();
    assert!(profit(&first) != 0.0 && profit(&doubled) == 2.0 * profit(&first), "{first:#} {doubled:#}");

    let id = &text(&first["id"])[..8];
    let report = cfleet(rig, &format!("report {id} --json"), "").await.json();
    assert_eq!(report["tradeStatistics"]["totalTrades"]["all"].as_f64(), first["summary"]["trades"].as_f64());
    assert!(cfleet(rig, &format!("report {id}"), "").await.ok().contains("Net profit"));
    assert!(cfleet(rig, &format!("show {id}"), "").await.ok().contains("Placed on n1"));
    assert!(cfleet(rig, &format!("logs -f {id}"), "").await.ok().contains("Progress | Backtesting"));
    assert_eq!(items(&cfleet(rig, "cbots --json", "").await.json()).len(), 1);
    let by_name = "backtest demo --account 123 --symbol GBPUSD --period m5 --from 2025-01-01 --to 2025-01-05 \
                   --data-mode open --balance 500 --commission 30 --spread 1.5 --tag test --json";
    assert_eq!(cfleet(rig, by_name, "").await.json()["summary"]["startingCapital"], "500");
    assert_eq!(cfleet(rig, "list", "").await.ok().lines().count(), 4);
}

#[tokio::test]
async fn each_known_failure_has_a_plain_reason_and_is_the_exit_status() {
    let SingleNode { rig, .. } = &logged_in(&[], &[]).await;
    cfleet(rig, "account add 404 --ctid me@example.com", "").await.ok();
    cfleet(rig, "account add 7 --ctid other", "wrong-password").await.ok();
    let cases = [
        ("7", 81, "refused the cTID or its password"),
        ("404", 82, "cannot find the account"),
        ("123 -p Act=no-data", 1, "no data"),
        ("123 -p Act=stall", 1, "aborted the backtest by timeout"),
        ("123 -p Act=zeroed-report", 1, "all zeros"),
        ("123 -p Act=cut-report", 1, "does not parse"),
        ("123 -p Act=no-report", 1, "report is missing"),
        ("999", 1, "no account 999"),
        ("123 --balance -5", 1, "balance"),
    ];
    for (rest, code, reason) in cases {
        let ran = cfleet(rig, &format!("{BACKTEST} --account {rest}"), "").await;
        assert!(
            ran.code == code && ran.err.contains(reason) && !ran.out.contains("Net profit"),
            "{rest}: {ran:?}"
        );
    }
    let ambiguous = cfleet(rig, "backtest demo --account 123 --from 01/02/2025 --to 2025-03-01", "").await;
    assert!(ambiguous.code == 2 && ambiguous.err.contains("--from"), "{ambiguous:?}");
    cfleet(rig, "account password 7", "now-it-is-right").await.ok();
    cfleet(rig, &format!("{BACKTEST} --account 7"), "").await.ok();
}

#[tokio::test]
async fn a_bot_runs_stops_and_starts_again_and_its_password_shows_nowhere() {
    let SingleNode { rig, api, replica, agent } = &mut logged_in(&[], &[]).await;
    let run = "run stand-in/demo.algo stand-in/demo.cbotset --account 123 --name trend \
               --failover -p Act=die-on-sigterm --json";
    let running = cfleet(rig, run, "").await.json();
    assert_eq!(running["state"], "running");
    assert_eq!(running["onNodeLoss"], "failover");
    let inspected = docker(&format!("inspect {}", container(&running))).await;
    assert!(cfleet(rig, "account delete 123", "").await.err.contains("stop it first"));

    let route = format!("/api/instances/{}", text(&running["id"]));
    let mut follower = Process::spawn(rig.cfleet(&["logs", "-f", "trend"], &[]), &rig.path("follower.log"));
    until("it prints", async || !follower.log().is_empty()).await;
    replica.terminate().await;
    replica.restart();
    cfleet_tests::Api::log_in(&api.url).await;
    assert!(cfleet(rig, "stop trend", "").await.ok().contains("may remain open"));
    assert!(follower.exit().await.success());
    assert_eq!(follower.log(), api.log(&route).await);
    assert_eq!(items(&cfleet(rig, "start trend --json", "").await.json()["attempts"]).len(), 2);

    let everything = [
        inspected,
        api.get("/api/accounts").await.text,
        api.get(&route).await.text,
        api.log(&route).await,
        replica.log(),
        agent.log(),
    ];
    assert!(!everything.concat().contains("the-ctid-password"));
}

#[tokio::test]
async fn dev_runs_a_backtest_and_keeps_its_data_between_starts() {
    let rig = Rig::new().await;
    let address = rig.address();
    let folder = rig.path("dev");
    let mut command = std::process::Command::new(cfleet_tests::program("cfleetd"));
    command
        .args(["dev", "--data-dir"])
        .arg(&folder)
        .env_remove("XDG_CONFIG_HOME")
        .env("HOME", rig.path("home"))
        .envs([
            ("CFLEETD_LISTEN", &*address.to_string()),
            ("CFLEET_AGENT_LISTEN", &*rig.address().to_string()),
            ("CFLEET_AGENT_ALLOWED_IMAGE_PREFIX", "localhost/cfleet/"),
        ]);
    let mut dev = Process::spawn(command, &rig.path("dev.log")).ended_by(rustix::process::Signal::TERM);
    dev.until_logged("is logged in").await;
    let ran =
        cfleet(&rig, &format!("backtest --name first --image {} -- expr 0", cfleet_tests::BUSYBOX), "").await;
    assert!(ran.code == 1 && ran.err.contains("exited with code 1"), "{ran:?}");
    assert!(dev.terminate().await.success() && !folder.join("postgres/data/postmaster.pid").exists());
    dev.restart();
    until("it is back", async || cfleet(&rig, "logs first", "").await.out == "0\n").await;
}

#[tokio::test]
async fn a_parameter_file_is_read_offline_and_saved_under_a_name_with_its_secrets_kept() {
    let offline = Rig::new().await;
    let file = offline.path("old.cbotset").display().to_string();
    let ini = "\u{feff}[ChartParameters]\r\nSymbol = GBPUSD\r\nTimeframe = h4\r\n\
               [cBotParameters]\r\nLots = 0.50\r\nNote = hunter2\r\n";
    std::fs::write(&file, ini).unwrap();
    let read = json!({"symbol": "GBPUSD", "period": "h4", "parameters": {"Lots": "0.50", "Note": "hunter2"}});
    assert_eq!(cfleet(&offline, &format!("params show {file} --json"), "").await.json(), read);

    let SingleNode { rig, api, .. } = &logged_in(&[], &[]).await;
    cfleet(rig, &format!("params save stand-in/demo.algo a/b?c {file} --secret note"), "").await.ok();
    let line = "backtest demo --set A/B?C -p Fast=3 --account 123 --from 2025-01-01 --to 2025-02-01 --json";
    let backtest = cfleet(rig, line, "").await.json();
    let log = api.log(&format!("/api/instances/{}", text(&backtest["id"]))).await;
    assert!(
        log.replace(' ', "").contains("|Fast|3|cbotset|\n|Lots|0.50|cbotset|\n|Note|***|")
            && backtest["cbot"]["symbol"] == "GBPUSD",
        "{log}"
    );
    for shown in ["params list demo --json", "params export demo a/b?c"] {
        let shown = cfleet(rig, shown, "").await.ok();
        assert!(shown.contains("0.50") && !shown.contains("hunter2"), "{shown}");
    }
    cfleet(rig, "params delete demo a/b?c", "").await.ok();
    assert!(cfleet(rig, line, "").await.err.contains("no parameter set"));
}
