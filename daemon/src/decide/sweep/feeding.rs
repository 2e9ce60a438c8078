//! When a sweep's members are queued. Only a few are in the queue at a time, and the rest exist only as numbers.

use std::ops::RangeInclusive;

use cfleet_api_types::{SweepId, SweepState};
use cfleet_sweep::MemberNumber;
use cfleet_types::UserId;
use chrono::{DateTime, Utc};
use uuid::Uuid;

/// The most members that one sweep has queued.
const MAX_QUEUED: i32 = 256;
/// The most members that a guided search proposes at once.
const MAX_PROPOSALS: i32 = 16;

/// How far an unfinished sweep has come.
#[derive(Debug, Clone)]
pub struct SweepStatus {
    pub id: SweepId,
    pub user_id: UserId,
    /// A value that is new with every change of the sweep. A write names the one that was read.
    pub revision: Uuid,
    pub state: SweepState,
    /// How many members it has, not counting the tests of a walk forward.
    pub candidates: i32,
    /// How many of those have been made into instances, which happens in the order of their numbers.
    pub fed: i32,
    pub is_guided: bool,
    /// The last member that it had when it was last extended.
    pub extended_after: MemberNumber,
    /// How many members are in the queue now.
    pub queued: i32,
    /// How many members are in the queue or on nodes.
    pub unfinished: i32,
    /// When a person asked for a retry. It is present while members that failed before then have yet to be queued
    /// again.
    pub retry_before: Option<DateTime<Utc>>,
}

/// The next thing to do for a sweep.
#[derive(Debug, PartialEq)]
pub enum SweepAction {
    /// Nothing is to be done now.
    Wait,
    /// The members with these numbers are to be queued.
    Enqueue(RangeInclusive<i32>),
    /// The guided search is to choose the members with these numbers, and queue them.
    Propose(RangeInclusive<u32>),
    /// Up to `most` of the members that failed before this time are to be queued again.
    Retry { before: DateTime<Utc>, most: i32 },
    /// All queued members have ended. The missing tests of a walk forward are to be queued, or the sweep ends if none
    /// is missing.
    Conclude,
    /// The sweep is over, and its unfinished members are to be stopped.
    StopMembers,
    /// The sweep is over and no member is left running, so its end is to be recorded.
    End,
}

impl SweepStatus {
    pub fn next_action(&self) -> SweepAction {
        let room = MAX_QUEUED - self.queued;
        match (self.state, self.retry_before) {
            (SweepState::Cancelled | SweepState::Completed, _) if self.unfinished > 0 => {
                SweepAction::StopMembers
            }
            (SweepState::Cancelled | SweepState::Completed, _) => SweepAction::End,
            (SweepState::Paused, _) => SweepAction::Wait,
            // Waiting until half of the room is free keeps the batches large.
            (SweepState::Running, _) if room < MAX_QUEUED / 2 => SweepAction::Wait,
            (SweepState::Running, Some(before)) => SweepAction::Retry { before, most: room },
            _ if self.fed < self.candidates && self.is_guided => self.proposals_due(),
            _ if self.fed < self.candidates => {
                SweepAction::Enqueue(self.fed + 1..=self.candidates.min(self.fed + room))
            }
            _ if self.unfinished > 0 => SweepAction::Wait,
            _ => SweepAction::Conclude,
        }
    }

    /// A member is best chosen as late as possible, when most is known. So only enough are queued to fill the slots
    /// that may become free before the next ones are chosen.
    fn proposals_due(&self) -> SweepAction {
        let running = self.unfinished - self.queued;
        match (2 + running / 4 - self.queued).min(MAX_PROPOSALS).min(self.candidates - self.fed) {
            ..=0 => SweepAction::Wait,
            count => SweepAction::Propose(self.fed.cast_unsigned() + 1..=(self.fed + count).cast_unsigned()),
        }
    }
}

#[test]
fn a_sweep_is_queued_in_batches_and_concluded_only_when_nothing_is_left() {
    let status = |state, fed, queued, unfinished, retry_before| SweepStatus {
        id: SweepId::random(),
        user_id: UserId::random(),
        revision: Uuid::nil(),
        state,
        candidates: 1000,
        fed,
        is_guided: false,
        extended_after: MemberNumber(0),
        queued,
        unfinished,
        retry_before,
    };
    let next = |state, fed, queued, unfinished, retry_before| {
        status(state, fed, queued, unfinished, retry_before).next_action()
    };
    let guided = |fed, queued, unfinished| {
        SweepStatus { is_guided: true, ..status(SweepState::Running, fed, queued, unfinished, None) }
            .next_action()
    };
    assert_eq!(guided(50, 1, 9), SweepAction::Propose(51..=53));
    assert_eq!(guided(50, 4, 12), SweepAction::Wait);
    assert_eq!(guided(999, 0, 8), SweepAction::Propose(1000..=1000));
    let running = SweepState::Running;
    let before = DateTime::UNIX_EPOCH;
    assert_eq!(next(running, 0, 0, 0, None), SweepAction::Enqueue(1..=256));
    assert_eq!(next(running, 256, 129, 140, None), SweepAction::Wait);
    assert_eq!(next(running, 900, 100, 110, None), SweepAction::Enqueue(901..=1000));
    assert_eq!(next(running, 1000, 0, 1, None), SweepAction::Wait);
    assert_eq!(next(running, 1000, 6, 6, Some(before)), SweepAction::Retry { before, most: 250 });
    assert_eq!(next(running, 1000, 0, 0, None), SweepAction::Conclude);
    assert_eq!(next(SweepState::Paused, 1000, 0, 0, None), SweepAction::Wait);
    assert_eq!(next(SweepState::Cancelled, 256, 0, 1, Some(before)), SweepAction::StopMembers);
}
