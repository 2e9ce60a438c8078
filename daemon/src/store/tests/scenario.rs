//! A cluster with one user, whose nodes exist only as the heartbeats that a test sends for them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cfleet_api_types::{EventKind, Instance, OnNodeLoss, Origin};
use cfleet_protocol::{Heartbeat, Phase};
use cfleet_types::{AgentId, AttemptId, Capability, InstanceId, Kind, NodeId, Secret, SessionId, UserId};
use chrono::Utc;
use postgres_types::FromSqlOwned;
use serde_json::json;
use tokio_postgres::Client;

use super::fixture::Fixture;
use crate::decide::admission::Admission;
use crate::decide::definition::{Definition, Submission};
use crate::decide::lifecycle::{LifecycleInput, Loss};
use crate::decide::placement::Requirements;
use crate::decide::snapshot::Policy;
use crate::decide::spec::{Spec, Work};
use crate::settings::UserLimits;
use crate::store::registration::HeartbeatResult;
use crate::store::{Outcome, Store};

/// A lease of this length never ends by itself during a test.
const LEASE: Duration = Duration::from_secs(3600);

pub struct Scenario {
    pub store: Store,
    pub user: UserId,
    /// The test's own connection, with which it looks at the tables and moves times into the past.
    client: Client,
    pub fixture: Fixture,
}

pub struct TestNode {
    pub id: NodeId,
    /// The node's heartbeat, with an empty inventory.
    pub heartbeat: Heartbeat,
    pub secret: Secret,
}

/// An instance with one of its attempts.
#[derive(Clone, Copy)]
pub struct Placed {
    pub instance: InstanceId,
    pub attempt: AttemptId,
}

impl Scenario {
    pub async fn start() -> Self {
        let fixture = Fixture::start().await;
        let client = fixture.connect().await;
        let scenario = Self { store: fixture.store.clone(), user: UserId::random(), client, fixture };
        let user = scenario.user;
        scenario
            .execute(&format!(
                "insert into users (id, email, password_hash, role) values ('{user}', 'a@example.com', '', 'owner')"
            ))
            .await;
        scenario
    }

    pub async fn execute(&self, statements: &str) {
        self.client.batch_execute(statements).await.unwrap();
    }

    /// Returns the one value that the query yields.
    pub async fn value<T: FromSqlOwned>(&self, query: &str) -> T {
        self.client.query_one(query, &[]).await.unwrap().get(0)
    }

    /// Registers a node that can run fenced attempts.
    pub async fn add_node(&self, name: &str, slots: i32) -> TestNode {
        let heartbeat: Heartbeat = serde_json::from_value(json!({
            "name": name,
            "baseUrl": format!("https://{name}.invalid"),
            "mode": "Mixed",
            "maxInstances": slots,
            "protocolVersion": 1,
            "cfleet": {
                "agentId": AgentId::random(),
                "sessionId": SessionId::random(),
                "version": "1.2.3",
                "capabilities": [Capability::Fence, Capability::Home],
                "imagePrefixes": [],
                "labels": ["fast"],
                "memoryMib": 4096,
                "clock": Utc::now(),
                "inventory": {},
            },
        }))
        .unwrap();
        let secret = Secret::from(format!("the secret of {name}").as_str());
        self.store.register(&heartbeat, &secret, None).await.unwrap();
        let id = self.store.find_node(&heartbeat.name).await.unwrap().unwrap().id;
        TestNode { id, heartbeat, secret }
    }

    /// Sends a heartbeat which says that these attempts are running.
    pub async fn heartbeat(&self, node: &TestNode, running: &[AttemptId]) -> HeartbeatResult {
        let mut heartbeat = node.heartbeat.clone();
        heartbeat.cfleet.as_mut().unwrap().inventory =
            running.iter().map(|id| (*id, Phase::Running)).collect();
        self.send(node, &heartbeat).await
    }

    pub async fn send(&self, node: &TestNode, heartbeat: &Heartbeat) -> HeartbeatResult {
        let stored = self.store.find_node(&heartbeat.name).await.unwrap().unwrap();
        self.store
            .record_heartbeat(&stored, Admission::Refresh, heartbeat, &node.secret, LEASE)
            .await
            .unwrap()
            .unwrap()
    }

    pub fn submission(&self, kind: Kind) -> Submission {
        let definition = Definition {
            requirements: Requirements {
                kind,
                image: "example/bot:1".parse().unwrap(),
                needs: Vec::new(),
                labels: Vec::new(),
                memory_mib: 0,
            },
            priority: 0,
            policy: Policy { retries: 0, on_node_loss: OnNodeLoss::Fail, restart: None, time_limit: None },
            cbot: None,
            spec: Spec {
                work: Work::Plain { args: Vec::new(), files: BTreeMap::new() },
                env: BTreeMap::new(),
                memory_mib: None,
                pull: false,
                secret_parameters: BTreeSet::new(),
            },
            schedule: None,
            group: None,
        };
        Submission::new(self.user, definition)
    }

    /// Returns a run that is fenced, and starts elsewhere if its node is lost.
    pub fn failover_run(&self) -> Submission {
        let mut submission = self.submission(Kind::Run);
        submission.definition.requirements.needs.push(Capability::Fence);
        submission.definition.policy.on_node_loss = OnNodeLoss::Failover;
        submission
    }

    pub async fn submit(&self, submission: Submission) -> InstanceId {
        let id = InstanceId::random();
        self.store.submit(id, submission).await.unwrap();
        id
    }

    pub async fn place(&self) -> Vec<AttemptId> {
        self.store.place(UserLimits::default()).await.unwrap()
    }

    /// Submits an instance and places it, which leaves it starting.
    pub async fn submit_and_place(&self, submission: Submission) -> Placed {
        let instance = self.submit(submission).await;
        let [attempt] = self.place().await[..] else {
            panic!("exactly one instance should have been placed")
        };
        Placed { instance, attempt }
    }

    /// Submits an instance and takes it as far as running.
    pub async fn run(&self, submission: Submission) -> Placed {
        let placed = self.submit_and_place(submission).await;
        let (attempt, ..) = self.store.start_spec(placed.attempt).await.unwrap().unwrap();
        assert!(self.store.mark_running(&attempt).await.unwrap());
        placed
    }

    pub async fn record(&self, placed: Placed, input: LifecycleInput) -> Outcome {
        self.store.record(placed.instance, Some(placed.attempt), &input).await.unwrap()
    }

    /// Makes every node silent for a day, and returns the loss that the monitor then finds for the only attempt.
    pub async fn lose_nodes(&self) -> Loss {
        let origins = [Origin::Discovered];
        let timers = self.fixture.settings.timers;
        self.store.record_listening(&origins, timers).await.unwrap();
        self.execute(
            "update listening set since = now() - interval '1 day';
             update nodes set last_seen_at = now() - interval '1 day', created_at = now() - interval '1 day'",
        )
        .await;
        self.store.mark_silent_nodes(&origins, timers).await.unwrap();
        let stranded = self.store.stranded_attempts(&origins, timers).await.unwrap();
        assert_eq!(stranded.len(), 1);
        stranded[0].loss
    }

    pub async fn instance(&self, id: InstanceId) -> Instance {
        self.store.instance(self.user, id).await.unwrap().unwrap().instance
    }

    pub async fn count_events(&self, kind: EventKind) -> i64 {
        self.value(&format!("select count(*) from events where coalesce(exact_kind, kind) = '{kind}'")).await
    }
}
