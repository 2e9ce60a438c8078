//! From events to notifications, and from the outbox to webhooks.
//!
//! A webhook gets its notifications in order, each at least once. Its first one is claimed for longer
//! than a request may take, so only one replica sends to it at a time.

use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::Role;
use cfleet_types::{Backoff, HumanDuration};

use crate::context::Context;
use crate::decide::access::NodeAccess;
use crate::store::{Delivery, Result};
use crate::webhooks;

const POLL: Duration = Duration::from_secs(1);
const CLAIM: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const RETRY_BACKOFF: Backoff = Backoff::new(POLL, LONGEST_PAUSE);
/// News that is older is of no use in a chat, and stays in the console.
const SHELF_LIFE: Duration = Duration::from_secs(24 * 3600);

pub async fn notify(context: Arc<Context>) -> Result<Duration> {
    let (store, settings) = (&context.store, &context.settings);
    let (has_news, has_due) = store.notification_outlook().await?;
    if has_news {
        let told_of_nodes: Vec<_> = Role::ALL
            .iter()
            .copied()
            .filter(|role| NodeAccess::of(*role, &settings.branding).sees_nodes())
            .collect();
        store.create_notifications(settings.notifications.quiet_period, &told_of_nodes).await?;
    }
    if has_news || has_due {
        for delivery in store.claim_deliveries(None, CLAIM).await? {
            tokio::spawn(deliver_in_turn(context.clone(), delivery));
        }
    }
    Ok(POLL)
}

/// Goes on to the webhook's next notification for as long as there is one that is due.
async fn deliver_in_turn(context: Arc<Context>, first: Delivery) {
    let (webhook, mut next) = (first.webhook_id, Some(first));
    while let Some(delivery) = next {
        let claimed = async {
            deliver(&context, &delivery).await?;
            context.store.claim_deliveries(Some(webhook), CLAIM).await
        };
        next = claimed
            .await
            .inspect_err(|error| tracing::warn!(%webhook, "a delivery will be made again: {error}"))
            .unwrap_or_default()
            .pop();
    }
}

async fn deliver(context: &Context, delivery: &Delivery) -> Result<()> {
    let store = &context.store;
    if delivery.age > SHELF_LIFE {
        return store
            .settle_delivery(
                delivery,
                Some(&format!("Notifications older than {} were dropped", HumanDuration(SHELF_LIFE))),
                None,
            )
            .await;
    }
    let Delivery { target, format, notification, .. } = delivery;
    match webhooks::send(target, *format, notification, &context.settings).await {
        Ok(()) => store.settle_delivery(delivery, None, None).await,
        Err(failure) => {
            let backed_off = RETRY_BACKOFF.pause(delivery.tries.unsigned_abs());
            let pause = backed_off.max(failure.retry_after).min(LONGEST_PAUSE);
            store.settle_delivery(delivery, Some(&failure.reason), failure.may_pass.then_some(pause)).await
        }
    }
}
