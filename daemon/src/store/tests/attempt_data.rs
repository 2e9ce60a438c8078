//! What is stored of a running attempt: its activity, its log and its home folder.

use std::io::Write;
use std::time::Duration;

use cfleet_api_types::AttemptNumber;
use cfleet_protocol::{ActivityReport, Exit, ExitCause, Fault, Refusal};
use cfleet_types::{Activity, Fingerprint, HumanDuration, Kind};
use chrono::{TimeDelta, Utc};
use flate2::Compression;
use flate2::write::GzEncoder;
use tokio::io::AsyncReadExt;

use super::scenario::{Placed, Scenario, TestNode};
use crate::decide::exit_outcome::ExitOutcome;
use crate::decide::lifecycle::{LifecycleInput, Loss};
use crate::store::{HomeCopy, Output, OutputName};

const HOUR: Duration = Duration::from_secs(3600);

async fn running() -> (Scenario, TestNode, Placed) {
    let scenario = Scenario::start().await;
    let node = scenario.add_node("a", 1).await;
    let run = scenario.run(scenario.submission(Kind::Run)).await;
    (scenario, node, run)
}

fn output(start: u64, text: &str) -> Output {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    Output { span: start..start + text.len() as u64, gzipped: encoder.finish().unwrap() }
}

#[tokio::test]
async fn a_running_attempt_is_claimed_only_when_its_activity_changes_or_a_save_is_due() {
    let (scenario, node, run) = running().await;
    let store = &scenario.store;
    let is_due = async || {
        store.extend_claims(&[run.attempt], Duration::ZERO).await.unwrap();
        !store.claim_due(true, &[]).await.unwrap().is_empty()
    };
    assert!(is_due().await);
    store.schedule_save(run.attempt, HOUR).await.unwrap();
    assert!(!is_due().await);

    let trading = ActivityReport::new(Activity::Trading, Some(40), HumanDuration(Duration::ZERO));
    store.record_activity(node.id, &[(run.attempt, trading)].into()).await.unwrap();
    assert_eq!(scenario.instance(run.instance).await.activity, Some(Activity::Trading));
    store.record_review(run.attempt, Some(Activity::Connecting), Some(HOUR)).await.unwrap();
    assert!(is_due().await, "the review was of an earlier activity");
    store.record_review(run.attempt, Some(Activity::Trading), Some(HOUR)).await.unwrap();
    assert!(!is_due().await);

    store.record_unconfirmed(run.attempt, Some("Docker is unreachable")).await.unwrap();
    assert_eq!(scenario.instance(run.instance).await.activity, Some(Activity::Unknown));
}

#[tokio::test]
async fn the_longest_reading_of_a_log_replaces_its_pieces() {
    let (scenario, _node, run) = running().await;
    let store = &scenario.store;
    for (start, text) in [(0, "one "), (4, "two "), (4, "two "), (8, "six ")] {
        store.save_log_piece(run.attempt, &output(start, text), 8).await.unwrap();
    }
    let pieces = store.log_pieces(run.attempt, None).await.unwrap();
    assert_eq!(Vec::from_iter(pieces.into_iter().map(|piece| piece.span)), [4..8, 8..12]);
    assert_eq!(store.saved_log_end(run.attempt).await.unwrap(), 12);

    store.mark_uncollected(run.attempt).await.unwrap();
    assert!(store.numbered_attempt(run.instance, AttemptNumber(1)).await.unwrap().unwrap().0.is_uncollected);
    store.save_output(run.attempt, OutputName::Log, &output(0, "one two six ten")).await.unwrap();
    store.save_output(run.attempt, OutputName::Log, &output(0, "one two")).await.unwrap();
    store.await_standby().await.unwrap();

    let mut log = store.open_output(run.instance, AttemptNumber(1), OutputName::Log).await.unwrap().unwrap();
    let mut text = String::new();
    log.content.read_to_string(&mut text).await.unwrap();
    assert_eq!(text, "one two six ten");
    assert!(store.log_pieces(run.attempt, None).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_copy_of_a_home_folder_replaces_neither_a_later_one_nor_a_reset() {
    let (scenario, _node, run) = running().await;
    let store = &scenario.store;
    let start = Utc::now();
    let copy = |seconds, content: &[u8]| HomeCopy {
        attempt: run.attempt,
        as_of: start + TimeDelta::seconds(seconds),
        is_final: false,
        digest: Fingerprint::of(content),
        archive: Some(content.to_vec()),
    };
    let stored = async || store.home(run.instance).await.unwrap().unwrap().archive;
    assert!(store.is_home_older_than(run.attempt, Duration::ZERO).await.unwrap());

    store.save_home(run.instance, copy(2, b"later")).await.unwrap();
    store.save_home(run.instance, copy(1, b"earlier")).await.unwrap();
    assert!(store.save_home(run.instance, HomeCopy { archive: None, ..copy(3, b"later") }).await.unwrap());
    assert!(!store.save_home(run.instance, HomeCopy { archive: None, ..copy(4, b"other") }).await.unwrap());
    assert_eq!(stored().await.unwrap(), b"later");
    assert_eq!(store.home_size_and_digest(run.instance).await.unwrap().1, Some(Fingerprint::of(b"later")));

    assert!(!store.reset_home(run.instance).await.unwrap(), "the run has not ended");
    scenario.record(run, LifecycleInput::Lost(Loss::NodeDeleted)).await;
    assert!(store.reset_home(run.instance).await.unwrap());
    store.save_home(run.instance, HomeCopy { is_final: true, ..copy(5, b"collected late") }).await.unwrap();
    assert_eq!(stored().await, None);
}

#[tokio::test]
async fn a_container_that_was_never_seen_running_may_still_have_stored_something() {
    let scenario = Scenario::start().await;
    let _node = scenario.add_node("a", 3).await;
    let halted = LifecycleInput::Exited(Exit::new(Some(0), ExitCause::Halted), ExitOutcome::Stopped);
    let refused = LifecycleInput::Refused(Refusal::new(Fault::Nobody, "The start was called off"));
    for (end, may_have_run) in
        [(halted, true), (refused, false), (LifecycleInput::Lost(Loss::NodeDeleted), true)]
    {
        let run = scenario.submit_and_place(scenario.submission(Kind::Run)).await;
        scenario.record(run, LifecycleInput::StopAsked).await;
        scenario.record(run, end).await;
        let last = scenario.store.last_started_attempt(run.instance).await.unwrap();
        assert_eq!(last, may_have_run.then_some(AttemptNumber(1)));
    }
}
