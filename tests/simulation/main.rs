//! The copy engine under thousands of seeded fault schedules, on the simulated broker's accounts.
//!
//! `SEEDS=5000..6000 cargo test --test simulation` plays others.

#![allow(clippy::unwrap_used, reason = "helpers of tests panic as tests do")]

mod journal;
mod schedule;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use cfleet_copy::{Action, Mode, Status};

use crate::schedule::Schedule;

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(given) = std::env::var("SEEDS") else { return default };
    let (from, to) = given.split_once("..").unwrap();
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn no_schedule_doubles_or_misses_a_trade() {
    let (mut outcomes, mut failures) = (BTreeMap::<_, usize>::new(), Vec::new());
    for seed in seeds(0..4000) {
        let schedule = Schedule::play(seed);
        failures.extend(schedule.judge().into_iter().map(|violation| format!("seed {seed}: {violation}")));
        for entry in &schedule.world.journal.entries {
            *outcomes.entry(format!("{} {}", entry.action, entry.status)).or_default() += 1;
        }
    }
    println!("{outcomes:#?}");
    assert!(
        failures.is_empty(),
        "{} violations, the first:\n{}",
        failures.len(),
        failures[..failures.len().min(6)].join("\n")
    );
    let copied = Action::ALL.iter().map(|action| format!("{action} copied"));
    for reached in copied.chain(["open inDoubt", "reduce inDoubt", "place withdrawn"].map(str::to_owned)) {
        assert!(
            outcomes.contains_key(&reached) || std::env::var("SEEDS").is_ok(),
            "no schedule reached {reached}"
        );
    }
}

#[test]
fn flattening_leaves_no_copy_after_any_schedule() {
    for seed in seeds(10_000..10_300) {
        let mut schedule = Schedule::play(seed);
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
