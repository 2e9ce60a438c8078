//! The cluster as a whole: its events, its hold and its health.

use std::time::Duration;

use cfleet_api::{Cluster, Event, EventFilter, Page, PageQuery};
use tokio::time::timeout;

use super::{Caller, Result, Service, window};
use crate::store;

const CHECK_PATIENCE: Duration = Duration::from_secs(2);

impl Service {
    pub async fn events(
        &self,
        caller: &Caller,
        filter: &EventFilter,
        page: &PageQuery,
    ) -> Result<Page<Event>> {
        Ok(self.store.events(caller.id(), caller.is_admin(), filter, window(page)?).await?)
    }

    pub async fn cluster(&self, _: &Caller) -> Result<Cluster> {
        Ok(self.store.cluster().await?)
    }

    pub async fn set_held(&self, caller: &Caller, is_held: bool) -> Result<Cluster> {
        caller.must_be_admin()?;
        self.store.set_held(is_held).await?;
        self.cluster(caller).await
    }

    pub async fn check_readiness(&self) -> Result<()> {
        let checked = timeout(CHECK_PATIENCE, self.store.check_link()).await;
        Ok(checked.unwrap_or_else(|_| Err(store::Error::Unavailable("it is slow to answer".into())))?)
    }

    pub async fn render_metrics(&self) -> String {
        let census = timeout(CHECK_PATIENCE, self.store.census()).await;
        self.metrics.render(self.store.pool_status(), census.ok().and_then(store::Result::ok))
    }
}
