//! Whose turn it is in the queue.
//!
//! Runs go first. A slot then goes to the user with the fewest in use and, of that user's work at the highest
//! priority, to the share with the fewest. A share is a sweep, or all the user's other work. A tie goes to whoever
//! has waited longest since their last slot.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet, VecDeque};

use cfleet_api_types::SweepId;
use cfleet_types::{Fingerprint, InstanceId, Kind, NodeId, UserId};
use uuid::Uuid;

use super::placement::{Preferences, RankedNodes, Requirements};
use crate::settings::UserLimits;

/// Queued instances that have the same user, sweep, priority and requirements, so that placement cannot tell them
/// apart. The database calls such a group a lane.
#[derive(Debug, Clone)]
pub struct QueueGroup {
    pub user_id: UserId,
    pub sweep_id: Option<SweepId>,
    pub priority: i32,
    pub requirements: Requirements,
    /// What the group's user has in use.
    pub user: Usage,
    /// What the group's share has in use.
    pub share: Usage,
    /// The most instances that the share may have on nodes, which is a sweep's `maxParallel`.
    pub share_limit: Option<i32>,
    /// The nodes that are set aside for this group.
    pub avoided: Vec<NodeId>,
    /// The group's first instances, in the order in which they are to be placed.
    pub queued: VecDeque<Queued>,
}

/// How much of the cluster a user or a share has in use. The lower usage goes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Usage {
    /// The instances of the group's kind that are on nodes, and the runs that are pausing before a restart.
    pub active: i32,
    /// When the user or share last got a slot, in microseconds. Only the order of these times matters.
    pub last_turn: i64,
}

/// One instance in the queue.
#[derive(Debug, Clone, Copy, serde::Deserialize)]
pub struct Queued {
    pub id: InstanceId,
    /// The version of its row that was read. The instance is placed only if it still has this one.
    pub row_version: Uuid,
    /// Its place in the order of submission.
    pub seq: i64,
    /// A run is not due while it pauses before a restart or its last container is being collected. It then keeps
    /// backtests out of the slot that it will need.
    pub is_due: bool,
    /// A run whose new revision has failed is not due either, and keeps other runs out of its slot as well.
    pub awaits_rollback: bool,
    /// A run that is restarting or moving goes before runs that are new.
    pub is_restart: bool,
    /// Whether it is a run with a saved home folder.
    pub has_home: bool,
    /// The node that a drain has made ready for it.
    pub move_to: Option<NodeId>,
    /// The key of the market data that it needs, if it is a cBot backtest.
    pub market_data: Option<Fingerprint>,
}

/// For each key of market data, the nodes that have that data in their cache.
pub type WarmCaches = HashMap<Fingerprint, HashSet<NodeId>>;

/// An iterator that yields each instance with its node, in the order of the queue, until nothing more fits.
pub struct Scheduler {
    pub groups: Vec<QueueGroup>,
    pub ranked_nodes: RankedNodes,
    pub warm: WarmCaches,
    pub limits: UserLimits,
}

/// The place of a group's first instance in the order of the queue. The fields are compared from the top, and the
/// lowest goes first, so `false` goes before `true`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    is_backtest: bool,
    is_pausing: bool,
    lacks_prepared_node: bool,
    is_new: bool,
    user: Usage,
    priority: Reverse<i32>,
    share: Usage,
    seq: i64,
}

impl Turn {
    fn of(group: &QueueGroup, first: &Queued) -> Self {
        Self {
            is_backtest: group.requirements.kind != Kind::Run,
            is_pausing: !first.is_due && !first.awaits_rollback,
            lacks_prepared_node: first.move_to.is_none(),
            is_new: !first.is_restart,
            user: group.user,
            priority: Reverse(group.priority),
            share: group.share,
            seq: first.seq,
        }
    }
}

impl Scheduler {
    /// Returns the index of the group whose turn it is, among those that no limit stops.
    fn next_group(&self) -> Option<usize> {
        let turns = self.groups.iter().enumerate().filter_map(|(index, group)| {
            let first = group.queued.front()?;
            // A run that is pausing has been counted against its user's limit already.
            let is_within_user_limit =
                !first.is_due || self.limits.allow(group.requirements.kind, group.user.active);
            let is_within_share_limit = group.share_limit.is_none_or(|limit| group.share.active < limit);
            (is_within_user_limit && is_within_share_limit).then(|| (Turn::of(group, first), index))
        });
        turns.min().map(|(_, index)| index)
    }

    /// Counts a slot that the group at `index` has got against its user and its share, in every group of theirs.
    fn count_slot(&mut self, index: usize) {
        let QueueGroup { user_id, sweep_id, .. } = self.groups[index];
        let kind = self.groups[index].requirements.kind;
        let latest_turn = self.groups.iter().map(|group| group.user.last_turn).max().unwrap_or(0);
        let count = |usage: &mut Usage| {
            usage.active += 1;
            usage.last_turn = latest_turn + 1;
        };
        for group in
            self.groups.iter_mut().filter(|group| group.user_id == user_id && group.requirements.kind == kind)
        {
            count(&mut group.user);
            if group.sweep_id == sweep_id {
                count(&mut group.share);
            }
        }
    }
}

impl Iterator for Scheduler {
    type Item = (Queued, NodeId);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let index = self.next_group()?;
            let group = &mut self.groups[index];
            let queued = group.queued.pop_front()?;
            let warm = queued.market_data.and_then(|data| self.warm.get(&data));
            let preferences = Preferences { avoided: &group.avoided, chosen: queued.move_to, warm };
            let needed = group.requirements.clone().with_home(queued.has_home);
            let Some(node) = self.ranked_nodes.reserve(&needed, preferences).map(|node| node.id) else {
                self.ranked_nodes.reserve_for_large_job(&needed);
                // The rest of the group would fail in the same way, unless they need no home folder and this one did.
                group.queued.retain(|other| queued.has_home && !other.has_home);
                // One pass drops all groups that no node can take, of which there may be thousands.
                self.groups.retain(|group| {
                    !group.queued.is_empty() && self.ranked_nodes.has_prospects(&group.requirements)
                });
                continue;
            };
            // A run that is not due keeps the slot from others, but is not placed yet.
            if !queued.is_due {
                continue;
            }
            if let Some(data) = queued.market_data {
                self.warm.entry(data).or_default().insert(node);
            }
            self.count_slot(index);
            return Some((queued, node));
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use cfleet_api_types::Node;

    use super::*;
    use crate::decide::placement::tests::{backtest, node};

    /// Returns a group of nine backtests whose id is the character `name`, so that a schedule reads as a string.
    pub fn group(name: char, user: u128, sweep: Option<u128>) -> QueueGroup {
        let id = InstanceId(Uuid::from_u128(name as u128));
        QueueGroup {
            user_id: UserId(Uuid::from_u128(user)),
            sweep_id: sweep.map(|sweep| SweepId(Uuid::from_u128(sweep))),
            priority: 0,
            requirements: backtest("a/b"),
            user: Usage::default(),
            share: Usage::default(),
            share_limit: None,
            avoided: Vec::new(),
            queued: (0..9)
                .map(|seq| Queued {
                    id,
                    row_version: Uuid::nil(),
                    seq: name as i64 * 10 + seq,
                    is_due: true,
                    is_restart: false,
                    awaits_rollback: false,
                    has_home: false,
                    move_to: None,
                    market_data: None,
                })
                .collect(),
        }
    }

    fn schedule<const N: usize>(groups: [QueueGroup; N], node: Node, limits: UserLimits) -> String {
        let scheduler = Scheduler {
            groups: groups.into(),
            ranked_nodes: RankedNodes::on(vec![node]),
            warm: WarmCaches::new(),
            limits,
        };
        scheduler.map(|(queued, _)| char::from(queued.id.0.as_u128() as u8)).collect()
    }

    fn on_slots<const N: usize>(slots: i32, groups: [QueueGroup; N]) -> String {
        schedule(groups, node("n", "Mixed", 0, slots), UserLimits::default())
    }

    #[test]
    fn users_take_turns_and_so_do_the_shares_of_each() {
        assert_eq!(
            on_slots(8, [group('a', 1, Some(1)), group('b', 1, Some(2)), group('c', 2, None)]),
            "acbcacbc"
        );
        let just_served = QueueGroup { share: Usage { active: 0, last_turn: 5 }, ..group('a', 1, Some(1)) };
        assert_eq!(on_slots(1, [just_served, group('b', 1, None)]), "b");
    }

    #[test]
    fn runs_go_first_and_a_priority_gains_nothing_over_other_users() {
        let mut run = group('r', 1, None);
        run.requirements.kind = Kind::Run;
        run.queued.truncate(2);
        let urgent = QueueGroup { priority: 9, ..group('b', 1, Some(2)) };
        assert_eq!(on_slots(6, [group('a', 1, Some(1)), urgent, group('c', 2, None), run]), "rrbcbc");
    }

    #[test]
    fn a_run_that_is_about_to_restart_keeps_a_slot() {
        let mut run = group('r', 1, None);
        run.requirements.kind = Kind::Run;
        run.queued[0].is_due = false;
        run.queued.truncate(1);
        assert_eq!(on_slots(3, [group('a', 1, Some(1)), run]), "aa");
    }

    #[test]
    fn a_limit_leaves_slots_to_others() {
        let groups = [
            QueueGroup { share_limit: Some(1), ..group('a', 1, Some(1)) },
            group('b', 1, None),
            group('c', 2, None),
        ];
        assert_eq!(
            schedule(groups, node("n", "Mixed", 0, 9), UserLimits { runs: None, backtests: Some(3) }),
            "acbcbc"
        );
    }

    #[test]
    fn small_work_does_not_keep_taking_the_memory_that_large_work_waits_for() {
        let needing = |memory_mib, name| QueueGroup {
            requirements: Requirements { memory_mib, ..backtest("a/b") },
            ..group(name, 1, None)
        };
        let half_full = |reserved_by_runs_mib| Node {
            memory_mib: Some(1000),
            reserved_mib: 500,
            reserved_by_runs_mib,
            ..node("n", "Mixed", 1, 9)
        };
        let groups = [needing(800, 'a'), needing(200, 'b')];
        assert_eq!(schedule(groups.clone(), half_full(0), UserLimits::default()), "");
        // Runs do not end by themselves, so large work would wait for their memory for ever.
        assert_eq!(schedule(groups, half_full(500), UserLimits::default()), "bb");
    }
}
