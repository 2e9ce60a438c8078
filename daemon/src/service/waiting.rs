//! Tells users why their queued work waits.

use std::collections::HashMap;

use cfleet_api::{Instance, State, SweepState};
use chrono::SecondsFormat;

use super::{Caller, Result, Service};
use crate::decide::outlook::Outlook;
use crate::store::Listed;

impl Service {
    pub(super) async fn outlook(&self, caller: &Caller) -> Result<Outlook> {
        let store = &self.store;
        let (cluster, nodes, active) =
            tokio::try_join!(store.cluster(), self.nodes.get(store), store.active_by_kind(caller.id()))?;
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
