//! The cluster as a whole: its events, its hold and its health.

use std::time::Duration;

use cfleet_api_types::{Cluster, ClusterStatus, Event, EventFilter, Page, PageQuery, Scope, Versioned};
use cfleet_runtime::metrics::gauge;
use prometheus_client::registry::Registry;
use tokio::time::timeout;

use super::{Caller, Result, Service, page_cursor};
use crate::{metrics, store};

const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

impl Service {
    pub async fn events(
        &self,
        caller: &Caller,
        filter: &EventFilter,
        page: &PageQuery,
    ) -> Result<Page<Event>> {
        let reader = store::EventReader {
            user: caller.id(),
            with_cluster: caller.is_admin(),
            with_nodes: self.node_access(caller).sees_nodes(),
            has_exact_kinds: !caller.is_of_first_version(),
        };
        let events = self.store.events(reader, filter, page_cursor(page)?).await?;
        Ok(events.in_version(caller.version))
    }

    pub async fn cluster(&self, _: &Caller) -> Result<Cluster> {
        Ok(self.store.cluster().await?)
    }

    /// Stops all placement and copying in the cluster. Containers keep running.
    pub async fn hold(&self, caller: &Caller) -> Result<Cluster> {
        self.permit(caller, Scope::Admin, "Hold placement").await?;
        self.store.set_held(true).await?;
        self.cluster(caller).await
    }

    /// Ends the hold.
    pub async fn resume(&self, caller: &Caller) -> Result<Cluster> {
        self.permit(caller, Scope::Admin, "Resume placement").await?;
        self.store.set_held(false).await?;
        self.cluster(caller).await
    }

    /// Fails unless Postgres answers this replica promptly.
    pub async fn check_readiness(&self) -> Result<()> {
        let checked = timeout(CHECK_TIMEOUT, self.store.check_connection()).await;
        Ok(checked.unwrap_or_else(|_| Err(store::Error::Unavailable("it is slow to answer".into())))?)
    }

    pub async fn status(&self, caller: &Caller) -> Result<ClusterStatus> {
        caller.must_be_admin()?;
        let mut status = self.cluster_status().await?;
        if !self.node_access(caller).sees_nodes() {
            status.nodes = None;
        }
        Ok(status)
    }

    async fn cluster_status(&self) -> store::Result<ClusterStatus> {
        let (status, nodes) = tokio::try_join!(self.store.status(), self.node_counts.get(&self.store))?;
        Ok(ClusterStatus { nodes: Some(nodes), ..status })
    }

    /// Returns the loops that only a restart of this replica could mend.
    pub fn stuck_loops(&self) -> Vec<&'static str> {
        self.context.loops.stuck()
    }

    /// Returns the metrics for Prometheus. Those of the whole cluster are left out while Postgres is unavailable.
    pub async fn gather_metrics(&self) -> Registry {
        let mut registry = Registry::with_prefix("cfleet");
        self.context.loops.register(&mut registry);
        self.context.metrics.register(self.store.pool_status(), &mut registry);
        if let Some(certificates) = &self.context.certificates.served {
            certificates.register(&mut registry);
        }
        let cluster_status = async {
            tokio::try_join!(self.cluster_status(), self.store.dead_rows_by_table(), self.pool_states())
        };
        let cluster_status = timeout(CHECK_TIMEOUT, cluster_status).await.ok().and_then(store::Result::ok);
        registry.register(
            "postgres_up",
            "Whether Postgres answers this replica",
            gauge(cluster_status.is_some()),
        );
        if let Some((status, dead_rows, pools)) = cluster_status {
            metrics::register_pools(&pools, &mut registry);
            metrics::register_cluster(status, dead_rows, &mut registry);
        }
        registry
    }
}
