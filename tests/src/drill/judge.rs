//! Whether Docker's record breaks a promise.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;

pub use super::record::{Lifetime, Recorder};
use crate::{items, text};

/// How soon a user must have been told that a bot's container has ended. Faults may hold up the news for a while.
const NOTICE_TIME: TimeDelta = TimeDelta::seconds(60);
/// A container that has lived this long must have had its home folder and its log saved, in spite of faults.
const SAVING_TIME: TimeDelta = TimeDelta::seconds(90);

/// Of cfleet's record, only what the user asked for and was told is used.
pub fn violations(lives: &[Lifetime], instances: &[Value], slots: usize) -> Vec<String> {
    let mut found = BTreeSet::new();
    let count = |wanted: &dyn Fn(&Lifetime) -> bool| lives.iter().filter(|life| wanted(life)).count();
    let name_of =
        |id: &str| instances.iter().find(|one| one["id"] == id).and_then(|one| one["name"].as_str());
    for life @ Lifetime { node, container, instance, start, end } in lives {
        let is_same_bot = |other: &Lifetime| {
            other.instance == *instance
                || name_of(instance).is_some_and(|name| name_of(&other.instance) == Some(name))
        };
        let is_run = container.starts_with("app-run-");
        let checks = [
            (end.is_none(), format!("{container} is still running on {node}")),
            (count(&|other| other.container == *container) > 1, format!("{container} was started twice")),
            (
                is_run && count(&|other| other.covers(life.start) && is_same_bot(other)) > 1,
                format!("run {instance} had two containers at {start}"),
            ),
            (
                count(&|other| other.node == *node && other.covers(life.start)) > slots,
                format!("{node} was overfilled at {start}"),
            ),
        ];
        found.extend(checks.into_iter().filter_map(|(is_broken, violation)| is_broken.then_some(violation)));
    }
    for backtest in instances.iter().filter(|instance| instance["kind"] == "backtest") {
        let (id, allowed) = (&backtest["id"], backtest["retries"].as_u64().unwrap() + 1);
        let ran = count(&|life| life.instance == *id) as u64;
        if ran > allowed || ran == 0 && backtest["state"] == "completed" {
            found.insert(format!("backtest {id} ran {ran} times, and may run {allowed}"));
        }
        let is_blamed_for_its_node =
            |reason: &&str| ran == 0 && !is_loss(reason) && !reason.starts_with("Interrupted");
        if let Some(reason) = backtest["failureReason"].as_str().filter(is_blamed_for_its_node) {
            found.insert(format!("backtest {id} failed without having run: {reason}"));
        }
    }
    found.into_iter().collect()
}

/// Whether a failure's reason says that cfleet lost touch with the container.
pub fn is_loss(reason: &str) -> bool {
    reason.contains("reclaimed") || reason.contains("does not report the container")
}

/// Finds the ends of runs' containers before `until` that have no notification of their own.
pub fn silences(lives: &[Lifetime], notifications: &[Value], until: DateTime<Utc>) -> Vec<String> {
    let time = |told: &Value| text(&told["at"]).parse::<DateTime<Utc>>().unwrap();
    let is_of_an_end =
        |told: &&Value| ["instance.failed", "instance.reclaimed"].contains(&text(&told["kind"]));
    let mut unused = Vec::from_iter(notifications.iter().filter(is_of_an_end));
    unused.sort_by_key(|told| time(told));
    let mut lives = Vec::from_iter(lives.iter().filter(|life| life.container.starts_with("app-run-")));
    lives.sort_by_key(|life| life.start);
    let silence = |life: &Lifetime| {
        let end = life.end.filter(|end| *end < until)?;
        let is_about_it = |told: &&Value| {
            text(&told["path"]).ends_with(&life.instance)
                && (life.start..end + NOTICE_TIME).contains(&time(told))
        };
        let told = unused.iter().position(is_about_it).map(|index| unused.remove(index));
        told.is_none().then(|| format!("{} ended at {end}, and its user was not told", life.container))
    };
    lives.into_iter().filter_map(silence).collect()
}

/// One of a run's containers, with the count of starts that it printed.
pub struct Start<'a> {
    pub life: &'a Lifetime,
    pub count: Option<u32>,
    /// Whether the timeline says that it did not get all that the container before it had stored.
    pub admits_loss: bool,
}

/// A count must go up from each start to the next, unless the loss is admitted and is of a young container's work.
pub fn lost_state(starts: &[Start]) -> Vec<String> {
    let (mut found, mut saved, mut latest) = (Vec::new(), 0, 0);
    for Start { life: Lifetime { container, start, end, .. }, count, admits_loss } in starts {
        let is_old = end.is_some_and(|end| end - start > SAVING_TIME);
        if *admits_loss {
            latest = saved;
        }
        match *count {
            None if is_old => found.push(format!("the log of {container} is lost")),
            None => {}
            Some(count) => {
                found.extend(
                    (count <= latest)
                        .then(|| format!("{container} counted start {count} after start {latest}")),
                );
                (latest, saved) = (count, if is_old { count } else { saved });
            }
        }
    }
    found
}

pub fn endings(instances: &[Value]) -> BTreeMap<String, usize> {
    let mut endings = BTreeMap::new();
    for instance in instances {
        for attempt in items(&instance["attempts"]) {
            let reason = attempt["reason"].as_str().unwrap_or("Completed").split([':', ';']).next().unwrap();
            *endings.entry(format!("{}: {reason}", text(&instance["kind"]))).or_default() += 1;
        }
    }
    endings
}

#[test]
fn each_broken_promise_is_found() {
    let life = |node: &str, container: &str, start, end| Lifetime {
        node: node.into(),
        container: format!("app-run-{container}"),
        instance: "bot".into(),
        start: DateTime::from_timestamp_nanos(start),
        end: Some(DateTime::from_timestamp_nanos(end)),
    };
    let judge = |second| violations(&[life("n1", "a", 0, 10), second], &[], 1).join("; ");
    assert_eq!(judge(life("n2", "b", 10, 20)), "");
    assert!(judge(life("n2", "b", 9, 20)).contains("two containers"));
    assert!(judge(life("n1", "b", 9, 20)).contains("overfilled"));
    assert!(judge(life("n1", "a", 11, 20)).contains("started twice"));
}

#[test]
fn silence_and_lost_state_are_found() {
    let at = |seconds| DateTime::UNIX_EPOCH + TimeDelta::seconds(seconds);
    let life = |start, end| Lifetime {
        node: "n1".into(),
        container: "app-run-a".into(),
        instance: "bot".into(),
        start: at(start),
        end: Some(at(end)),
    };
    let told =
        |seconds| serde_json::json!({"kind": "instance.failed", "path": "/instances/bot", "at": at(seconds)});
    let (old, young) = (life(0, 100), life(101, 105));
    let unheard = |times: &[i64]| {
        silences(&[old.clone(), young.clone()], &Vec::from_iter(times.iter().copied().map(told)), at(999))
            .len()
    };
    assert_eq!([unheard(&[100, 106]), unheard(&[106]), unheard(&[100, 170])], [0, 1, 1]);

    let losses = |first, admits_loss| {
        let starts = [
            Start { life: first, count: Some(1), admits_loss: false },
            Start { life: &young, count: Some(1), admits_loss },
        ];
        lost_state(&starts).len()
    };
    assert_eq!([losses(&young, true), losses(&young, false), losses(&old, true)], [0, 1, 1]);
}
