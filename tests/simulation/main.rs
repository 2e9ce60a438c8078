//! The copy engine under thousands of seeded fault schedules, on the simulated broker's accounts.
//!
//! `SEEDS=5000..6000 cargo test --test simulation` plays others.

#![allow(clippy::unwrap_used, reason = "helpers of tests panic as tests do")]

mod brokers;
mod examples;
mod fixture;
mod journal;
mod schedule;
mod verdict;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use cfleet_copy_engine::{Action, Mode, Status};

use crate::schedule::Schedule;

const MAX_SHOWN: usize = 100;

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(given) = std::env::var("SEEDS") else { return default };
    let (from, to) = given.split_once("..").unwrap();
    from.parse().unwrap()..to.parse().unwrap()
}

/// Judges each schedule, and makes sure that they have between them reached each of these outcomes.
fn play_all(default: Range<u64>, draws_rules: bool, expected: impl IntoIterator<Item = String>) {
    let mut outcomes = BTreeMap::<_, usize>::new();
    let mut failures = Vec::new();
    for seed in seeds(default) {
        let schedule = Schedule::play(seed, draws_rules);
        failures.extend(schedule.judge().into_iter().map(|violation| format!("seed {seed}: {violation}")));
        for entry in &schedule.world.journal.entries {
            let outcome =
                entry.cause.map_or(format!("{} {}", entry.action, entry.status), |cause| cause.to_string());
            *outcomes.entry(outcome).or_default() += 1;
        }
    }
    println!("{outcomes:#?}");

    assert!(
        failures.is_empty(),
        "{} violations, the first:\n{}",
        failures.len(),
        failures[..failures.len().min(MAX_SHOWN)].join("\n")
    );
    for outcome in expected {
        assert!(
            outcomes.contains_key(&outcome) || std::env::var("SEEDS").is_ok(),
            "no schedule reached {outcome}"
        );
    }
}

#[test]
fn no_schedule_doubles_or_misses_a_trade() {
    let copied = Action::ALL.iter().map(|action| format!("{action} copied"));
    play_all(
        0..2000,
        false,
        copied.chain(
            [
                "open inDoubt",
                "reduce inDoubt",
                "place withdrawn",
                "reduce rejected",
                "protect rejected",
                "slippage",
            ]
            .map(str::to_owned),
        ),
    );
}

#[test]
fn no_rules_exceed_a_ceiling_or_leave_a_copy_open() {
    let expected =
        ["sanity", "atMaximum", "lockedOut", "ignored", "slippage", "noStop", "hours", "close shadow"];
    play_all(20_000..21_500, true, expected.map(str::to_owned));
}

#[test]
fn flattening_leaves_no_copy_after_any_schedule() {
    for seed in seeds(10_000..10_300) {
        let mut schedule = Schedule::play(seed, seed % 2 == 0);
        schedule.world.journal.dismiss_doubts();
        schedule.set_mode(Mode::Flattened);
        schedule.world.pass(30_000);
        for account in &schedule.world.accounts[1..] {
            assert_eq!(
                account.ledger().open().find(|holding| !holding.label.is_empty()),
                None,
                "seed {seed}"
            );
        }
        assert!(
            schedule.world.journal.entries.iter().all(|entry| entry.status != Status::Sending),
            "seed {seed}"
        );
    }
}
