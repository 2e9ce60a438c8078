//! How many copy profiles each replica's supervisor should host. All supervisors reach the same answer.

use std::cmp::Reverse;

/// How many profiles one supervisor hosts, and how many it may.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub supervisor: uuid::Uuid,
    /// The most profiles that it hosts. Zero means that there is no limit.
    pub cap: i32,
    /// How many leases it owns now.
    pub held: i32,
}

/// Returns how many profiles `own` gets when all leased profiles and the `free` ones are spread as evenly as the caps
/// allow. Those that are left over go to the supervisors that own the most, so nothing moves without need.
pub fn fair_share(own: Load, others: &[Load], free: i32) -> i32 {
    let mut loads = [&[own], others].concat();
    loads.sort_by_key(|load| (Reverse(load.held), load.supervisor));
    let total = loads.iter().map(|load| i64::from(load.held)).sum::<i64>() + i64::from(free);
    let share = |load: &Load, level: i64| if load.cap == 0 { level } else { level.min(load.cap.into()) };
    let spread = |level| loads.iter().map(|load| share(load, level)).sum::<i64>();
    // The level is the highest number that every supervisor can have, each up to its cap. The profiles that are left
    // over then go one each to the first supervisors that have room.
    let level = (0..=total).take_while(|level| spread(*level) <= total).last().unwrap_or(0);
    let with_room = loads.iter().filter(|load| share(load, level + 1) > level);
    let gets_odd_one =
        with_room.take((total - spread(level)) as usize).any(|load| load.supervisor == own.supervisor);
    (share(&own, level) + i64::from(gets_odd_one)) as i32
}

#[test]
fn profiles_even_out_within_the_caps() {
    let quotas = |loads: &[(i32, i32)], free| {
        let loads: Vec<_> = (0..)
            .zip(loads)
            .map(|(id, (cap, held))| Load { supervisor: uuid::Uuid::from_u128(id), cap: *cap, held: *held })
            .collect();
        let of =
            |index: usize| fair_share(loads[index], &[&loads[..index], &loads[index + 1..]].concat(), free);
        (0..loads.len()).map(of).collect::<Vec<_>>()
    };
    assert_eq!(quotas(&[(9, 2), (9, 2), (9, 0)], 0), [2, 1, 1]);
    assert_eq!(quotas(&[(9, 0), (9, 1)], 2), [1, 2]);
    assert_eq!(quotas(&[(1, 0), (9, 7)], 0), [1, 6]);
    assert_eq!(quotas(&[(2, 0), (2, 0)], 9), [2, 2]);
}
