//! A host's traffic with Postgres: it reads the profile's settings, and writes the journal and its report.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::BrokerAccount;
use cfleet_copy_engine::{Destination, Input, Party, PathTag};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::mailbox::{Failure, Mailbox, Message, Settings, Write};
use crate::context::Context;
use crate::store::{self, AssignedDestination, Assignment, LeaseToken, Report, Store};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// The least time from one report until the next is begun.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

/// Reads the profile with its open journal entries and its tokens. It fails if another host has taken over.
pub async fn read_settings(store: &Store, lease_token: LeaseToken) -> Result<Settings, Failure> {
    // The state is taken before the read, so that a break during the read voids the confirmation.
    let connection = *store.connection_state().borrow();
    let Assignment { revision, state, source, destinations: assigned, depends_on_lock } =
        store.assignment(lease_token).await?.ok_or(Failure::Superseded)?;
    let journal = store.open_entries(lease_token.profile).await?;
    let mut tokens = store.tokens_of_profile(lease_token.profile).await?;
    let mut with_tokens = |account: BrokerAccount| {
        let missing = || Err(store::Error::Failed("the account is not linked".into()));
        let stored = tokens.remove(&account.id).unwrap_or_else(missing);
        (account, stored)
    };
    let mut accounts = BTreeMap::new();
    let mut destinations = Vec::new();
    for AssignedDestination { id, account, rules, state, since, watch, watch_epoch } in assigned {
        let path = PathTag::of(source.trader_id, account.trader_id);
        destinations.push(Destination { id, path, rules, mode: state, since, watch, watch_epoch });
        accounts.insert(Party::Destination(id), with_tokens(account));
    }
    accounts.insert(Party::Source, with_tokens(source));
    let confirms = (connection.is_up || !depends_on_lock).then_some(connection);
    Ok(Settings { revision, mode: state, destinations, journal, accounts, confirms })
}

/// Reads the settings again whenever that is asked for, and until that has confirmed the host.
pub async fn follow_settings(
    context: Arc<Context>,
    lease_token: LeaseToken,
    wanted: Arc<Notify>,
    host: Mailbox,
) {
    loop {
        wanted.notified().await;
        match read_settings(&context.store, lease_token).await {
            Ok(settings) => {
                let is_confirmed = settings.confirms.is_some();
                host.post(Message::Settings(Box::new(settings)));
                if !is_confirmed {
                    sleep(RETRY_PAUSE).await;
                    wanted.notify_one();
                }
            }
            Err(Failure::Store(error)) if error.is_transient() => {
                sleep(RETRY_PAUSE).await;
                wanted.notify_one();
            }
            Err(failure) => return host.post(Message::Failed(failure)),
        }
    }
}

/// Writes a batch, and posts the outcome. Transient failures are retried for as long as the host lives.
pub async fn save(context: Arc<Context>, lease_token: LeaseToken, write: Write, host: Mailbox) {
    let outcome = loop {
        match try_to_save(&context.store, lease_token, &write).await {
            Ok(SaveOutcome::Saved) => break Message::Input(Input::Saved),
            Ok(SaveOutcome::Outdated) => break Message::Outdated(write),
            Err(Failure::Store(error)) if error.is_transient() => sleep(RETRY_PAUSE).await,
            Err(failure) => break Message::Failed(failure),
        }
    };
    host.post(outcome);
}

/// How one try at saving has ended, if the host may go on.
enum SaveOutcome {
    Saved,
    /// The profile has been changed, and the host has to read it before it writes again.
    Outdated,
}

async fn try_to_save(store: &Store, lease_token: LeaseToken, write: &Write) -> Result<SaveOutcome, Failure> {
    if store.write_journal(lease_token, write.revision, write.id, &write.batch).await? {
        return Ok(SaveOutcome::Saved);
    }
    if store.revision_for_token(lease_token).await?.is_some_and(|revision| revision != write.revision) {
        return Ok(SaveOutcome::Outdated);
    }
    // This host may know of copies whose trades the new host has retired, so that one has to load them again.
    store.reopen_trades(&write.batch.entries).await?;
    Err(Failure::Superseded)
}

/// Stores the host's latest report whenever it changes.
pub async fn publish(context: Arc<Context>, lease_token: LeaseToken, mut reports: watch::Receiver<Report>) {
    while reports.changed().await.is_ok() {
        let report = reports.borrow_and_update().clone();
        if context.store.publish_report(lease_token, &report).await.is_err() {
            reports.mark_changed();
        }
        sleep(REPORT_INTERVAL).await;
    }
}
