//! Asks the cloud whether it is about to take this machine away, so that its work can go elsewhere in time.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cfleet_http_client::root_cause;
use cfleet_runtime::instance_metadata;
use cfleet_runtime::loops::{Loop, LoopSpec};
use cfleet_types::{BaseUrl, one_line};

use crate::node::Node;

/// AWS gives two minutes' notice, and advises asking this often.
const INTERVAL: Duration = Duration::from_secs(5);

struct SpotWatcher<'a> {
    node: &'a Node,
    service: BaseUrl,
}

/// Asks the metadata service at this URL until the returned future is dropped.
pub async fn keep_asking(node: Arc<Node>, service: BaseUrl) -> Infallible {
    node.machine.loops.drive(LoopSpec::named("spot watcher"), SpotWatcher { node: &node, service }).await
}

impl Loop for SpotWatcher<'_> {
    type Error = String;

    async fn pass(&mut self) -> Result<Duration, String> {
        let notice = instance_metadata::read(&self.service, "spot/instance-action").await;
        let notice =
            notice.map_err(|error| format!("cannot ask `spot.metadata_url`: {}", root_cause(&error)))?;
        let had_notice = self.node.has_spot_notice.swap(notice.is_some(), Relaxed);
        if let Some(notice) = notice.filter(|_| !had_notice) {
            tracing::warn!("the cloud is about to take this machine away: {}", one_line(&notice));
            self.node.machine.wake_heartbeat.notify_one();
        }
        Ok(INTERVAL)
    }

    fn retry_pause(&self) -> Duration {
        INTERVAL
    }
}
