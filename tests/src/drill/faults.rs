//! The faults of the cluster drill, and the seeded order in which they are injected.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::cluster::{Cluster, Database, Replica, SIZE};
use super::node_faults::NodeFault;
use crate::ProxyMode;

#[derive(Debug, Clone, Copy)]
enum Fault {
    Node(NodeFault),
    Replica(ReplicaFault),
    Postgres(PostgresFault),
}

#[derive(Debug, Clone, Copy)]
enum ReplicaFault {
    Kill,
    Freeze,
    CutFromPostgres,
    LosePostgresReplies,
}

#[derive(Debug, Clone, Copy)]
enum PostgresFault {
    Restart,
    Promote,
}

/// The number of kinds of fault. A drill with this many faults injects each kind once.
pub const KINDS: usize = 23;
const ALL: [Fault; KINDS] = [
    Fault::Node(NodeFault::Kill),
    Fault::Node(NodeFault::Freeze),
    Fault::Node(NodeFault::Partition),
    Fault::Node(NodeFault::CutHeartbeats),
    Fault::Node(NodeFault::CutCalls),
    Fault::Node(NodeFault::LoseReplies),
    Fault::Node(NodeFault::DelayReplies),
    Fault::Node(NodeFault::RestartDocker),
    Fault::Node(NodeFault::FillDisk),
    Fault::Node(NodeFault::SkewClock),
    Fault::Node(NodeFault::StopDocker),
    Fault::Node(NodeFault::StopContainers),
    Fault::Node(NodeFault::CutPower),
    Fault::Node(NodeFault::LoseDataFolder),
    Fault::Node(NodeFault::LoseImages),
    Fault::Node(NodeFault::LoseNetwork),
    Fault::Node(NodeFault::UseUpInodes),
    Fault::Replica(ReplicaFault::Kill),
    Fault::Replica(ReplicaFault::Freeze),
    Fault::Replica(ReplicaFault::CutFromPostgres),
    Fault::Replica(ReplicaFault::LosePostgresReplies),
    Fault::Postgres(PostgresFault::Restart),
    Fault::Postgres(PostgresFault::Promote),
];

/// Draws faults in a random order. Every kind is drawn once before any is drawn again.
pub struct FaultSchedule {
    random: Rng,
    /// The kinds that have yet to be drawn before the next shuffle.
    remaining: Vec<Fault>,
}

/// Faults that are injected at the same time, each with its length. The keys are the targets' indexes.
#[derive(Default)]
pub struct Round {
    nodes: BTreeMap<usize, (NodeFault, Duration)>,
    replicas: BTreeMap<usize, (ReplicaFault, Duration)>,
    postgres: Option<(PostgresFault, Duration)>,
}

impl FaultSchedule {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), remaining: Vec::new() }
    }

    /// Draws up to three faults, of which no two have the same target.
    pub fn next_round(&mut self) -> Round {
        let mut round = Round::default();
        for _ in 0..self.random.usize(1..=3) {
            if self.remaining.is_empty() {
                self.remaining = ALL.to_vec();
                self.random.shuffle(&mut self.remaining);
            }
            // A fault ends within the heartbeat's TTL, between that and the end of the lease, or after the lease.
            let lengths =
                self.random.choice([300..4_000, 4_000..8_500, 8_500..13_000, 8_500..13_000]).unwrap();
            let length = Duration::from_millis(self.random.u64(lengths));
            let target = self.random.usize(..SIZE);
            match self.remaining.pop().unwrap() {
                Fault::Node(fault) if !round.nodes.contains_key(&target) => {
                    round.nodes.insert(target, (fault, length));
                }
                Fault::Replica(fault) if !round.replicas.contains_key(&target) => {
                    round.replicas.insert(target, (fault, length));
                }
                Fault::Postgres(fault) if round.postgres.is_none() => round.postgres = Some((fault, length)),
                // The target has a fault in this round already, so this one waits for the next draw.
                postponed => self.remaining.push(postponed),
            }
        }
        round
    }
}

/// One fault of a round.
struct PlannedFault {
    fault: Fault,
    /// The index of the node or the replica. It is 0 for Postgres.
    target: usize,
    length: Duration,
}

impl Round {
    fn planned(&self) -> Vec<PlannedFault> {
        let mut planned = Vec::new();
        for (&target, &(fault, length)) in &self.nodes {
            planned.push(PlannedFault { fault: Fault::Node(fault), target, length });
        }
        for (&target, &(fault, length)) in &self.replicas {
            planned.push(PlannedFault { fault: Fault::Replica(fault), target, length });
        }
        if let Some((fault, length)) = self.postgres {
            planned.push(PlannedFault { fault: Fault::Postgres(fault), target: 0, length });
        }
        planned
    }

    /// Returns the name of each fault, as the report counts it.
    pub fn kinds(&self) -> impl Iterator<Item = String> {
        self.planned().into_iter().map(|planned| format!("{:?}", planned.fault))
    }

    /// Injects all faults of the round, and returns when every one has been undone.
    pub async fn inject(&self, cluster: &mut Cluster) {
        let Cluster { nodes, replicas, database, api, .. } = cluster;
        let on_nodes = nodes.iter_mut().enumerate().filter_map(|(index, node)| {
            self.nodes.get(&index).map(|(fault, length)| fault.inject(node, *length, api))
        });
        let on_replicas = replicas.iter_mut().enumerate().filter_map(|(index, replica)| {
            self.replicas.get(&index).map(|(fault, length)| fault.inject(replica, *length))
        });
        let on_postgres = self.postgres.map(|(fault, length)| fault.inject(database, length));
        tokio::join!(join_all(on_nodes), join_all(on_replicas), join_all(on_postgres));
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for PlannedFault { fault, target, length } in self.planned() {
            write!(f, "{fault:?} on {target} for {length:.1?}.  ")?;
        }
        Ok(())
    }
}

impl ReplicaFault {
    async fn inject(self, replica: &mut Replica, length: Duration) {
        match self {
            Self::Kill => replica.process.kill().await,
            Self::Freeze => replica.process.freeze(),
            Self::CutFromPostgres => {
                replica.to_postgres.iter().for_each(|proxy| proxy.set(ProxyMode::Silent))
            }
            Self::LosePostgresReplies => {
                replica.to_postgres.iter().for_each(|proxy| proxy.set(ProxyMode::LosesReplies))
            }
        }
        sleep(length).await;
        match self {
            Self::Kill => replica.process.restart(),
            Self::Freeze => replica.process.unfreeze(),
            Self::CutFromPostgres | Self::LosePostgresReplies => {
                replica.to_postgres.iter().for_each(|proxy| proxy.set(ProxyMode::Open))
            }
        }
    }
}

impl PostgresFault {
    async fn inject(self, database: &mut Database, length: Duration) {
        match self {
            Self::Restart => {
                database.primary.crash().await;
                sleep(length).await;
                database.primary.restart().await;
            }
            Self::Promote => database.fail_over().await,
        }
    }
}
