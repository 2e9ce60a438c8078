//! Finds trouble that no single event announces, and reports it.

use std::sync::Arc;
use std::time::Duration;

use cfleet_http_client::{Trust, root_cause};
use cfleet_runtime::loops::LoopStatus;
use cfleet_types::HumanDuration;

use crate::context::Context;
use crate::store::Result;

const PING_TIMEOUT: Duration = Duration::from_secs(10);
const QUOTA_INTERVAL: Duration = Duration::from_secs(10);
const NO_QUOTA_INTERVAL: Duration = Duration::from_secs(60);
/// Without a `health.ping_url` the pinger has nothing to do, so it wakes only this often.
const NO_PING_INTERVAL: Duration = Duration::from_secs(3600);
/// A profile without a living host is reported after twice this time, plus at most two of [`HOST_POLL`].
const HOST_TOLERANCE: Duration = Duration::from_secs(9);
const HOST_POLL: Duration = Duration::from_secs(3);
/// Hosting begins after this time even if the report of an outage is still waiting for a frozen replica's lock.
const WAIT_FOR_OUTAGE_REPORT: Duration = Duration::from_secs(1);

/// Reports nodes that are degraded or uncallable, and runs that have waited too long to start.
pub async fn report_trouble(context: Arc<Context>) -> Result<Duration> {
    let store = &context.store;
    let settings = &context.settings;
    store.report_degraded_nodes(settings.alert_delay()).await?;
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

/// Reports the copy profiles that no living replica hosts.
pub async fn report_unattended_profiles(context: Arc<Context>) -> Result<Duration> {
    context.store.report_unattended_profiles(HOST_TOLERANCE).await?;
    Ok(HOST_POLL)
}

/// Reports the copy profiles that lost their host while no replica was running. A replica that starts does this before
/// it takes any over.
pub async fn report_copy_outage(context: Arc<Context>) {
    let report = tokio::spawn(async move {
        if let Err(error) = context.store.report_copy_outage(2 * HOST_TOLERANCE).await {
            tracing::warn!("cannot find out whether copying has been interrupted: {error}");
        }
    });
    tokio::time::timeout(WAIT_FOR_OUTAGE_REPORT, report).await.ok();
}

/// Measures what users store against `storage.max_user_mib`.
pub async fn check_quotas(context: Arc<Context>) -> Result<Duration> {
    let store = &context.store;
    let quota = context.settings.storage.max_user_bytes;
    if quota.is_none() {
        store.lift_quotas().await?;
        return Ok(NO_QUOTA_INTERVAL);
    }
    for user in store.users_to_measure().await? {
        store.record_usage(user, store.storage_usage(user, quota).await?).await?;
    }
    Ok(QUOTA_INTERVAL)
}

/// Calls `health.ping_url`, but only while this replica could notice trouble and report it.
pub async fn ping(context: Arc<Context>) -> Result<Duration> {
    let Some(ping) = &context.settings.ping else { return Ok(NO_PING_INTERVAL) };
    context.store.check_connection().await?;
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
