//! A host's traffic with Postgres: it reads the profile's settings, and writes the journal and its report.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::BrokerAccount;
use cfleet_copy_engine::{Batch, Destination, Entry, Input, Mode, Party, PathTag};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use uuid::Uuid;

use super::host::{Failure, Mailbox, Message};
use crate::context::Context;
use crate::store::{
    self, AssignedDestination, Assignment, ConnectionState, LeaseToken, Report, Store, StoredTokens,
};

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A report locks the row that the journal's writes check, so it waits until a trade has been copied.
const REPORT_PAUSE: Duration = Duration::from_millis(100);
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

/// The profile as it is stored. Reading it also confirms that the host's generation is the latest.
pub struct Settings {
    pub revision: i64,
    pub mode: Mode,
    pub destinations: Vec<Destination>,
    pub journal: Vec<Entry>,
    pub accounts: BTreeMap<Party, (BrokerAccount, store::Result<StoredTokens>)>,
    /// Nobody takes the profile over early while the replica's listening connection stays in this state. It is `None`
    /// if
    /// that connection was down, and others may take that for the replica's death.
    pub confirms: Option<ConnectionState>,
}

/// One batch on its way to the journal.
pub struct Write {
    /// It is the same for each try.
    pub id: Uuid,
    /// The revision of the profile that the host knew.
    pub revision: i64,
    pub batch: Batch,
}

pub async fn read_settings(store: &Store, fence: LeaseToken) -> Result<Settings, Failure> {
    let link = *store.link().borrow();
    let Assignment { revision, state, source, destinations: assigned, depends_on_lock } =
        store.assignment(fence).await?.ok_or(Failure::FencedOff)?;
    let journal = store.open_entries(fence.profile).await?;
    let mut tokens = store.tokens_of_profile(fence.profile).await?;
    let mut with_tokens = |account: BrokerAccount| {
        let missing = || Err(store::Error::Failed("the account is not linked".into()));
        let stored = tokens.remove(&account.id).unwrap_or_else(missing);
        (account, stored)
    };
    let (mut accounts, mut destinations) = (BTreeMap::new(), Vec::new());
    for AssignedDestination { id, account, rules, state, since, watch, watch_epoch } in assigned {
        let path = PathTag::of(source.trader_id, account.trader_id);
        destinations.push(Destination { id, path, rules, mode: state, since, watch, watch_epoch });
        accounts.insert(Party::Destination(id), with_tokens(account));
    }
    accounts.insert(Party::Source, with_tokens(source));
    let confirms = (link.is_up || !depends_on_lock).then_some(link);
    Ok(Settings { revision, mode: state, destinations, journal, accounts, confirms })
}

/// Reads the settings again whenever that is asked for, and until that has confirmed the host.
pub async fn follow_settings(context: Arc<Context>, fence: LeaseToken, wanted: Arc<Notify>, host: Mailbox) {
    loop {
        wanted.notified().await;
        match read_settings(&context.store, fence).await {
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

/// Tries for as long as the host lives.
pub async fn save(context: Arc<Context>, fence: LeaseToken, write: Write, host: Mailbox) {
    host.post(loop {
        match try_to_save(&context.store, fence, &write).await {
            Ok(true) => break Message::Input(Input::Saved),
            Ok(false) => break Message::Outdated(write),
            Err(Failure::Store(error)) if error.is_transient() => sleep(RETRY_PAUSE).await,
            Err(failure) => break Message::Failed(failure),
        }
    });
}

/// Returns false if the profile has been changed, and the host has to read it before it writes again.
async fn try_to_save(store: &Store, fence: LeaseToken, write: &Write) -> Result<bool, Failure> {
    if store.write_journal(fence, write.revision, write.id, &write.batch).await? {
        return Ok(true);
    }
    if store.revision_under(fence).await?.is_some_and(|revision| revision != write.revision) {
        return Ok(false);
    }
    store.reopen_trades(&write.batch.entries).await?;
    Err(Failure::FencedOff)
}

pub async fn publish(context: Arc<Context>, fence: LeaseToken, mut reports: watch::Receiver<Report>) {
    while reports.changed().await.is_ok() {
        sleep(REPORT_PAUSE).await;
        let report = reports.borrow_and_update().clone();
        if context.store.publish_report(fence, &report).await.is_err() {
            reports.mark_changed();
        }
        sleep(REPORT_INTERVAL).await;
    }
}
