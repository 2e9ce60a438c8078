//! Whose turn it is.
//!
//! Runs go first. A slot then goes to the user with the fewest in use and, of that user's work at
//! the highest priority, to the share with the fewest. A share is a sweep, or all the user's other
//! work. A tie goes to whoever has waited longest since their last slot.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet, VecDeque};

use cfleet_api_types::SweepId;
use cfleet_types::{Fingerprint, InstanceId, Kind, NodeId, UserId};
use uuid::Uuid;

use super::placement::{NodePool, Preferences, Requirements};
use crate::settings::UserLimits;

/// The first of the queued instances that placement cannot tell apart.
#[derive(Debug, Clone)]
pub struct QueueGroup {
    pub user_id: UserId,
    pub sweep_id: Option<SweepId>,
    pub priority: i32,
    pub demand: Requirements,
    pub user: Usage,
    pub share: Usage,
    pub share_limit: Option<i32>,
    /// The nodes that are set aside for this lane.
    pub avoided: Vec<NodeId>,
    pub queued: VecDeque<Queued>,
}

/// Less goes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Usage {
    /// Instances of the lane's kind that are on nodes, and runs that are pausing before a restart.
    pub active: i32,
    /// When it last got a slot, in microseconds.
    pub last_turn: i64,
}

#[derive(Debug, Clone, Copy, serde::Deserialize)]
pub struct Queued {
    pub id: InstanceId,
    pub revision: Uuid,
    pub seq: i64,
    /// A run is not due while it pauses before a restart or its last container is being collected. It then keeps
    /// backtests out of the slot that it will need.
    pub is_due: bool,
    /// A run that is restarting or moving goes before runs that are new.
    pub is_restart: bool,
    pub has_home: bool,
    /// The node that a drain has made ready for it.
    pub move_to: Option<NodeId>,
    pub market_data: Option<Fingerprint>,
}

/// The nodes that have some market data.
pub type WarmCaches = HashMap<Fingerprint, HashSet<NodeId>>;

/// Yields placements, best claim first, until nothing more fits.
pub struct Scheduler {
    pub lanes: Vec<QueueGroup>,
    pub vacancies: NodePool,
    pub warm: WarmCaches,
    pub limits: UserLimits,
}

impl Iterator for Scheduler {
    type Item = (Queued, NodeId);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let latest = self.lanes.iter().map(|lane| lane.user.last_turn).max()?;
            let heads = self.lanes.iter_mut().filter_map(|lane| Some((*lane.queued.front()?, lane)));
            // A run that is pausing has been counted against its user's limit already.
            let open = heads.filter(|(first, lane)| {
                (!first.is_due || self.limits.allow(lane.demand.kind, lane.user.active))
                    && lane.share_limit.is_none_or(|limit| lane.share.active < limit)
            });
            let (queued, lane) = open.min_by_key(|(first, lane)| {
                (
                    lane.demand.kind != Kind::Run,
                    !first.is_due,
                    first.move_to.is_none(),
                    !first.is_restart,
                    lane.user,
                    Reverse(lane.priority),
                    lane.share,
                    first.seq,
                )
            })?;
            let warm = queued.market_data.and_then(|data| self.warm.get(&data));
            let preferences = Preferences { avoided: &lane.avoided, chosen: queued.move_to, warm };
            let demand = lane.demand.clone().with_home(queued.has_home);
            lane.queued.pop_front();
            let Some(node) = self.vacancies.reserve(&demand, preferences).map(|node| node.id) else {
                self.vacancies.reserve_for_large_job(&demand);
                lane.queued.retain(|other| queued.has_home && !other.has_home);
                // One pass drops all hopeless lanes, of which there may be thousands.
                self.lanes
                    .retain(|lane| !lane.queued.is_empty() && self.vacancies.has_prospects(&lane.demand));
                continue;
            };
            if !queued.is_due {
                continue;
            }
            if let Some(data) = queued.market_data {
                self.warm.entry(data).or_default().insert(node);
            }
            let (served, sweep) = ((lane.user_id, lane.demand.kind), lane.sweep_id);
            let serve =
                |usage: &mut Usage| *usage = Usage { active: usage.active + 1, last_turn: latest + 1 };
            for lane in self.lanes.iter_mut().filter(|lane| (lane.user_id, lane.demand.kind) == served) {
                serve(&mut lane.user);
                if lane.sweep_id == sweep {
                    serve(&mut lane.share);
                }
            }
            return Some((queued, node));
        }
    }
}

#[cfg(test)]
mod tests {
    use cfleet_api_types::Node;

    use super::*;
    use crate::decide::placement::tests::{backtest, node};

    /// Its instances have its name for an id.
    fn lane(name: char, user: u128, sweep: Option<u128>) -> QueueGroup {
        let id = InstanceId(Uuid::from_u128(name as u128));
        QueueGroup {
            user_id: UserId(Uuid::from_u128(user)),
            sweep_id: sweep.map(|sweep| SweepId(Uuid::from_u128(sweep))),
            priority: 0,
            demand: backtest("a/b"),
            user: Usage::default(),
            share: Usage::default(),
            share_limit: None,
            avoided: Vec::new(),
            queued: (0..9)
                .map(|seq| Queued {
                    id,
                    revision: Uuid::nil(),
                    seq: name as i64 * 10 + seq,
                    is_due: true,
                    is_restart: false,
                    has_home: false,
                    move_to: None,
                    market_data: None,
                })
                .collect(),
        }
    }

    fn deal<const N: usize>(lanes: [QueueGroup; N], node: Node, limits: UserLimits) -> String {
        let dealer = Scheduler {
            lanes: lanes.into(),
            vacancies: NodePool::on(vec![node]),
            warm: WarmCaches::new(),
            limits,
        };
        dealer.map(|(queued, _)| char::from(queued.id.0.as_u128() as u8)).collect()
    }

    fn on_slots<const N: usize>(slots: i32, lanes: [QueueGroup; N]) -> String {
        deal(lanes, node("n", "Mixed", 0, slots), UserLimits::default())
    }

    #[test]
    fn users_take_turns_and_so_do_the_shares_of_each() {
        assert_eq!(
            on_slots(8, [lane('a', 1, Some(1)), lane('b', 1, Some(2)), lane('c', 2, None)]),
            "acbcacbc"
        );
        let just_served = QueueGroup { share: Usage { active: 0, last_turn: 5 }, ..lane('a', 1, Some(1)) };
        assert_eq!(on_slots(1, [just_served, lane('b', 1, None)]), "b");
    }

    #[test]
    fn runs_go_first_and_a_priority_gains_nothing_over_other_users() {
        let mut run = lane('r', 1, None);
        run.demand.kind = Kind::Run;
        run.queued.truncate(2);
        let urgent = QueueGroup { priority: 9, ..lane('b', 1, Some(2)) };
        assert_eq!(on_slots(6, [lane('a', 1, Some(1)), urgent, lane('c', 2, None), run]), "rrbcbc");
    }

    #[test]
    fn a_run_that_is_about_to_restart_keeps_a_slot() {
        let mut run = lane('r', 1, None);
        (run.demand.kind, run.queued[0].is_due) = (Kind::Run, false);
        run.queued.truncate(1);
        assert_eq!(on_slots(3, [lane('a', 1, Some(1)), run]), "aa");
    }

    #[test]
    fn a_limit_leaves_slots_to_others() {
        let lanes = [
            QueueGroup { share_limit: Some(1), ..lane('a', 1, Some(1)) },
            lane('b', 1, None),
            lane('c', 2, None),
        ];
        assert_eq!(
            deal(lanes, node("n", "Mixed", 0, 9), UserLimits { runs: None, backtests: Some(3) }),
            "acbcbc"
        );
    }

    #[test]
    fn small_work_does_not_keep_taking_the_memory_that_large_work_waits_for() {
        let needing = |memory_mib, name| QueueGroup {
            demand: Requirements { memory_mib, ..backtest("a/b") },
            ..lane(name, 1, None)
        };
        let half_full = |reserved_by_runs_mib| Node {
            memory_mib: Some(1000),
            reserved_mib: 500,
            reserved_by_runs_mib,
            ..node("n", "Mixed", 1, 9)
        };
        let lanes = [needing(800, 'a'), needing(200, 'b')];
        assert_eq!(deal(lanes.clone(), half_full(0), UserLimits::default()), "");
        // Runs do not end, so waiting for their memory would be for ever.
        assert_eq!(deal(lanes, half_full(500), UserLimits::default()), "bb");
    }
}
