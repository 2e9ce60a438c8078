//! Verdicts, the newer figures, comparisons, and what is kept of reports.

use cfleet_tests::{Browser, items, text, until};
use serde_json::{Value, json};

use super::{SWEEP, column, request, start, until_ended};
use crate::SingleNode;
use crate::command_line::{cfleet, logged_in};

fn number(value: &Value) -> f64 {
    text(value).parse().unwrap()
}

#[tokio::test]
async fn a_verdict_tests_the_leader_on_its_holdout_and_outlives_the_reports() {
    let SingleNode { rig, api, .. } = &logged_in(&[], &[]).await;
    let sweep = format!(
        "{SWEEP} --to 2025-12-31 -p Fast=4..16:4 -p Slow=30,40 -p Mode=0..1 --holdout 3mo --rank sharpe \
         --keep-reports 2 --name judged --json"
    );
    let ended = cfleet(rig, &sweep, "").await.json();
    let route = format!("/api/sweeps/{}", text(&ended["id"]));
    let members = api.all(&format!("{route}/members"), "").await;
    let (test, leaders) = (&members[0], items(&ended["leaders"]));
    assert_eq!(
        (members.len(), &test["from"], &test["parameters"]),
        (17, &json!("2025-10-01"), &leaders[0]["parameters"])
    );
    assert!(members[1..].iter().all(|member| member["to"] == "2025-09-30"));
    assert_eq!(ended["vary"]["Mode"], json!(["Trend", "Reverse"]));
    assert_eq!(
        (&ended["rank"], &api.get(&route).await.ok()["rank"]),
        (&json!("sharpe"), &json!("net-profit"))
    );
    for (member, status) in [(test, 200), (&leaders[0], 200), (&leaders[1], 200), (&leaders[2], 404)] {
        let instance = format!("/api/instances/{}", text(&member["instanceId"]));
        assert_eq!(api.get(&format!("{instance}/report.json")).await.status, status);
        assert_eq!(api.get(&format!("{instance}/logs")).await.status, 200);
    }

    let verdict = cfleet(rig, "sweep verdict judged --json", "").await.json();
    let evidence = &verdict["evidence"];
    assert_eq!((&verdict["leader"], &evidence["trials"]), (&leaders[0]["number"], &json!(16)));
    for (found, reported) in [
        (&evidence["sharpe"], &leaders[0]["summary"]["sharpe"]),
        (&evidence["returnPercent"], &leaders[0]["summary"]["roiPercent"]),
        (&evidence["unseen"]["returnPercent"], &test["summary"]["roiPercent"]),
    ] {
        assert!((found.as_f64().unwrap() - number(reported)).abs() < 0.01, "{verdict:#}");
    }
    rig.postgres.query("delete from outputs").await;
    assert_eq!(cfleet(rig, "sweep verdict judged --json", "").await.json(), verdict);
    let printed = cfleet(rig, "sweep verdict judged", "").await.ok();
    println!("{printed}");
    assert!(
        ["by luck alone", "probability of overfitting", "best plateau"]
            .iter()
            .all(|part| printed.contains(part))
    );

    let browser = Browser::start(rig, &api.url).await;
    crate::console::log_in(&browser, "/sweeps").await;
    browser.until_shown("main", "judged").await;
    let folder = Browser::screenshot_folder();
    let ids = Vec::from_iter([0, 4, 9].map(|place| text(&leaders[place]["instanceId"])));
    for (name, page, wanted) in [
        (
            "verdict",
            route.replace("/api", ""),
            &[text(&verdict["reason"]), "the median of each cell", "Best so far", "matter"][..],
        ),
        ("compare", format!("/compare?instances={}", ids.join(",")), &["Fast", "Sortino"]),
        (
            "member",
            format!("/instances/{}", ids[0]),
            &["Monthly returns", text(&leaders[0]["parameters"]["Mode"])],
        ),
    ] {
        browser.open(&page).await;
        for words in wanted {
            browser.until_shown("main", words).await;
        }
        for width in [390, 1280] {
            browser.screenshot(width, &folder.join(format!("research-{name}-{width}.png"))).await;
            assert_eq!(
                browser.evaluate("document.documentElement.scrollWidth > innerWidth").await,
                false,
                "{name}"
            );
        }
    }
}

#[tokio::test]
async fn members_are_ranked_by_ratios_filtered_by_their_points_compared_and_run_with_other_lots() {
    let SingleNode { rig, replica, .. } = &mut logged_in(&[], &[]).await;
    let sweep = format!(
        "{SWEEP} --to 2025-03-01 --symbol EURUSD,GBPUSD -p Fast=5,10 -p Mode=Trend,Reverse --name grid"
    );
    cfleet(rig, &sweep, "").await.ok();
    let rank = async |flags: &str| cfleet(rig, &format!("sweep rank grid --json {flags}"), "").await.json();
    for figure in ["sharpe", "sortino", "fitness"] {
        let ranked = rank(&format!("--rank {figure}")).await;
        assert!(
            items(&ranked).len() == 8
                && items(&ranked).is_sorted_by_key(|one| -number(&one["summary"][figure]))
        );
    }
    let ratio = |one: &Value| {
        number(&one["summary"]["roiPercent"]) / number(&one["summary"]["maxEquityDrawdownPercent"])
    };
    assert!(items(&rank("--rank return-over-drawdown").await).is_sorted_by_key(|one| -ratio(one)));
    assert_eq!(column(&rank("--filter symbol=gbpusd,fast>5,Mode=reverse").await, "/number"), [8]);

    assert!(
        cfleet(rig, "sweep export grid", "")
            .await
            .ok()
            .contains("id,sharpe,sortino,return-over-drawdown,fitness\n")
    );

    let compared = cfleet(rig, "compare grid#1 grid#8 --json", "").await.json();
    assert_eq!(
        compared["differences"],
        json!([{"name": "symbol", "values": ["EURUSD", "GBPUSD"]}, {"name": "Fast", "values": ["5", "10"]},
               {"name": "Mode", "values": ["Trend", "Reverse"]}])
    );
    println!("{}", cfleet(rig, "compare grid#1 grid#8", "").await.ok());
    assert!(cfleet(rig, "compare grid#1 grid#9", "").await.err.contains("there is no member"));

    assert!(
        cfleet(rig, "sweep run grid 8 --account 123 -p Lost=2", "").await.err.contains("did you mean `Lots`")
    );
    let run = cfleet(rig, "sweep run grid 8 --account 123 -p lots=0.5 --json", "").await.json();
    assert_eq!((&run["parameters"]["Lots"], &run["parameters"]["Fast"]), (&json!("0.5"), &json!("10")));
    let shown = cfleet(rig, &format!("show {} --json", text(&run["id"])), "").await.json();
    assert_eq!(shown["parameters"]["Mode"], "Reverse");

    // This leaves the members as release 0.1.0 stores them.
    let before = rank("--rank sharpe").await;
    replica.kill().await;
    let forget = "delete from returns; update outputs set lacks_returns = true;
                  update instances set summary = summary - '{sharpe,sortino,fitness}'::text[]";
    rig.postgres.query(forget).await;
    replica.restart();
    let unread = "select count(*) from outputs where lacks_returns and name = 'report.json'";
    until("the reports are read", async || rig.postgres.query(unread).await == "0").await;
    assert_eq!(rank("--rank sharpe").await, before);
    assert_eq!(cfleet(rig, "compare grid#1 grid#8 --json", "").await.json(), compared);
}

#[tokio::test]
async fn the_other_flags_of_a_backtest_reach_ctrader_and_its_monte_carlo_result_is_kept() {
    let SingleNode { rig, .. } = &logged_in(&[], &[]).await;
    let backtest = SWEEP.replace("sweep", "backtest")
        + " --to 2025-01-10 --name mc --commission-auto --precise-conversion --redownload-data --equity-x-axis trades \
           --mc-method block --mc-iterations 50 --mc-seed 7";
    assert!(
        cfleet(rig, &format!("{backtest} --commission 3"), "").await.err.contains("leave `commission` out")
    );
    cfleet(rig, &backtest, "").await.ok();
    let result = cfleet(rig, "report mc --monte-carlo", "").await.json();
    assert_eq!(result, json!({"standIn": true, "method": "block", "iterations": 50.0, "seed": 7.0}));
}

/// The members here are made up in SQL, with random returns. It prints how long the verdict takes.
#[tokio::test]
async fn a_verdict_reads_ten_thousand_members_of_five_years_and_counts_those_without_returns() {
    let SingleNode { rig, api, .. } = &SingleNode::start(&[], &[]).await;
    api.add_cbot().await;
    let mut sweep = request(json!({}), json!({"Fast": "1..100", "Slow": "101..200"}));
    (sweep["backtest"]["from"], sweep["backtest"]["to"]) = (json!("2020-01-01"), json!("2024-12-31"));
    let route = start(api, sweep).await;
    api.post(&format!("{route}/cancel"), json!({})).await.ok();
    until_ended(api, &route).await;
    let made_up = "
        delete from instances where sweep_id is not null;
        insert into instances (id, user_id, sweep_id, member, kind, image, needs, policy, lane, state, ended_at,
                               summary)
        select gen_random_uuid(), i.user_id, s.id, n, kind, image, needs, policy, lane, 'completed', now(),
               jsonb_build_object('netProfit', n)
        from instances i, sweeps s, generate_series(1, 10000) n;
        insert into attempts (id, instance_id, number, node_id, is_fenced, state, container, check_at, ended_at,
                              reserved_mib, is_run)
        select i.id, i.id, 1, n.id, false, 'completed', 'removed', now(), now(), 0, false
        from instances i, nodes n where member > 7;
        insert into returns
        select a.id, '2020-01-01', bytes, substr(bytes, 1, 200) from attempts a, lateral (
            select decode('bd37 8634', 'hex') || string_agg(sha512((a.id::text || n)::bytea), '') as bytes
            from generate_series(1, 58) n) random;
        analyze";
    rig.postgres.query(made_up).await;
    let began = std::time::Instant::now();
    let verdict = api.get(&format!("{route}/verdict")).await.ok();
    println!("The verdict took {:?}.", began.elapsed());
    assert_eq!((&verdict["leader"], &verdict["evidence"]["trials"]), (&json!(10_000), &json!(9993)));
    assert!(
        verdict["rating"] != "robust" && verdict["findings"].to_string().contains("7 have no daily"),
        "{verdict}"
    );
}
