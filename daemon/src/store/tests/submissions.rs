//! A submission is safe to repeat, and a name never belongs to two runs that may be trading.

use cfleet_api_types::{AttemptNumber, CbotDetails, EventKind, InstanceFilter, State};
use cfleet_types::{InstanceId, Kind};
use serde_json::json;
use uuid::Uuid;

use super::scenario::Scenario;
use crate::decide::definition::Submission;
use crate::decide::lifecycle::LifecycleInput;
use crate::store::{Error, Outcome, PageCursor, Result};

fn named(scenario: &Scenario, name: &str) -> Submission {
    Submission { name: Some(name.parse().unwrap()), ..scenario.submission(Kind::Run) }
}

async fn try_submit(scenario: &Scenario, submission: Submission) -> Result<()> {
    scenario.store.submit(InstanceId::random(), submission).await
}

#[tokio::test]
async fn the_same_submission_makes_one_instance_however_often_it_is_written() {
    let scenario = Scenario::start().await;
    let store = &scenario.store;
    let id = InstanceId::random();
    let submit =
        || store.submit(id, Submission { warnings: vec!["Mind this".into()], ..named(&scenario, "grid") });

    let pause = scenario.pause_writes_to("instances").await;
    let first = scenario.until_blocked(submit()).await;
    let second = scenario.until_blocked(submit()).await;
    pause.commit().await;
    first.await.unwrap();
    second.await.unwrap();
    submit().await.unwrap();

    assert_eq!(store.unfinished_instances(scenario.user).await.unwrap(), [id]);
    assert_eq!(scenario.count_events(EventKind::InstanceQueued).await, 1);
    assert_eq!(scenario.instance(id).await.warnings, ["Mind this"]);
    assert_eq!(
        store.instance_state(scenario.user, id).await.unwrap(),
        Some((State::Queued, AttemptNumber(0)))
    );
    assert_eq!(store.instance_kind(scenario.user, id).await.unwrap(), Some((Kind::Run, false)));
    assert!(store.has_spec(id).await.unwrap());
    assert!(store.spec(id).await.unwrap().is_some());
}

#[tokio::test]
async fn of_two_runs_that_are_submitted_at_once_only_one_gets_the_name() {
    let scenario = Scenario::start().await;

    let pause = scenario.pause_writes_to("instances").await;
    let first = scenario.until_blocked(scenario.submit(named(&scenario, "grid"))).await;
    let second = scenario.until_blocked(try_submit(&scenario, named(&scenario, "GRID"))).await;
    pause.commit().await;
    let first = first.await;
    assert!(matches!(second.await, Err(Error::RunNameTaken)));

    scenario.store.record(first, None, &LifecycleInput::StopAsked).await.unwrap();
    try_submit(&scenario, named(&scenario, "grid")).await.unwrap();
    let started_again = scenario.store.record(first, None, &LifecycleInput::StartAsked { force: true }).await;
    assert!(matches!(started_again, Err(Error::RunNameTaken)));
}

#[tokio::test]
async fn a_run_that_is_given_up_without_a_fence_keeps_its_name_unless_the_next_is_forced() {
    let scenario = Scenario::start().await;
    scenario.add_node("a", 1).await;
    let run = scenario.run(named(&scenario, "grid")).await;
    let silence = scenario.lose_nodes().await;

    // The submission begins while the run is still unfinished, and ends after it has been given up.
    let pause = scenario.pause_writes_to("attempts").await;
    let loss = scenario.until_blocked(scenario.record(run, LifecycleInput::Lost(silence))).await;
    let submission = scenario.until_blocked(try_submit(&scenario, named(&scenario, "grid"))).await;
    pause.commit().await;
    assert_eq!(loss.await, Outcome::Applied);
    assert!(matches!(submission.await, Err(Error::RunNameUnconfirmed)));

    let started_again = scenario.record(run, LifecycleInput::StartAsked { force: false }).await;
    assert!(matches!(started_again, Outcome::Refused(_)));
    try_submit(&scenario, Submission { is_forced: true, ..named(&scenario, "grid") }).await.unwrap();
}

#[tokio::test]
async fn a_list_leaves_out_members_and_internal_instances_unless_they_are_asked_for() {
    let scenario = Scenario::start().await;
    let user = scenario.user;
    let node = scenario.add_node("a", 1).await;
    let member = scenario.submit_and_place(scenario.submission(Kind::Backtest)).await.instance;
    let sweep = Uuid::new_v4();
    scenario
        .execute(&format!(
            "insert into sweeps (id, user_id, sealed_blueprint, candidates) values ('{sweep}', '{user}', '', 1);
             update instances set sweep_id = '{sweep}', member = 1"
        ))
        .await;
    let internal = scenario.submit(Submission { is_internal: true, ..named(&scenario, "hidden") }).await;
    let backtest = scenario.submit(scenario.submission(Kind::Backtest)).await;
    // The cBot and the account do not exist, as if they had been deleted a moment ago.
    let cbot: CbotDetails = serde_json::from_value(json!({
        "id": Uuid::new_v4(), "name": "Grid", "accountId": Uuid::new_v4(), "account": 1234567,
        "symbol": "EURUSD", "period": "h1",
    }))
    .unwrap();
    let mut submission = named(&scenario, "grid");
    submission.definition.cbot = Some(cbot.clone());
    let run = scenario.submit(submission).await;
    assert!(scenario.store.similar_runs(user, &[run], &cbot).await.unwrap().is_empty());

    let list = async |filter: InstanceFilter| {
        let page =
            scenario.store.instances(user, &filter, None, PageCursor { before: i64::MAX, limit: 10 }).await;
        Vec::from_iter(page.unwrap().items.iter().map(|row| row.instance.id))
    };
    let search =
        |text: &str| InstanceFilter { search: Some(text.parse().unwrap()), ..InstanceFilter::default() };
    assert_eq!(list(InstanceFilter::default()).await, [run, backtest]);
    assert_eq!(list(InstanceFilter { kind: Some(Kind::Run), ..InstanceFilter::default() }).await, [run]);
    assert_eq!(list(InstanceFilter { state: Some(State::Starting), ..InstanceFilter::default() }).await, []);
    assert_eq!(
        list(InstanceFilter { node: Some(node.heartbeat.name), ..InstanceFilter::default() }).await,
        [member]
    );
    assert_eq!(list(search(&member.to_string()[..8])).await, [member]);
    assert_eq!(list(search("Hidden")).await, [internal]);
}
