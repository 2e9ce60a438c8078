//! Finds trouble that no single event announces, and tells people of it.

use std::sync::Arc;
use std::time::Duration;

use cfleet_http_client::{Trust, root_cause};
use cfleet_runtime::loops::LoopStatus;
use cfleet_types::HumanDuration;

use crate::context::Context;
use crate::store::Result;

const PING_TIMEOUT: Duration = Duration::from_secs(10);
const QUOTA_INTERVAL: Duration = Duration::from_secs(10);

pub async fn report_trouble(context: Arc<Context>) -> Result<Duration> {
    let (store, settings) = (&context.store, &context.settings);
    store.report_ailments(settings.alert_delay()).await?;
    let limit = settings.health.unhealthy_after;
    for run in store.waiting_runs(limit).await? {
        let reason =
            context.wait_reasons.of_instance(run.user_id, run.id).await?.map(|reason| format!(". {reason}"));
        let message = format!(
            "It has been waiting to start for {}{}",
            HumanDuration(limit),
            reason.unwrap_or_default()
        );
        store.report_wait(&run, &message).await?;
    }
    Ok(settings.timers.check_interval())
}

pub async fn check_quotas(context: Arc<Context>) -> Result<Duration> {
    let (store, quota) = (&context.store, context.settings.storage.max_user_bytes);
    if quota.is_none() {
        store.lift_quotas().await?;
        return Ok(QUOTA_INTERVAL * 6);
    }
    for user in store.users_to_measure().await? {
        store.record_usage(user, store.storage_usage(user, quota).await?).await?;
    }
    Ok(QUOTA_INTERVAL)
}

/// Calls `health.ping_url` only while this replica could notice trouble and tell of it.
pub async fn ping(context: Arc<Context>) -> Result<Duration> {
    let Some(ping) = &context.settings.ping else { return Ok(Duration::from_secs(3600)) };
    context.store.check_link().await?;
    let loops = context.loops.statuses();
    if let Some(LoopStatus { name, .. }) =
        loops.iter().find(|status| status.is_in_trouble() && status.name != super::PINGER.name())
    {
        tracing::warn!("not calling `health.ping_url`, since the {name} is not working");
        return Ok(ping.interval);
    }
    let call = async {
        let request = Trust::System.http_client().build()?.get(ping.url.expose()).timeout(PING_TIMEOUT);
        request.send().await?.error_for_status()
    };
    if let Err(error) = call.await {
        tracing::warn!("cannot call `health.ping_url`: {}", root_cause(&error.without_url()));
    }
    Ok(ping.interval)
}
