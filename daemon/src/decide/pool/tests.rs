//! Tests of a pool's sizing, against a simulated provider that does at once what it is asked.

use std::time::Duration;

use super::*;
use crate::decide::placement::tests::node;
use crate::decide::queue::QueueGroup;
use crate::decide::queue::tests::group;
use crate::settings::UserLimits;

const MINUTE: Duration = Duration::from_secs(60);
const LIMITS: PoolLimits = PoolLimits {
    min_nodes: 0,
    max_nodes: 3,
    max_daily_use: Duration::from_secs(100 * 3600),
    idle_time: Duration::from_secs(300),
    boot_time: Duration::from_secs(600),
};

struct World {
    limits: PoolLimits,
    state: PoolState,
    now: DateTime<Utc>,
    machines: BTreeSet<Name>,
    nodes: Vec<PoolNode>,
    /// How many machines have ever been started.
    started: u32,
    /// Whether the provider starts the machines that it is asked for.
    delivers: bool,
}

impl World {
    fn new(limits: PoolLimits) -> Self {
        let now = DateTime::UNIX_EPOCH + MINUTE;
        Self {
            limits,
            state: PoolState::default(),
            now,
            machines: [].into(),
            nodes: Vec::new(),
            started: 0,
            delivers: true,
        }
    }

    /// Plans the next minute's pass, in which the queue calls for `needed` more nodes.
    fn plan(&mut self, needed: u32) -> Plan {
        self.now += MINUTE;
        let machines = Some(Machines { names: self.machines.clone(), target: None });
        let demand = Demand { nodes: needed, backtests: needed as usize };
        self.state
            .plan(&self.limits, Observation { now: self.now, machines, nodes: self.nodes.clone(), demand })
    }

    /// Plans a pass in each of so many minutes, and carries it out.
    fn pass(&mut self, minutes: u32, needed: u32) {
        for _ in 0..minutes {
            let plan = self.plan(needed);
            self.apply(plan);
            assert!(self.machines.len() as u32 <= self.limits.max_nodes);
        }
    }

    fn apply(&mut self, plan: Plan) {
        self.nodes.retain(|node| !plan.delete.contains(&node.id));
        for node in &mut self.nodes {
            node.is_evicting |= plan.evict.contains(&node.id);
            if node.is_evicting || plan.drain.contains(&node.id) {
                node.intake = Intake::Draining;
            }
            node.has_containers &= !node.is_evicting;
            node.is_reachable = self.machines.contains(&node.name);
        }
        for (name, reason) in plan.terminate {
            assert!(self.nodes.iter().all(|node| node.name != name || !node.is_busy()), "{name} has results");
            self.machines.remove(&name);
            self.state.record_termination(&name, &reason);
        }
        if let Some((requested, reason)) = plan.request {
            self.state.record_request(requested, reason);
            for _ in 0..if self.delivers { requested } else { 0 } {
                self.started += 1;
                self.machines.insert(format!("m{}", self.started).parse().unwrap());
            }
        }
    }

    fn join_all(&mut self, has_containers: bool) {
        let node = |name: &Name| PoolNode {
            id: NodeId::random(),
            name: name.clone(),
            intake: Intake::Open,
            is_reachable: true,
            problem: None,
            has_containers,
            is_evicting: false,
            is_outsider: false,
            has_worked: has_containers,
        };
        self.nodes = self.machines.iter().map(node).collect();
    }
}

#[test]
fn booting_machines_count_and_only_idle_ones_go_down_to_the_minimum() {
    let mut world = World::new(PoolLimits { min_nodes: 1, ..LIMITS });
    world.pass(5, 2);
    assert_eq!(world.started, 2);
    world.join_all(true);
    world.pass(2, 9);
    world.join_all(true);
    world.pass(30, 9);
    assert_eq!(world.started, 3);
    world.nodes[0].has_containers = false;
    world.pass(10, 0);
    assert_eq!((world.machines.len(), world.nodes.len()), (2, 2));
    world.nodes.iter_mut().for_each(|node| node.has_containers = false);
    world.pass(60, 0);
    assert_eq!((world.machines.len(), world.nodes.len(), world.started), (1, 1, 3));
    assert!(world.state.alerts.is_empty());
}

#[test]
fn machines_that_never_join_are_tried_one_at_a_time_and_ever_more_rarely() {
    let mut world = World::new(LIMITS);
    world.pass(12 * 60, 3);
    assert!(world.started <= 9 && world.state.used_today < 120 * MINUTE, "{:?}", world.state);
    assert!(world.state.alerts[0].contains("has not joined within 10m"));
    while world.machines.is_empty() {
        world.pass(1, 3);
    }
    world.join_all(true);
    world.pass(2, 2);
    assert_eq!((world.machines.len(), world.state.problem(&LIMITS)), (3, None));
}

#[test]
fn a_provider_that_lists_nothing_is_not_asked_again_and_again() {
    let mut world = World { delivers: false, ..World::new(LIMITS) };
    world.pass(60, 3);
    assert_eq!(Vec::from_iter(world.state.changes.iter().map(|(size, _)| *size)), [3, 0, 1, 0, 1]);
    assert!(world.state.alerts[0].contains("has not started a machine"));
}

#[test]
fn the_days_node_hours_empty_a_busy_pool_until_midnight() {
    let limits = PoolLimits { min_nodes: 1, max_daily_use: 60 * MINUTE, ..LIMITS };
    let mut world = World::new(limits);
    world.pass(1, 3);
    world.join_all(true);
    world.pass(23 * 60, 3);
    assert_eq!((world.machines.len(), world.started, world.state.alerts.len()), (0, 3, 1));
    assert!(world.state.used_today <= 66 * MINUTE && world.state.problem(&limits).is_some());
    world.pass(60, 3);
    assert_eq!(world.machines.len(), 3);
}

fn world_with_a_busy_node() -> World {
    let mut world = World::new(LIMITS);
    world.pass(1, 1);
    world.join_all(true);
    world
}

#[test]
fn an_evicted_node_that_keeps_its_containers_is_terminated_and_a_machine_that_stays_is_reported() {
    let mut world = world_with_a_busy_node();
    (world.nodes[0].is_evicting, world.nodes[0].intake) = (true, Intake::Draining);
    let (name, reason) = (0..12).find_map(|_| world.plan(0).terminate.pop()).unwrap();
    world.state.record_termination(&name, &reason);
    assert!((0..12).any(|_| !world.plan(0).terminate.is_empty()));
    assert!(
        world.state.alerts[0].contains("does not give up") && world.state.alerts[1].contains("still listed")
    );
}

#[test]
fn a_machine_that_has_joined_outside_the_pool_is_drained_and_never_terminated_under_its_runs() {
    let mut world = world_with_a_busy_node();
    world.nodes[0].is_outsider = true;
    world.pass(60, 0);
    assert_eq!((world.machines.len(), world.nodes[0].intake), (1, Intake::Draining));
    assert!(matches!(&world.state.alerts[..], [only] if only.contains("without the pool's token")));
    world.nodes[0].has_containers = false;
    world.pass(1, 0);
    assert!(world.machines.is_empty());
}

#[test]
fn a_pool_whose_machines_cannot_take_the_work_is_reported_and_grows_ever_more_rarely() {
    let mut world = World::new(LIMITS);
    for _ in 0..12 * 60 {
        world.pass(1, u32::from(world.machines.is_empty()));
        if world.nodes.len() != world.machines.len() {
            world.join_all(false);
        }
    }
    assert!(world.started <= 9 && world.state.alerts[0].contains("get no work"), "{:?}", world.state);
}

#[test]
fn a_revoked_node_is_not_deleted() {
    let mut world = world_with_a_busy_node();
    (world.nodes[0].is_reachable, world.nodes[0].intake) = (false, Intake::Revoked);
    world.machines.clear();
    assert_eq!(world.plan(0).delete, []);
}

#[test]
fn the_demand_counts_unqueued_members_and_free_slots_and_keeps_to_every_limit() {
    let new = node("new", "Backtest", 0, 4);
    let demand = |group: QueueGroup, unqueued, limits| {
        let unqueued = group.sweep_id.map(|id| (id, unqueued)).into_iter().collect();
        Queue { groups: vec![group], unqueued, limits }.demand(&[node("own", "Mixed", 1, 2)], &new, 10).nodes
    };
    let sweep = || group('a', 1, Some(1));
    let unlimited = UserLimits::default();
    assert_eq!([0, 1, 1000].map(|unqueued| demand(sweep(), unqueued, unlimited)), [2, 3, 10]);
    assert_eq!(demand(QueueGroup { share_limit: Some(5), ..sweep() }, 1000, unlimited), 1);
    assert_eq!(demand(sweep(), 1000, UserLimits { runs: None, backtests: Some(6) }), 2);
    let mut labelled = sweep();
    labelled.requirements.labels.push("gpu".parse().unwrap());
    let mut runs = group('r', 1, None);
    runs.requirements.kind = cfleet_types::Kind::Run;
    assert_eq!([labelled, runs].map(|group| demand(group, 0, unlimited)), [0, 0]);
}
