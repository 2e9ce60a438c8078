//! Tells users why their queued work waits.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cfleet_api::{Instance, Node, State, SweepState};
use cfleet_service::lock;
use chrono::SecondsFormat;

use super::{Caller, Result, Service};
use crate::decide::outlook::Outlook;
use crate::store::{self, Listed, Store};

/// Fewer nodes are quick enough to read for each request.
const MANY_NODES: usize = 200;
const RENEWED_AFTER: Duration = Duration::from_secs(2);
const TOO_OLD_AFTER: Duration = Duration::from_secs(10);

impl Service {
    pub(super) async fn outlook(&self, caller: &Caller) -> Result<Outlook> {
        let store = &self.store;
        let (cluster, nodes, active) =
            tokio::try_join!(store.cluster(), self.survey.nodes(store), store.active_by_kind(caller.id()))?;
        Ok(Outlook {
            is_held: cluster.held_since.is_some(),
            nodes,
            active: active.into_iter().collect(),
            limits: self.settings.user_limits,
        })
    }

    /// Says why each queued instance waits.
    pub(super) async fn explained(&self, caller: &Caller, listed: Vec<Listed>) -> Result<Vec<Instance>> {
        if listed.iter().all(|listed| listed.instance.state != State::Queued) {
            return Ok(listed.into_iter().map(|listed| listed.instance).collect());
        }
        let (outlook, mut reasons) = (self.outlook(caller).await?, HashMap::new());
        let explain = |Listed { mut instance, demand, paused_until, sweep_state }| {
            if instance.state == State::Queued {
                instance.wait_reason = Some(match (paused_until.filter(|_| !outlook.is_held), sweep_state) {
                    (Some(due), _) => format!(
                        "Pausing after a crash until {}",
                        due.to_rfc3339_opts(SecondsFormat::Secs, true)
                    ),
                    (_, Some(state)) if state != SweepState::Running => format!("Its sweep is {state}"),
                    _ => reasons.entry(demand).or_insert_with_key(|demand| outlook.explain(demand)).clone(),
                });
            }
            instance
        };
        Ok(listed.into_iter().map(explain).collect())
    }
}

/// A large cluster's nodes as they were a moment ago. Only explanations go by it, never placement.
#[derive(Default)]
pub(super) struct Survey {
    latest: Mutex<Option<(Instant, Arc<[Node]>)>>,
    is_renewing: AtomicBool,
}

impl Survey {
    async fn nodes(self: &Arc<Self>, store: &Arc<Store>) -> store::Result<Arc<[Node]>> {
        let latest = lock(&self.latest).clone().filter(|(at, _)| at.elapsed() < TOO_OLD_AFTER);
        let Some((at, nodes)) = latest else { return self.take(store).await };
        if at.elapsed() > RENEWED_AFTER && !self.is_renewing.swap(true, Ordering::Relaxed) {
            let (survey, store) = (self.clone(), store.clone());
            tokio::spawn(async move {
                survey.take(&store).await.ok();
                survey.is_renewing.store(false, Ordering::Relaxed);
            });
        }
        Ok(nodes)
    }

    async fn take(&self, store: &Store) -> store::Result<Arc<[Node]>> {
        let (at, nodes) = (Instant::now(), Arc::<[Node]>::from(store.nodes().await?));
        *lock(&self.latest) = (nodes.len() >= MANY_NODES).then(|| (at, nodes.clone()));
        Ok(nodes)
    }
}
