//! How large a pool of nodes should be, and which of its machines go.
//!
//! A machine is what the provider bills for. Its agent joins as a node of the same name. To shrink the pool, a node is
//! drained, its machine is terminated once the node has no container left, and the node is deleted once it is silent.

mod demand;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use cfleet_api_types::Intake;
use cfleet_types::{HumanDuration, Name, NodeId, between};
use chrono::{DateTime, Utc};

pub use self::demand::{Demand, Queue, expected_node};
pub use self::state::PoolState;
use crate::settings::PoolLimits;

/// What a provider says that it has.
pub struct Machines {
    pub names: BTreeSet<Name>,
    /// How many machines it is trying to have, if it says that.
    pub target: Option<u32>,
}

/// One of the pool's nodes.
#[derive(Clone)]
pub struct PoolNode {
    pub id: NodeId,
    pub name: Name,
    pub intake: Intake,
    pub is_reachable: bool,
    pub problem: Option<String>,
    /// Whether it has a container whose results may not be stored yet.
    pub has_containers: bool,
    /// Whether it has ever been given work.
    pub has_worked: bool,
    pub is_evicting: bool,
    /// Whether it has the name of one of the pool's machines without belonging to the pool, so that it may have runs.
    pub is_outsider: bool,
}

impl PoolNode {
    fn takes_work(&self) -> bool {
        self.is_reachable && self.intake == Intake::Open && self.problem.is_none() && !self.is_outsider
    }

    fn is_busy(&self) -> bool {
        self.is_reachable && self.has_containers
    }
}

/// What one pass of the scaler is to do, in this order.
#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub drain: Vec<NodeId>,
    /// These nodes are drained without waiting for their backtests.
    pub evict: Vec<NodeId>,
    pub delete: Vec<NodeId>,
    /// The machines to end, each with the reason.
    pub terminate: Vec<(Name, String)>,
    /// How many machines the provider should still be bringing up afterwards, with the reason. It is absent if that
    /// stays as it is.
    pub request: Option<(u32, String)>,
}

/// Everything that one pass has found out.
pub struct Observation {
    pub now: DateTime<Utc>,
    /// This is absent if an outside autoscaler owns the machines.
    pub machines: Option<Machines>,
    pub nodes: Vec<PoolNode>,
    pub demand: Demand,
}

/// What becomes of one machine.
enum Fate {
    Booting,
    Working,
    /// It takes no work, and nothing is to be done about that yet.
    Waiting,
    Drain(NodeId),
    Evict(NodeId),
    Terminate(String),
    FailedToJoin(String),
    /// Its node has joined with another token than the pool's.
    Outsider(NodeId),
    /// Its node does not give up its containers.
    Stuck,
}

impl PoolState {
    /// Takes in what has been observed, and decides what to do.
    pub fn plan(
        &mut self,
        limits: &PoolLimits,
        Observation { now, machines, nodes, demand }: Observation,
    ) -> Plan {
        let is_managed = machines.is_some();
        let machines = machines.unwrap_or_else(|| Machines {
            names: nodes.iter().filter(|node| node.is_reachable).map(|node| node.name.clone()).collect(),
            target: None,
        });
        self.observe(limits, now, &machines, &nodes, is_managed);
        // A revoked node is kept, since its agent could otherwise enrol again.
        let is_gone = |node: &&PoolNode| {
            !node.is_reachable && node.intake != Intake::Revoked && !machines.names.contains(&node.name)
        };
        let mut plan =
            Plan { delete: nodes.iter().filter(is_gone).map(|node| node.id).collect(), ..Plan::default() };
        if is_managed {
            self.plan_machines(limits, &nodes, demand, machines.target.is_some(), &mut plan);
        } else {
            self.advise_autoscaler(limits, demand);
        }
        plan
    }

    fn plan_machines(
        &mut self,
        limits: &PoolLimits,
        nodes: &[PoolNode],
        demand: Demand,
        has_target: bool,
        plan: &mut Plan,
    ) {
        let node_of = |name: &Name| nodes.iter().find(|node| node.name == *name);
        let names = Vec::from_iter(self.live_machines().map(|(name, _)| name.clone()));
        let mut working = names.iter().filter_map(node_of).filter(|node| node.takes_work()).count() as u32;
        let mut booting = 0;
        let mut failure = None;
        for name in names {
            match self.fate(limits, &name, node_of(&name), working) {
                Fate::Booting => booting += 1,
                Fate::Working | Fate::Waiting => {}
                Fate::Drain(id) => {
                    working -= u32::from(node_of(&name).is_some_and(PoolNode::takes_work));
                    plan.drain.push(id);
                }
                Fate::Evict(id) => plan.evict.push(id),
                Fate::Terminate(reason) => plan.terminate.push((name, reason)),
                Fate::Outsider(id) => {
                    failure = Some(format!(
                        "The machine {name} has joined without the pool's token. It is drained, and runs on at your \
                         cost until all its work has left"
                    ));
                    plan.drain.push(id);
                }
                Fate::Stuck => {
                    self.alerts.push(format!(
                        "The machine {name} does not give up its backtests, and is terminated"
                    ));
                    plan.terminate.push((name, "has not given up its backtests".into()));
                }
                Fate::FailedToJoin(reason) => {
                    failure = Some(format!("The machine {name} {reason}"));
                    plan.terminate.push((name, reason));
                }
            }
        }
        let is_overdue = self.is_request_overdue(limits);
        if is_overdue {
            failure = Some(format!(
                "The provider has not started a machine within {}",
                HumanDuration(limits.boot_time)
            ));
        }
        if let Some(failure) = failure {
            self.pause_growth(limits, failure);
        }

        self.wanted = self.within(limits, working + demand.nodes);
        let lacking = self.wanted.saturating_sub(working + booting);
        let remaining = self.live_machines().count() as u32 - plan.terminate.len() as u32;
        if remaining == 0 && plan.terminate.iter().any(|(name, _)| self.machines[name].has_joined) {
            self.record_emptying(limits);
        }
        let allowed =
            lacking.min(limits.max_nodes.saturating_sub(remaining)).min(self.growth_allowed(booting));
        if allowed > self.requested {
            let reason = match demand.backtests {
                0 => format!("Its minimum is {}", limits.min_nodes),
                count => format!("Backtests that wait for a node: {count}"),
            };
            plan.request = Some((allowed, reason));
        } else if allowed < self.requested && (has_target || is_overdue) {
            let reason = if is_overdue {
                "The provider has not delivered"
            } else {
                "The machines are no longer needed"
            };
            plan.request = Some((allowed, reason.into()));
        }
    }

    /// Decides on one machine, while the pool has `working` nodes that take work.
    fn fate(&self, limits: &PoolLimits, name: &Name, node: Option<&PoolNode>, working: u32) -> Fate {
        let machine = &self.machines[name];
        let is_spent = self.is_spent(limits);
        let is_idle = between(machine.busy_at, self.observed_at) >= limits.idle_time;
        let is_late = between(machine.listed_at, self.observed_at) >= limits.boot_time;
        let late = format!("has not joined within {}", HumanDuration(limits.boot_time));
        let Some(node) = node else {
            return match machine.has_joined {
                _ if is_spent => Fate::Terminate("has used up the day's node-hours".into()),
                false if is_late => {
                    Fate::FailedToJoin(format!("{late}; its node must have that name, and the pool's token"))
                }
                false => Fate::Booting,
                true if is_idle => Fate::Terminate("has had its node deleted".into()),
                true => Fate::Waiting,
            };
        };
        let is_leaving = matches!(node.intake, Intake::Draining | Intake::Revoked);
        if is_leaving && !node.is_busy() {
            Fate::Terminate(match node {
                _ if is_spent => "has used up the day's node-hours".into(),
                PoolNode { is_evicting: true, .. } => "has had a spot notice".into(),
                PoolNode { is_reachable: false, .. } => "is unreachable".into(),
                _ if is_idle => format!("has been idle for {}", HumanDuration(limits.idle_time)),
                _ => "is drained".into(),
            })
        } else if node.is_outsider {
            if is_leaving { Fate::Waiting } else { Fate::Outsider(node.id) }
        } else if machine.evicted_at.is_some_and(|at| between(at, self.observed_at) >= limits.boot_time) {
            Fate::Stuck
        } else if is_spent && !node.is_evicting {
            Fate::Evict(node.id)
        } else if is_leaving {
            Fate::Waiting
        } else if !machine.has_joined && is_late {
            Fate::FailedToJoin(format!("{late}: {}", node.problem.as_deref().unwrap_or("it takes no work")))
        } else if !machine.has_joined {
            Fate::Booting
        } else if !node.takes_work() {
            if is_idle { Fate::Drain(node.id) } else { Fate::Waiting }
        } else if working > limits.max_nodes || is_idle && working > limits.min_nodes {
            Fate::Drain(node.id)
        } else {
            Fate::Working
        }
    }

    /// Works out the metric that an outside autoscaler follows. That chooses the machines, so none is drained.
    fn advise_autoscaler(&mut self, limits: &PoolLimits, demand: Demand) {
        let in_use =
            self.live_machines().filter(|(_, one)| between(one.busy_at, self.observed_at) < limits.idle_time);
        self.wanted = self.within(limits, in_use.count() as u32 + demand.nodes);
        if self.is_request_overdue(limits) {
            let time = HumanDuration(limits.boot_time);
            self.pause_growth(limits, format!("The autoscaler has not added a node within {time}"));
        }
        let present = self.live_machines().count() as u32;
        self.wanted = self.wanted.min(present.saturating_add(self.growth_allowed(0)));
        let reason = format!("The work calls for {}", self.wanted);
        self.record_request(self.wanted.saturating_sub(present), reason);
    }

    /// Brings a number of nodes within the pool's limits.
    fn within(&self, limits: &PoolLimits, nodes: u32) -> u32 {
        if self.is_spent(limits) { 0 } else { nodes.clamp(limits.min_nodes, limits.max_nodes) }
    }
}
