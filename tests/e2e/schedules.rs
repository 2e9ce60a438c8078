//! Runs that follow a schedule. The cTrader CLI is simulated.

use cfleet_tests::{Api, FAST_TIMERS, Rig, items, text, until};
use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::SingleNode;
use crate::command_line::{cfleet, logged_in, start_trend};

/// Spells windows, whose ends are in seconds from `origin`, by the clocks of Tokyo.
fn in_tokyo(origin: DateTime<Utc>, windows: &[(i64, i64)]) -> String {
    let time = |seconds| (origin + TimeDelta::hours(9) + TimeDelta::seconds(seconds)).format("%a %T");
    Vec::from_iter(windows.iter().map(|(start, end)| format!("{}-{}", time(*start), time(*end)))).join(", ")
}

fn seconds_from(origin: DateTime<Utc>, time: &Value) -> i64 {
    (text(time).parse::<DateTime<Utc>>().unwrap() - origin).num_seconds()
}

async fn scheduled(api: &Api, origin: DateTime<Utc>, windows: &[(i64, i64)]) -> String {
    api.act("run", "normal", json!({"schedule": in_tokyo(origin, windows), "timeZone": "Asia/Tokyo"})).await
}

#[tokio::test]
async fn three_replicas_start_a_run_once_in_each_window_and_never_one_that_was_stopped() {
    let rig = Rig::new().await;
    let replicas = [rig.replica(&[]).await, rig.replica(&[]).await, rig.replica(&[]).await];
    let api = &replicas[0].1;
    let _agent = rig.agent("n1", api, &[]).await;
    api.add_cbot().await;
    let origin = Utc::now().trunc_subsecs(0);
    let windows = [(5, 17), (27, 3600)];
    let route = scheduled(api, origin, &windows).await;
    let stopped = scheduled(api, origin, &windows).await;
    let waiting = api.until_waiting(&route, "Outside its schedule").await;
    assert_eq!(seconds_from(origin, &waiting["nextChange"]["at"]), 5);
    api.post(&format!("{stopped}/stop"), json!({})).await.ok();

    api.until_attempt_runs(&route, 2).await;
    api.until_logged(&route, "This is start number 2.").await;
    let run = api.get(&route).await.ok();
    let [first, second] = items(&run["attempts"]) else { panic!("{run:#}") };
    assert!((5..17).contains(&seconds_from(origin, &first["placedAt"])), "{run:#}");
    assert!((17..27).contains(&seconds_from(origin, &first["endedAt"])), "{run:#}");
    assert!(seconds_from(origin, &second["placedAt"]) >= 27, "{run:#}");
    assert_eq!(
        (text(&run["nextChange"]["action"]), seconds_from(origin, &run["nextChange"]["at"])),
        ("stop", 3600)
    );
    assert_eq!(api.get(&stopped).await.ok()["attempts"], json!([]));
    assert!(api.notifications().await.iter().all(|message| !message.contains("The run")));
}

#[tokio::test]
async fn after_an_outage_across_its_edges_a_run_is_as_its_schedule_says_now() {
    let SingleNode { api, replica, rig, .. } = &mut SingleNode::start(FAST_TIMERS, &[]).await;
    api.add_cbot().await;
    let origin = Utc::now().trunc_subsecs(0);
    let closes = scheduled(api, origin, &[(-60, 15)]).await;
    let stays = scheduled(api, origin, &[(-60, 15), (17, 3600)]).await;
    let opens = scheduled(api, origin, &[(15, 3600)]).await;
    let missed = scheduled(api, origin, &[(15, 17)]).await;
    api.until_trading(&closes).await;
    api.until_trading(&stays).await;
    replica.kill().await;
    until("the edges have passed", async || Utc::now() > origin + TimeDelta::seconds(18)).await;
    replica.restart();
    Api::log_in(&api.url).await;

    api.until_trading(&opens).await;
    api.until_waiting(&closes, "Outside its schedule").await;
    api.until_trading(&stays).await;
    for (route, attempts) in [(&closes, 1), (&stays, 1), (&opens, 1), (&missed, 0)] {
        assert_eq!(items(&api.get(route).await.ok()["attempts"]).len(), attempts, "{route}");
    }
    assert_eq!(rig.running_on("n1").await.len(), 2);
}

#[tokio::test]
async fn one_command_gives_runs_a_schedule_and_an_update_outside_it_starts_nothing() {
    let SingleNode { api, rig, .. } = &logged_in(&[], &[]).await;
    let route = start_trend(rig, "a", "").await;
    let later = in_tokyo(Utc::now(), &[(3600, 7200)]);
    let plan = cfleet(rig, &format!("update --all --schedule '{later}' --time-zone Asia/Tokyo --yes"), "")
        .await
        .ok();
    assert!(plan.contains("The run a stops"), "{plan}");
    api.until_waiting(&route, "Outside its schedule").await;
    let listed = cfleet(rig, "list", "").await.ok();
    assert!(listed.contains(&format!("starts {}", &later[..3])) && listed.contains("Asia/Tokyo"), "{listed}");
    assert!(cfleet(rig, "update a -p Fast=3 --yes", "").await.ok().contains("only stored"));
    assert_eq!(items(&api.get(&route).await.ok()["attempts"]).len(), 1);
    cfleet(rig, "update a --unset schedule --yes", "").await.ok();
    assert_eq!(api.until_trading(&route).await["parameters"]["Fast"], "3");
}

#[tokio::test]
async fn a_run_that_an_update_starts_is_verified_and_one_without_its_cbot_is_not_left_to_fail_later() {
    let SingleNode { rig, .. } = &logged_in(&[], &[]).await;
    start_trend(rig, "trend", "").await;
    let later = (Utc::now() + TimeDelta::days(3)).format("%a");
    cfleet(rig, &format!("update trend --schedule '{later} 08:00-09:00' -p Act=crash --yes"), "").await.ok();
    cfleet(rig, "update trend --unset schedule --yes", "").await.assert_failed("acted out");

    cfleet(rig, "stop trend", "").await.ok();
    cfleet(rig, "cbot delete trend", "").await.ok();
    cfleet(rig, "start trend", "").await.assert_failed("The cBot of this run has been deleted");
}
