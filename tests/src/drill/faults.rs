//! The faults, and the seeded order in which they strike.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::sleep;

use super::cluster::{Cluster, Database, Node, Replica, SIZE};
use crate::{Api, Link, Reply, items, shell, until};

#[derive(Debug, Clone, Copy)]
enum Fault {
    Node(NodeFault),
    Replica(ReplicaFault),
    Postgres(PostgresFault),
}

#[derive(Debug, Clone, Copy)]
enum NodeFault {
    Kill,
    Freeze,
    Partition,
    CutHeartbeats,
    CutCalls,
    LoseReplies,
    DelayReplies,
    RestartDocker,
    FillDisk,
    SkewClock,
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

pub const KINDS: usize = 16;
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

impl NodeFault {
    async fn strike(self, node: &mut Node, length: Duration, api: &Api) {
        let links = async |node: &Node, up, down| {
            node.uplinks.iter().for_each(|link| link.set(up));
            node.downlink.set(down);
            sleep(length).await;
            node.uplinks.iter().chain([&node.downlink]).for_each(|link| link.set(Link::Open));
        };
        match self {
            Self::Kill => {
                node.agent.kill().await;
                sleep(length).await;
                node.agent.revive();
            }
            Self::Freeze => {
                node.agent.freeze();
                sleep(length).await;
                node.agent.thaw();
            }
            Self::Partition => links(node, Link::Silent, Link::Silent).await,
            Self::CutHeartbeats => links(node, Link::Silent, Link::Open).await,
            Self::CutCalls => links(node, Link::Open, Link::Silent).await,
            Self::LoseReplies => links(node, Link::LosesReplies, Link::LosesReplies).await,
            Self::DelayReplies => {
                links(node, Link::DelaysReplies(length / 5), Link::DelaysReplies(length / 5)).await
            }
            Self::RestartDocker => {
                node.engine.stop().await;
                sleep(length / 4).await;
                node.engine.restart().await;
                node.recorder.resume(&node.engine).await;
                node.engine.admit_agents();
            }
            Self::FillDisk => {
                let filler = node.disk.0.join("filler");
                shell(&format!("! cat /dev/zero > {}", filler.display())).await;
                tokio::join!(sleep(length), until_problem(api, &node.name, "disk"));
                std::fs::remove_file(filler).unwrap();
            }
            Self::SkewClock => {
                let library = shell("ls /usr/lib/*/faketime/libfaketimeMT.so.1").await;
                node.agent.kill().await;
                node.agent.command.envs([
                    ("LD_PRELOAD", &*library),
                    ("FAKETIME", "+1h"),
                    ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
                ]);
                node.agent.revive();
                tokio::join!(sleep(length), until_problem(api, &node.name, "clock"));
                node.agent.kill().await;
                node.agent.command.env_remove("LD_PRELOAD");
                node.agent.revive();
            }
        }
    }
}

/// The node must say why it takes no work.
async fn until_problem(api: &Api, name: &str, word: &str) {
    until(&format!("{name} reports its {word}"), async || {
        let reply =
            Reply::to(api.request(reqwest::Method::GET, "/api/nodes").timeout(Duration::from_secs(1))).await;
        let has_problem = |node: &Value| node["name"] == name && node["problem"].to_string().contains(word);
        reply.is_ok_and(|reply| reply.status == 200 && items(&reply.ok()).iter().any(has_problem))
    })
    .await;
}

impl ReplicaFault {
    async fn strike(self, replica: &mut Replica, length: Duration) {
        match self {
            Self::Kill => replica.process.kill().await,
            Self::Freeze => replica.process.freeze(),
            Self::CutFromPostgres => replica.links.iter().for_each(|link| link.set(Link::Silent)),
            Self::LosePostgresReplies => replica.links.iter().for_each(|link| link.set(Link::LosesReplies)),
        }
        sleep(length).await;
        match self {
            Self::Kill => replica.process.revive(),
            Self::Freeze => replica.process.thaw(),
            Self::CutFromPostgres | Self::LosePostgresReplies => {
                replica.links.iter().for_each(|link| link.set(Link::Open))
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
