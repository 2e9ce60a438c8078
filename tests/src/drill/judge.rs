//! Checks Docker's record of containers against cfleet's guarantees.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;

pub use super::record::{Lifetime, Recorder};
use crate::{items, text};

/// A user must have been notified this soon after a bot's container has ended. Faults may delay that for a while.
const NOTIFICATION_DEADLINE: TimeDelta = TimeDelta::seconds(60);
/// A container that has lived this long must have had its home folder and its log saved, in spite of faults.
const SAVING_TIME: TimeDelta = TimeDelta::seconds(90);

/// Finds containers that were left running or started twice, bots that ran twice at once, nodes with more than `slots`
/// containers, and backtests that ran too often or never. From `instances`, which is cfleet's own record, it uses only
/// what the user asked for and was shown.
pub fn violations(lifetimes: &[Lifetime], instances: &[Value], slots: usize) -> Vec<String> {
    let mut found = BTreeSet::new();
    let count =
        |wanted: &dyn Fn(&Lifetime) -> bool| lifetimes.iter().filter(|lifetime| wanted(lifetime)).count();
    let name_of =
        |id: &str| instances.iter().find(|one| one["id"] == id).and_then(|one| one["name"].as_str());
    for lifetime @ Lifetime { node, container, instance, start, end } in lifetimes {
        let is_same_bot = |other: &Lifetime| {
            other.instance == *instance
                || name_of(instance).is_some_and(|name| name_of(&other.instance) == Some(name))
        };
        let is_run = container.starts_with("app-run-");
        let checks = [
            (end.is_none(), format!("{container} is still running on {node}")),
            (count(&|other| other.container == *container) > 1, format!("{container} was started twice")),
            (
                is_run && count(&|other| other.covers(lifetime.start) && is_same_bot(other)) > 1,
                format!("run {instance} had two containers at {start}"),
            ),
            (
                count(&|other| other.node == *node && other.covers(lifetime.start)) > slots,
                format!("{node} was overfilled at {start}"),
            ),
        ];
        for (is_broken, violation) in checks {
            if is_broken {
                found.insert(violation);
            }
        }
    }
    for backtest in instances.iter().filter(|instance| instance["kind"] == "backtest") {
        let id = &backtest["id"];
        let allowed = backtest["retries"].as_u64().unwrap() + 1;
        let ran = count(&|lifetime| lifetime.instance == *id) as u64;
        if ran > allowed || ran == 0 && backtest["state"] == "completed" {
            found.insert(format!("backtest {id} ran {ran} times, and may run {allowed}"));
        }
        let is_unexplained =
            |reason: &&str| ran == 0 && !is_loss(reason) && !reason.starts_with("Interrupted");
        if let Some(reason) = backtest["failureReason"].as_str().filter(is_unexplained) {
            found.insert(format!("backtest {id} failed without having run: {reason}"));
        }
    }
    found.into_iter().collect()
}

/// Returns whether a failure's reason says that cfleet lost touch with the container.
pub fn is_loss(reason: &str) -> bool {
    reason.contains("reclaimed") || reason.contains("does not report the container")
}

/// Returns whether a failure's reason says that the bot crashed on a full disk, after which it waits for a person.
pub fn is_crash_on_full_disk(reason: &str) -> bool {
    reason.contains("No space left on device")
}

/// Finds the ends of runs' containers before `until` that have no notification of their own.
pub fn unreported_ends(lifetimes: &[Lifetime], notifications: &[Value], until: DateTime<Utc>) -> Vec<String> {
    let time = |notification: &Value| text(&notification["at"]).parse::<DateTime<Utc>>().unwrap();
    let is_of_an_end = |notification: &&Value| {
        ["instance.failed", "instance.reclaimed"].contains(&text(&notification["kind"]))
    };
    let mut unused = Vec::from_iter(notifications.iter().filter(is_of_an_end));
    unused.sort_by_key(|notification| time(notification));
    let mut lifetimes =
        Vec::from_iter(lifetimes.iter().filter(|lifetime| lifetime.container.starts_with("app-run-")));
    lifetimes.sort_by_key(|lifetime| lifetime.start);
    let unreported_end = |lifetime: &Lifetime| {
        let end = lifetime.end.filter(|end| *end < until)?;
        let is_about_it = |notification: &&Value| {
            text(&notification["path"]).ends_with(&lifetime.instance)
                && (lifetime.start..end + NOTIFICATION_DEADLINE).contains(&time(notification))
        };
        let notification = unused.iter().position(is_about_it).map(|index| unused.remove(index));
        notification
            .is_none()
            .then(|| format!("{} ended at {end}, and its user was not told", lifetime.container))
    };
    lifetimes.into_iter().filter_map(unreported_end).collect()
}

/// One of a run's containers, with the count of starts that it printed.
pub struct Start<'a> {
    /// When and where the container ran.
    pub lifetime: &'a Lifetime,
    /// The number that the container printed. It is absent if the log lacks that line.
    pub count: Option<u32>,
    /// Whether the timeline says that the container did not get all that the one before it had stored.
    pub admits_loss: bool,
}

/// Finds the starts at which a bot had lost what it stored. The count must go up from each start to the next, unless
/// the timeline admits a loss and only the work of short-lived containers is lost.
pub fn lost_state(starts: &[Start]) -> Vec<String> {
    let mut found = Vec::new();
    // This is the count of the latest container that lived long enough for its home folder to be saved.
    let mut saved = 0;
    let mut latest = 0;
    for Start { lifetime: Lifetime { container, start, end, .. }, count, admits_loss } in starts {
        let is_old = end.is_some_and(|end| end - start > SAVING_TIME);
        if *admits_loss {
            latest = saved;
        }
        match *count {
            None if is_old => found.push(format!("the log of {container} is lost")),
            None => {}
            Some(count) => {
                if count <= latest {
                    found.push(format!("{container} counted start {count} after start {latest}"));
                }
                latest = count;
                if is_old {
                    saved = count;
                }
            }
        }
    }
    found
}

/// Counts the attempts by the instance's kind and the first part of the reason for their end.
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
    let lifetime = |node: &str, container: &str, start, end| Lifetime {
        node: node.into(),
        container: format!("app-run-{container}"),
        instance: "bot".into(),
        start: DateTime::from_timestamp_nanos(start),
        end: Some(DateTime::from_timestamp_nanos(end)),
    };
    let judge = |second| violations(&[lifetime("n1", "a", 0, 10), second], &[], 1).join("; ");
    assert_eq!(judge(lifetime("n2", "b", 10, 20)), "");
    assert!(judge(lifetime("n2", "b", 9, 20)).contains("two containers"));
    assert!(judge(lifetime("n1", "b", 9, 20)).contains("overfilled"));
    assert!(judge(lifetime("n1", "a", 11, 20)).contains("started twice"));
}

#[test]
fn silence_and_lost_state_are_found() {
    let at = |seconds| DateTime::UNIX_EPOCH + TimeDelta::seconds(seconds);
    let lifetime = |start, end| Lifetime {
        node: "n1".into(),
        container: "app-run-a".into(),
        instance: "bot".into(),
        start: at(start),
        end: Some(at(end)),
    };
    let notification =
        |seconds| serde_json::json!({"kind": "instance.failed", "path": "/instances/bot", "at": at(seconds)});
    let old = lifetime(0, 100);
    let young = lifetime(101, 105);
    let unreported = |times: &[i64]| {
        unreported_ends(
            &[old.clone(), young.clone()],
            &Vec::from_iter(times.iter().copied().map(notification)),
            at(999),
        )
        .len()
    };
    assert_eq!(unreported(&[100, 106]), 0);
    assert_eq!(unreported(&[106]), 1, "one notification cannot stand for two ends");
    assert_eq!(unreported(&[100, 170]), 1, "the second notification is too late");

    let losses = |first, admits_loss| {
        let starts = [
            Start { lifetime: first, count: Some(1), admits_loss: false },
            Start { lifetime: &young, count: Some(1), admits_loss },
        ];
        lost_state(&starts).len()
    };
    assert_eq!(losses(&young, true), 0);
    assert_eq!(losses(&young, false), 1, "a loss must be admitted");
    assert_eq!(losses(&old, true), 1, "an old container's work must not be lost");
}
