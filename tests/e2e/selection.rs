//! Acting on several runs at once, archiving and searching. The cTrader CLI is simulated.

use cfleet_tests::{OWNER, Rig, items, text};

use crate::SingleNode;
use crate::command_line::{cfleet, logged_in, start_trend};

async fn names(rig: &Rig, line: &str) -> Vec<String> {
    let listed = cfleet(rig, &format!("{line} --json"), "").await.json();
    let mut names = Vec::from_iter(items(&listed).iter().map(|run| text(&run["name"]).to_owned()));
    names.sort();
    names
}

#[tokio::test]
async fn a_weekend_stop_and_start_revives_no_run_that_was_replaced_or_archived() {
    let SingleNode { api, rig, .. } = &logged_in(&[], &[]).await;
    let replaced = start_trend(rig, "trend-eu", "--group fx").await;
    let archived = start_trend(rig, "trend-old", "--group fx").await;
    cfleet(rig, "archive trend-old", "").await.assert_failed("stop it first");
    cfleet(rig, "stop trend-eu trend-old --yes", "").await.ok();
    cfleet(rig, "archive trend-old", "").await.ok();
    start_trend(rig, "trend-eu", "--group fx").await;
    start_trend(rig, "trend-us", "--group fx").await;
    let other = start_trend(rig, "scalper", "").await;

    let unconfirmed = cfleet(rig, "stop trend-*", "").await;
    assert!(unconfirmed.out.contains("trend-us") && !unconfirmed.out.contains("scalper"), "{unconfirmed:?}");
    unconfirmed.assert_failed("Add --yes");
    cfleet(rig, "stop trend-* tend-* --yes", "").await.assert_failed("nothing matches tend-*");
    assert_eq!(names(rig, "stop --group fx --yes").await, ["trend-eu", "trend-us"]);
    assert_eq!(names(rig, "start --account main --yes").await, ["trend-eu", "trend-us"]);
    cfleet(rig, "start trend-old", "").await.assert_failed("archived");
    for route in [&replaced, &archived] {
        assert_eq!(api.get(route).await.ok()["state"], "stopped");
    }
    assert_eq!(names(rig, "list *-u? scalper").await, ["scalper", "trend-us"]);
    for (search, count) in [("calp", 1), ("eurus", 4), ("12", 4), ("gbp", 0)] {
        let found = api.in_version_2().all("/api/instances", &format!("search={search}&kind=run")).await;
        assert_eq!(found.len(), count, "{search}");
    }

    cfleet(rig, &format!("user stop-work {OWNER}"), "").await.ok();
    api.until_state(&other, "stopped").await;
}
