//! Only a few of a sweep's members are in the queue at a time. The rest exist as numbers.

use std::ops::RangeInclusive;

use cfleet_api_types::{SweepId, SweepState};
use cfleet_types::UserId;
use chrono::{DateTime, Utc};
use uuid::Uuid;

/// The most members that one sweep has queued.
const DEPTH: i32 = 256;

#[derive(Debug, Clone)]
pub struct SweepStatus {
    pub id: SweepId,
    pub user_id: UserId,
    pub revision: Uuid,
    pub state: SweepState,
    pub candidates: i32,
    pub fed: i32,
    pub queued: i32,
    /// Queued, or on nodes.
    pub unfinished: i32,
    /// Present while members that failed before then have yet to be queued again.
    pub retry_before: Option<DateTime<Utc>>,
}

#[derive(Debug, PartialEq)]
pub enum SweepAction {
    Wait,
    Feed(RangeInclusive<i32>),
    Retry {
        before: DateTime<Utc>,
        most: i32,
    },
    /// Queue the tests that are missing, or end if none is.
    Conclude,
    StopMembers,
    End,
}

impl SweepStatus {
    pub fn next_move(&self) -> SweepAction {
        let room = DEPTH - self.queued;
        match (self.state, self.retry_before) {
            (SweepState::Cancelled | SweepState::Completed, _) if self.unfinished > 0 => {
                SweepAction::StopMembers
            }
            (SweepState::Cancelled | SweepState::Completed, _) => SweepAction::End,
            (SweepState::Paused, _) => SweepAction::Wait,
            (SweepState::Running, _) if room < DEPTH / 2 => SweepAction::Wait,
            (SweepState::Running, Some(before)) => SweepAction::Retry { before, most: room },
            _ if self.fed < self.candidates => {
                SweepAction::Feed(self.fed + 1..=self.candidates.min(self.fed + room))
            }
            _ if self.unfinished > 0 => SweepAction::Wait,
            _ => SweepAction::Conclude,
        }
    }
}

#[test]
fn a_sweep_is_fed_in_batches_and_concluded_only_when_nothing_is_left() {
    let next = |state, fed, queued, unfinished, retry_before| {
        let (id, revision) = (SweepId::random(), Uuid::nil());
        SweepStatus {
            id,
            user_id: UserId::random(),
            revision,
            state,
            candidates: 1000,
            fed,
            queued,
            unfinished,
            retry_before,
        }
        .next_move()
    };
    let (running, before) = (SweepState::Running, DateTime::UNIX_EPOCH);
    assert_eq!(next(running, 0, 0, 0, None), SweepAction::Feed(1..=256));
    assert_eq!(next(running, 256, 129, 140, None), SweepAction::Wait);
    assert_eq!(next(running, 900, 100, 110, None), SweepAction::Feed(901..=1000));
    assert_eq!(next(running, 1000, 0, 1, None), SweepAction::Wait);
    assert_eq!(next(running, 1000, 6, 6, Some(before)), SweepAction::Retry { before, most: 250 });
    assert_eq!(next(running, 1000, 0, 0, None), SweepAction::Conclude);
    assert_eq!(next(SweepState::Paused, 1000, 0, 0, None), SweepAction::Wait);
    assert_eq!(next(SweepState::Cancelled, 256, 0, 1, Some(before)), SweepAction::StopMembers);
}
