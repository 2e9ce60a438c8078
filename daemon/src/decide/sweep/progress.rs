//! How far a sweep has come.

use std::time::Duration;

use cfleet_api_types::{MemberCounts, SweepState};

/// Adds the members that are not instances yet to the counts of those that are.
pub fn with_unqueued_members(mut counts: MemberCounts, planned: u32, state: SweepState) -> MemberCounts {
    let unqueued = planned.saturating_sub(counts.total);
    match state {
        SweepState::Running | SweepState::Paused => counts.waiting += unqueued,
        SweepState::Cancelled => counts.stopped += unqueued,
        // A fold in which nothing passed the filter has no test.
        SweepState::Completed => return counts,
    }
    MemberCounts { total: counts.total + unqueued, ..counts }
}

/// Estimates the seconds that are left, given that `ended` members have ended in the time `elapsed`. Those that are
/// running count as half done.
pub fn eta_seconds(counts: MemberCounts, ended: u32, elapsed: Duration) -> Option<u64> {
    if ended == 0 {
        return None;
    }
    // Both amounts are in halves of a member.
    let done = u128::from(2 * ended + counts.running);
    let left = u128::from(2 * counts.waiting + counts.running);
    Some((elapsed.as_millis() * left / done).div_ceil(1000) as u64)
}

#[test]
fn the_time_left_follows_the_pace_so_far() {
    let counts =
        MemberCounts { total: 100, waiting: 70, running: 10, completed: 20, ..MemberCounts::default() };
    assert_eq!(eta_seconds(counts, 20, Duration::from_secs(60)), Some(180));
    assert_eq!(eta_seconds(counts, 0, Duration::from_secs(60)), None);
}
