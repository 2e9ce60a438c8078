//! The cluster as a whole: its events, its hold and its health.

use std::time::Duration;

use cfleet_api_types::{
    ApiVersion, Cluster, ClusterStatus, Event, EventFilter, Page, PageQuery, Scope, Versioned,
};
use cfleet_runtime::metrics::gauge;
use prometheus_client::registry::Registry;
use tokio::time::timeout;

use super::{Caller, Result, Service, window};
use crate::{metrics, store};

const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

impl Service {
    pub async fn events(
        &self,
        caller: &Caller,
        filter: &EventFilter,
        page: &PageQuery,
    ) -> Result<Page<Event>> {
        Ok(self
            .store
            .events(
                caller.id(),
                caller.is_admin(),
                self.node_access(caller).sees_nodes(),
                filter,
                caller.version > ApiVersion::FIRST,
                window(page)?,
            )
            .await?
            .in_version(caller.version))
    }

    pub async fn cluster(&self, _: &Caller) -> Result<Cluster> {
        Ok(self.store.cluster().await?)
    }

    pub async fn set_held(&self, caller: &Caller, is_held: bool) -> Result<Cluster> {
        self.permit(caller, Scope::Admin, if is_held { "Hold placement" } else { "Resume placement" })
            .await?;
        self.store.set_held(is_held).await?;
        self.cluster(caller).await
    }

    pub async fn check_readiness(&self) -> Result<()> {
        let checked = timeout(CHECK_TIMEOUT, self.store.check_link()).await;
        Ok(checked.unwrap_or_else(|_| Err(store::Error::Unavailable("it is slow to answer".into())))?)
    }

    pub async fn status(&self, caller: &Caller) -> Result<ClusterStatus> {
        caller.must_be_admin()?;
        let status = self.cluster_status().await?;
        Ok(ClusterStatus { nodes: status.nodes.filter(|_| self.node_access(caller).sees_nodes()), ..status })
    }

    async fn cluster_status(&self) -> store::Result<ClusterStatus> {
        let (status, nodes) = tokio::try_join!(self.store.status(), self.node_counts.get(&self.store))?;
        Ok(ClusterStatus { nodes: Some(nodes), ..status })
    }

    /// Returns the loops that only a restart of this replica could mend.
    pub fn stuck_loops(&self) -> Vec<&'static str> {
        self.context.loops.stuck()
    }

    /// The metrics of the whole cluster are left out while Postgres is unavailable.
    pub async fn gather_metrics(&self) -> Registry {
        let mut registry = Registry::with_prefix("cfleet");
        self.context.loops.register(&mut registry);
        self.context.metrics.register(self.store.pool_status(), &mut registry);
        let cluster_status =
            async { tokio::try_join!(self.cluster_status(), self.store.dead_rows_by_table()) };
        let cluster_status = timeout(CHECK_TIMEOUT, cluster_status).await.ok().and_then(store::Result::ok);
        registry.register(
            "postgres_up",
            "Whether Postgres answers this replica",
            gauge(cluster_status.is_some()),
        );
        if let Some((status, dead_rows)) = cluster_status {
            metrics::register_cluster(status, dead_rows, &mut registry);
        }
        registry
    }
}
