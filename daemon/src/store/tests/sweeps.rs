//! A sweep from its creation until it is pruned.

use cfleet_api_types::{Account, Cbot, CbotDetails, EventKind, Role, SweepId, SweepState};
use cfleet_sweep::{Fold, MemberNumber};
use cfleet_types::{AttemptId, UserId};
use chrono::Utc;
use serde_json::json;

use super::fixture::Fixture;
use super::observer::Observer;
use super::sample_data::{FIRST_PAGE, HOUR, add_account, add_cbot, add_user, from_json, name};
use crate::decide::definition::{Definition, Submission};
use crate::decide::spec::{self, Work};
use crate::decide::sweep::{SweepSpec, complete_backtest};
use crate::store::SweepCommand;

/// Returns the spec of a sweep with three members.
fn sweep_spec(cbot: &Cbot, account: &Account) -> SweepSpec {
    let request = from_json(json!({
        "symbols": ["EURUSD", "GBPUSD", "USDJPY"],
        "backtest": {
            "kind": "backtest", "cbot": "trend", "account": "main", "period": "h1",
            "from": "2024-01-01", "to": "2024-02-01",
        },
    }));
    let checked = spec::check(&complete_backtest(&request).unwrap()).unwrap();
    let Work::Cbot(job) = &checked.spec.work else { panic!("a sweep is of a cBot") };
    let details = CbotDetails::new(cbot, account, job);
    let base = Submission::inspecting(UserId::random(), cbot, "image:1".parse().unwrap());
    SweepSpec::new(&request, Definition { cbot: Some(details), spec: checked.spec, ..base.definition })
        .unwrap()
}

#[tokio::test]
async fn a_sweep_is_queued_once_controlled_ranked_ended_and_pruned() {
    let Fixture { store, settings, .. } = &Fixture::start().await;
    let observer = Observer::connect(settings).await;
    let user = add_user(store, Role::User).await.id;
    let cbot = add_cbot(store, user).await;
    let account = add_account(store, user).await;
    let spec = sweep_spec(&cbot, &account);
    let id = SweepId::random();
    store.add_sweep(id, user, Some(&name("grid")), Some(2), &spec).await.unwrap();
    assert!(store.sweep_spec(Some(user), id).await.unwrap().is_some());
    assert!(!store.delete_cbot(cbot.id).await.unwrap());
    assert!(!store.delete_account(user, account.id).await.unwrap());
    let status = async || store.sweep_statuses().await.unwrap().remove(0);
    let state = async || store.sweep(user, id).await.unwrap().unwrap().state;

    // What was decided before a pause does nothing after it.
    let members = [1, 2, 3].map(MemberNumber);
    let before_pause = status().await;
    store.control_sweep(id, SweepCommand::Pause).await.unwrap();
    store.enqueue_members(&before_pause, &spec, &members).await.unwrap();
    store.end_sweep(&before_pause).await.unwrap();
    assert_eq!(status().await.queued, 0);

    store.control_sweep(id, SweepCommand::Resume).await.unwrap();
    for _ in 0..2 {
        store.enqueue_members(&status().await, &spec, &members).await.unwrap();
    }
    assert_eq!(status().await.fed, 3);
    assert_eq!(store.members_to_stop(id).await.unwrap().len(), 3);
    let described = "select cbot->>'symbol' from instances where length(market_data) = 32 order by seq";
    assert_eq!(observer.column::<String>(described).await, ["EURUSD", "GBPUSD", "USDJPY"]);
    store.record_logins().await.unwrap();
    store.pause_sweep_of(AttemptId::random(), "It is no member").await.unwrap();
    assert_eq!(state().await, SweepState::Running);

    observer
        .run(
            "update instances
             set state = case member when 3 then 'failed' else 'completed' end, ended_at = now(),
                 summary = jsonb_build_object('netProfit', member * 10, 'trades', member)",
        )
        .await;
    let all = &spec.own_ranking();
    let figures = store.ranked_values(id, all).await.unwrap();
    assert_eq!(figures, [(members[1], 20.into()), (members[0], 10.into())]);
    let filtered = &spec.ranking(&from_json(json!({"filter": "trades<2,symbol!=USDJPY"}))).unwrap();
    assert_eq!(store.ranked_values(id, filtered).await.unwrap(), [(members[0], 10.into())]);
    // These summaries have only the ranked fields, so they are removed before whole rows are read.
    observer.run("update instances set summary = null").await;
    assert_eq!(store.ranked_members(id, all, 1, 5).await.unwrap()[0].member, members[1]);
    let fold = Fold {
        window: spec.plan.windows[0],
        symbol: &spec.plan.symbols[0],
        period: &spec.plan.periods[0],
        candidates: members[1]..=members[2],
        stride: 1,
    };
    assert_eq!(store.winners(id, &[fold], all).await.unwrap()[0].member, members[1]);
    assert_eq!(store.numbered_members(id, &members[..1]).await.unwrap().len(), 1);
    let failed = from_json(json!({"state": "failed", "endedEarly": false}));
    assert_eq!(store.members(id, &failed, FIRST_PAGE).await.unwrap().items[0].member, members[2]);
    assert_eq!(store.members_failed_before(id, Utc::now() + HOUR, 5).await.unwrap().len(), 1);

    store.end_sweep(&status().await).await.unwrap();
    assert_eq!(observer.events(EventKind::SweepCompleted).await, ["Sweep grid is completed"]);
    assert_eq!(store.sweeps(user, Some(&name("Grid")), FIRST_PAGE).await.unwrap().items[0].counts.failed, 1);
    store.control_sweep(id, SweepCommand::RetryFailures).await.unwrap();
    assert!(status().await.retry_before.is_some());
    store.control_sweep(id, SweepCommand::Cancel).await.unwrap();
    store.end_sweep(&status().await).await.unwrap();
    assert_eq!(observer.events(EventKind::SweepRunning).await.len(), 3);
    assert_eq!(observer.events(EventKind::SweepPaused).await.len(), 1);
    assert_eq!(observer.events(EventKind::SweepCancelled).await.len(), 1);

    store.prune(&settings.storage).await.unwrap();
    assert_eq!(state().await, SweepState::Cancelled);
    observer.run("update sweeps set ended_at = now() - interval '100 years'").await;
    store.prune(&settings.storage).await.unwrap();
    assert!(store.sweep(user, id).await.unwrap().is_none());
    assert!(store.dead_rows_by_table().await.unwrap().iter().any(|(table, _)| table == "sweeps"));
}
