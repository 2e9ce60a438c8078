//! Explains to users why their queued work waits.

use std::collections::HashMap;
use std::sync::Arc;

use cfleet_api_types::{Instance, Node, State, SweepState};
use cfleet_types::{InstanceId, UserId};
use chrono::SecondsFormat;

use crate::decide::snapshot::Trial;
use crate::decide::waiting::{ITS_TURN, WaitExplainer};
use crate::node_cache::NodeCache;
use crate::settings::Settings;
use crate::store::{InstanceRow, Result, Store};

/// Gathers what keeps work waiting, for the lists that users read and for the alerts about runs that wait too long.
pub struct WaitReasons {
    store: Arc<Store>,
    settings: Arc<Settings>,
    nodes: Arc<NodeCache<Arc<[Node]>>>,
}

impl WaitReasons {
    pub fn new(store: Arc<Store>, settings: Arc<Settings>) -> Self {
        Self { store, settings, nodes: NodeCache::new() }
    }

    /// Returns why the instance waits, or `None` unless it is queued.
    pub async fn of_instance(&self, user: UserId, id: InstanceId) -> Result<Option<String>> {
        let found = Vec::from_iter(self.store.instance(user, id).await?);
        Ok(self.explained(user, found).await?.pop().and_then(|instance| instance.wait_reason))
    }

    /// Reads everything that can keep this user's work waiting.
    pub async fn explainer(&self, user: UserId) -> Result<WaitExplainer> {
        let store = &self.store;
        let (cluster, nodes, active) =
            tokio::try_join!(store.cluster(), self.nodes.get(store), store.active_by_kind(user))?;
        let pools = &self.settings.pools;
        let states = if pools.is_empty() { HashMap::new() } else { store.pool_states().await? };
        let prospects = pools.iter().filter_map(|pool| {
            Some(format!(". The pool {} {}", pool.name, states.get(&pool.name)?.prospect(&pool.limits)?))
        });
        Ok(WaitExplainer {
            pool_prospects: prospects.collect(),
            is_over_quota: self.settings.storage.max_user_bytes.is_some()
                && store.is_over_quota(user).await?,
            is_held: cluster.held_since.is_some(),
            nodes,
            active: active.into_iter().collect(),
            limits: self.settings.user_limits,
        })
    }

    /// Returns the instances of these rows, with a `wait_reason` on each one that is queued.
    pub async fn explained(&self, user: UserId, listed: Vec<InstanceRow>) -> Result<Vec<Instance>> {
        if listed.iter().all(|listed| listed.instance.state != State::Queued) {
            return Ok(listed.into_iter().map(|listed| listed.instance).collect());
        }
        let explainer = self.explainer(user).await?;
        // Many instances have the same requirements, and explaining those takes a pass over all nodes.
        let mut reasons = HashMap::new();
        let explain =
            |InstanceRow { mut instance, requirements, paused_until, sweep_state, failed_start, trial }| {
                if instance.state != State::Queued {
                    return instance;
                }
                let reason = if instance.is_outside_schedule()
                    && let Some(change) = instance.next_change_in_words()
                {
                    format!("Outside its schedule; it {change}")
                } else if trial == Some(Trial::Failed) && !explainer.is_held {
                    "Its new revision has failed, and its rollout is about to roll it back".to_owned()
                } else if let Some(due) = paused_until
                    && !explainer.is_held
                {
                    format!(
                        "Pausing before its restart until {}",
                        due.to_rfc3339_opts(SecondsFormat::Secs, true)
                    )
                } else if let Some(state) = sweep_state
                    && state != SweepState::Running
                {
                    format!("Its sweep is {state}")
                } else {
                    let reason = reasons
                        .entry(requirements)
                        .or_insert_with_key(|requirements| explainer.explain(requirements));
                    match failed_start {
                        Some(failure) if reason == ITS_TURN => {
                            format!("Waiting to try again, after a failure on {failure}")
                        }
                        _ => reason.clone(),
                    }
                };
                instance.wait_reason = Some(reason);
                instance
            };
        Ok(listed.into_iter().map(explain).collect())
    }
}
