//! The loop that turns events into notifications, and delivers those from the outbox to webhooks.
//!
//! A webhook gets its notifications in order, each at least once. Its first one is claimed for longer than a request
//! may take, so only one replica sends to it at a time.

use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::Role;
use cfleet_types::{Backoff, HumanDuration};

use crate::context::Context;
use crate::decide::access::NodeAccess;
use crate::store::{Delivery, Result};
use crate::webhooks;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long other replicas leave a delivery to the one that has claimed it.
const CLAIM: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const RETRY_BACKOFF: Backoff = Backoff::new(POLL_INTERVAL, LONGEST_PAUSE);
/// A notification that is older than this is of no use in a chat, so it is not delivered. The console still shows it.
const MAX_AGE: Duration = Duration::from_secs(24 * 3600);

/// Makes one pass, and returns the pause before the next.
pub async fn notify(context: Arc<Context>) -> Result<Duration> {
    let Context { store, settings, .. } = &*context;
    let work = store.notifier_work().await?;
    if work.has_pending_events {
        let sees_nodes = |role: &Role| NodeAccess::of(*role, &settings.branding).sees_nodes();
        let node_roles = Vec::from_iter(Role::ALL.iter().copied().filter(sees_nodes));
        store.create_notifications(settings.notifications.quiet_period, &node_roles).await?;
    }
    if work.has_pending_events || work.has_due_deliveries {
        for delivery in store.claim_deliveries(None, CLAIM).await? {
            tokio::spawn(deliver_in_order(context.clone(), delivery));
        }
    }
    Ok(POLL_INTERVAL)
}

/// Makes the delivery, and goes on to the webhook's next one for as long as there is one that is due.
async fn deliver_in_order(context: Arc<Context>, mut delivery: Delivery) {
    let webhook = delivery.webhook_id;
    loop {
        match deliver_and_claim_next(&context, &delivery).await {
            Ok(Some(next)) => delivery = next,
            Ok(None) => return,
            Err(error) => {
                tracing::warn!(%webhook, "a delivery will be made again: {error}");
                return;
            }
        }
    }
}

async fn deliver_and_claim_next(context: &Context, delivery: &Delivery) -> Result<Option<Delivery>> {
    deliver(context, delivery).await?;
    Ok(context.store.claim_deliveries(Some(delivery.webhook_id), CLAIM).await?.pop())
}

async fn deliver(context: &Context, delivery: &Delivery) -> Result<()> {
    let store = &context.store;
    if delivery.age > MAX_AGE {
        let problem = format!("Notifications older than {} were dropped", HumanDuration(MAX_AGE));
        return store.settle_delivery(delivery, Some(&problem), None).await;
    }
    let Delivery { target, format, notification, .. } = delivery;
    match webhooks::send(target, *format, notification, &context.settings).await {
        Ok(()) => store.settle_delivery(delivery, None, None).await,
        Err(failure) => {
            let backed_off = RETRY_BACKOFF.pause(delivery.tries.unsigned_abs());
            let pause = backed_off.max(failure.retry_after).min(LONGEST_PAUSE);
            let retry_in = if failure.is_transient { Some(pause) } else { None };
            store.settle_delivery(delivery, Some(&failure.reason), retry_in).await
        }
    }
}
