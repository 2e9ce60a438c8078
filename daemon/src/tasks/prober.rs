//! Polls manual nodes, and nodes that a call has failed on.

use std::sync::Arc;
use std::time::Duration;

use cfleet_types::NodeId;

use crate::agents::Endpoint;
use crate::service::Service;
use crate::store::Result;

const FAULT_PERIOD: Duration = Duration::from_secs(2);

pub async fn probe_due(service: Arc<Service>) -> Result<Duration> {
    let period = service.settings.timers.heartbeat_interval;
    for (node, endpoint) in service.store.claim_probes(period, FAULT_PERIOD).await? {
        let service = service.clone();
        tokio::spawn(async move {
            if let Err(error) = probe(&service, node, endpoint).await {
                tracing::warn!(%node, "cannot record a probe: {error}");
            }
        });
    }
    Ok(FAULT_PERIOD.min(period / 4))
}

pub async fn probe(service: &Service, node: NodeId, endpoint: Endpoint) -> Result<()> {
    let url = endpoint.base_url.clone();
    match service.agents.at(endpoint).info().await {
        Ok(info) => service.store.record_answer(node, info.cfleet.as_ref()).await,
        Err(error) => service.store.record_fault(node, &format!("Calling {url} failed: {error}")).await,
    }
}
