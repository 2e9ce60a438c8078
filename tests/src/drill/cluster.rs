//! Three replicas, three nodes with an engine each, and Postgres with a synchronous standby.

use std::net::SocketAddr;

use super::judge::{Lifetime, Recorder};
use crate::{Api, Disk, Engine, FAST_TIMERS, Postgres, Process, Proxy, Rig, Settings, until};

/// The cluster has this many replicas, and as many nodes.
pub const SIZE: usize = 3;
/// Each node runs at most this many containers.
pub const SLOTS: usize = 3;

/// This node's calls come through the connections that it opens itself.
const OUTBOUND_NODE: &str = "n2";
/// The protection against floods is all but off, so that each end can be matched with its notification.
const UNLIMITED_NOTIFICATIONS: Settings = &[("notifications.quiet_period", "1s")];

/// Everything that faults are injected into. The fields are dropped in this order.
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub replicas: Vec<Replica>,
    pub database: Database,
    pub api: Api,
}

/// An agent with its own Docker engine and disk, and with proxies on all of its connections.
pub struct Node {
    pub name: String,
    pub agent: Process,
    /// The proxies through which the agent reaches the replicas, one for each.
    pub to_replicas: Vec<Proxy>,
    /// The proxy through which the replicas reach the agent.
    pub to_agent: Proxy,
    pub recorder: Recorder,
    pub engine: Engine,
    pub disk: Disk,
}

/// A coordinator that reaches Postgres through proxies.
pub struct Replica {
    pub process: Process,
    pub address: SocketAddr,
    /// The proxies through which the replica reaches the Postgres servers, one for each.
    pub to_postgres: Vec<Proxy>,
}

/// The two Postgres servers, in the roles that they have now.
pub struct Database {
    pub primary: Postgres,
    pub standby: Postgres,
}

impl Cluster {
    pub async fn start(rig: &Rig) -> (Self, Api) {
        let primary = Postgres::create(&rig.path("postgres-a"), rig.address()).await;
        primary.set("synchronous_standby_names", "*").await;
        let standby = Postgres::standby_of(primary.address, &rig.path("postgres-b"), rig.address()).await;
        let mut replicas = Vec::new();
        for _ in 0..SIZE {
            let address = rig.address();
            let to_postgres = vec![rig.proxy(primary.address).await, rig.proxy(standby.address).await];
            let url = Postgres::url_via(&[to_postgres[0].address, to_postgres[1].address]);
            let process = rig.cfleetd(
                &["serve"],
                address,
                &[FAST_TIMERS, UNLIMITED_NOTIFICATIONS, &[("database.url", &url)]].concat(),
            );
            replicas.push(Replica { process, address, to_postgres });
        }
        let api = Api::log_in(&format!("http://{}", replicas[0].address)).await;
        api.add_cbot().await;
        let mut nodes = Vec::new();
        for number in 0..SIZE {
            nodes.push(
                Node::start(rig, format!("n{number}"), replicas.iter().cycle().skip(number).take(SIZE)).await,
            );
            api.node(&nodes[number].name).await;
        }
        (Self { nodes, replicas, database: Database { primary, standby }, api: api.clone() }, api)
    }

    pub fn replica_urls(&self) -> Vec<String> {
        self.replicas.iter().map(|replica| format!("http://{}", replica.address)).collect()
    }

    /// Returns the lifetimes of all containers that have run so far, on all nodes.
    pub async fn lifetimes(&self) -> Vec<Lifetime> {
        for node in &self.nodes {
            node.recorder.catch_up(&node.engine).await;
        }
        self.nodes.iter().flat_map(|node| node.recorder.lifetimes()).collect()
    }

    /// Returns a line for each service that has panicked or exited by itself.
    pub fn crash_reports(&mut self) -> Vec<String> {
        let processes = self
            .nodes
            .iter_mut()
            .map(|node| &mut node.agent)
            .chain(self.replicas.iter_mut().map(|replica| &mut replica.process));
        processes.filter_map(Process::crash_report).collect()
    }
}

impl Node {
    async fn start(rig: &Rig, name: String, replicas: impl Iterator<Item = &Replica>) -> Self {
        let disk = Disk::mount(rig.path(&name)).await;
        let engine = Engine::start(&rig.path(&format!("{name}-docker"))).await;
        engine.load_stand_in().await;
        let recorder = Recorder::start(&name, &engine).await;
        let mut to_replicas = Vec::new();
        for replica in replicas {
            to_replicas.push(rig.proxy(replica.address).await);
        }
        let address = rig.address();
        let to_agent = rig.proxy(address).await;
        let main_url = to_replicas.iter().map(Proxy::url).collect::<Vec<_>>().join(",");
        let settings = [
            ("advertise_url", &*to_agent.url()),
            ("max_instances", &*SLOTS.to_string()),
            ("min_free_disk_mib", "4"),
            ("connect", if name == OUTBOUND_NODE { "outbound" } else { "inbound" }),
            ("DOCKER_HOST", &*engine.docker_host()),
        ];
        let agent = rig.agent_at(&name, address, &main_url, &settings);
        Self { name, agent, to_replicas, to_agent, recorder, engine, disk }
    }
}

impl Database {
    /// Promotes the standby. The old primary is dead before that, and comes back as the new standby.
    pub async fn fail_over(&mut self) {
        let synchronous = "select count(*) from pg_stat_replication where sync_state = 'sync'";
        until("the standby is synchronous", async || self.primary.query(synchronous).await == "1").await;
        self.primary.crash().await;
        assert_eq!(self.standby.query("select pg_promote()").await, "t");
        std::mem::swap(&mut self.primary, &mut self.standby);
        self.standby =
            Postgres::standby_of(self.primary.address, &self.standby.folder, self.standby.address).await;
    }
}
