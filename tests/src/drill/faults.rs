//! The faults, and the seeded order in which they strike.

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

/// Every kind of fault is dealt once before any is dealt again.
pub struct Deck {
    random: Rng,
    cards: Vec<Fault>,
}

/// Faults that strike at the same time, each with its length.
#[derive(Default)]
pub struct Round {
    nodes: BTreeMap<usize, (NodeFault, Duration)>,
    replicas: BTreeMap<usize, (ReplicaFault, Duration)>,
    postgres: Option<(PostgresFault, Duration)>,
}

impl Deck {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), cards: Vec::new() }
    }

    pub fn deal(&mut self) -> Round {
        let mut round = Round::default();
        for _ in 0..self.random.usize(1..=3) {
            if self.cards.is_empty() {
                self.cards = ALL.to_vec();
                self.random.shuffle(&mut self.cards);
            }
            // Within the TTL, between the TTL and the end of the lease, or past it.
            let lengths =
                self.random.choice([300..4_000, 4_000..8_500, 8_500..13_000, 8_500..13_000]).unwrap();
            let (length, target) =
                (Duration::from_millis(self.random.u64(lengths)), self.random.usize(..SIZE));
            match self.cards.pop().unwrap() {
                Fault::Node(fault) if !round.nodes.contains_key(&target) => {
                    round.nodes.insert(target, (fault, length));
                }
                Fault::Replica(fault) if !round.replicas.contains_key(&target) => {
                    round.replicas.insert(target, (fault, length));
                }
                Fault::Postgres(fault) if round.postgres.is_none() => round.postgres = Some((fault, length)),
                clash => self.cards.push(clash),
            }
        }
        round
    }
}

impl Round {
    fn strikes(&self) -> impl Iterator<Item = (Fault, usize, Duration)> {
        let nodes =
            self.nodes.iter().map(|(target, (fault, length))| (Fault::Node(*fault), *target, *length));
        let replicas =
            self.replicas.iter().map(|(target, (fault, length))| (Fault::Replica(*fault), *target, *length));
        nodes.chain(replicas).chain(self.postgres.map(|(fault, length)| (Fault::Postgres(fault), 0, length)))
    }

    pub fn kinds(&self) -> impl Iterator<Item = String> {
        self.strikes().map(|(fault, _, _)| format!("{fault:?}"))
    }

    /// Returns when every fault has been undone.
    pub async fn play(&self, cluster: &mut Cluster) {
        let Cluster { nodes, replicas, database, api, .. } = cluster;
        let on_nodes = nodes.iter_mut().enumerate().filter_map(|(index, node)| {
            self.nodes.get(&index).map(|(fault, length)| fault.strike(node, *length, api))
        });
        let on_replicas = replicas.iter_mut().enumerate().filter_map(|(index, replica)| {
            self.replicas.get(&index).map(|(fault, length)| fault.strike(replica, *length))
        });
        let on_postgres = self.postgres.map(|(fault, length)| fault.strike(database, length));
        tokio::join!(join_all(on_nodes), join_all(on_replicas), join_all(on_postgres));
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.strikes()
            .try_for_each(|(fault, target, length)| write!(f, "{fault:?} on {target} for {length:.1?}.  "))
    }
}

impl ReplicaFault {
    async fn strike(self, replica: &mut Replica, length: Duration) {
        match self {
            Self::Kill => replica.process.kill().await,
            Self::Freeze => replica.process.freeze(),
            Self::CutFromPostgres => replica.links.iter().for_each(|link| link.set(ProxyMode::Silent)),
            Self::LosePostgresReplies => {
                replica.links.iter().for_each(|link| link.set(ProxyMode::LosesReplies))
            }
        }
        sleep(length).await;
        match self {
            Self::Kill => replica.process.revive(),
            Self::Freeze => replica.process.thaw(),
            Self::CutFromPostgres | Self::LosePostgresReplies => {
                replica.links.iter().for_each(|link| link.set(ProxyMode::Open))
            }
        }
    }
}

impl PostgresFault {
    async fn strike(self, database: &mut Database, length: Duration) {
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
