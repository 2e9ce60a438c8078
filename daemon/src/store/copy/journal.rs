//! The journal of copied orders. Its unique key and the host's lease token keep an order from being sent twice.

use cfleet_api_types::{EventKind, JournalEntry, JournalFilter, Page, ProfileId};
use cfleet_copy_engine::{Alert, AlertKind, Batch, DestinationId, Entry, Party, Status};
use postgres_types::Json;
use serde::Serialize;
use tokio_postgres::Row;
use uuid::Uuid;

use super::hosting::{LeaseToken, MATCHES_TOKEN};
use crate::store::database::{FromRow, from_row, json, sql};
use crate::store::{PageCursor, Result, Store};

const ENTRIES: &str = include_str!("../sql/copy_journal/read_entries.sql");
const WRITE_ENTRIES: &str = include_str!("../sql/copy_journal/write_entries.sql");
const REPORT_FAILURES: &str = include_str!("../sql/copy_journal/report_failures.sql");
const WRITE_GUARD_STATES: &str = include_str!("../sql/copy_journal/write_guard_states.sql");
const REPORT_ALERTS: &str = include_str!("../sql/copy_journal/report_alerts.sql");
/// The end of a statement that begins with [`WRITE_ENTRIES`]. It yields a [`WriteOutcome`].
const OUTCOME: &str =
    "select exists (select from permitted) as is_permitted, count(*) as entries_written from written";

struct WriteOutcome {
    is_permitted: bool,
    entries_written: i64,
}

from_row!(WriteOutcome { is_permitted, entries_written });

/// An alert in the form that [`REPORT_ALERTS`] reads.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct AlertRow<'a> {
    kind: EventKind,
    /// Whether the alert is about the source account, apart from any destinations.
    has_source: bool,
    destinations: Vec<DestinationId>,
    message: &'a str,
}

impl<'a> From<&'a Alert> for AlertRow<'a> {
    fn from(Alert { kind, parties, message }: &'a Alert) -> Self {
        let kind = match kind {
            AlertKind::Mismatch => EventKind::CopyMismatch,
            AlertKind::Unreadable => EventKind::CopyUnreadable,
            AlertKind::ReadableAgain => EventKind::CopyRecovered,
        };
        let destinations = parties.iter().filter_map(|party| match party {
            Party::Source => None,
            Party::Destination(id) => Some(*id),
        });
        let has_source = parties.contains(&Party::Source);
        Self { kind, has_source, destinations: destinations.collect(), message }
    }
}

impl FromRow for JournalEntry {
    fn from_row(row: &Row) -> Result<Self> {
        let entry: Entry = json(row, "entry")?;
        Ok(Self {
            id: row.try_get("id")?,
            at: entry.at,
            destination_id: entry.destination,
            account: row.try_get("account")?,
            source_position: entry.trade,
            key: entry.key.map(|key| key.to_string()),
            action: entry.action,
            status: entry.status,
            cause: entry.cause,
            side: entry.side,
            source_volume: entry.source_volume.units(),
            volume: entry.volume.units(),
            lots: entry.lots(),
            source_price: entry.source_price,
            price: entry.price,
            slippage: entry.slippage(),
            latency_ms: entry.latency().map(|latency| latency.num_milliseconds()),
            reason: entry.reason,
            symbol: entry.symbol,
        })
    }
}

impl Store {
    /// Stores a batch of a host's decisions. The host may send the batch's orders only if this returns true.
    ///
    /// It writes nothing and returns false unless the token is current, the lease has not expired, the profile is at
    /// `revision`, and every entry is newer than the stored one. `write_id` must be the same for each try of one batch,
    /// which makes a repeat harmless.
    pub async fn write_journal(
        &self,
        token: LeaseToken,
        revision: i64,
        write_id: Uuid,
        Batch { entries, watches, alerts }: &Batch,
    ) -> Result<bool> {
        let LeaseToken { profile, holder, generation } = token;
        let keys = Vec::from_iter(entries.iter().map(|entry| entry.key.map(|key| key.to_string())));
        // Setting up a step costs Postgres time even if it finds nothing to do, and orders wait for this write.
        let has_only_new_orders = watches.is_empty()
            && alerts.is_empty()
            && entries.iter().all(|entry| entry.status == Status::Sending);
        let statement = if has_only_new_orders {
            sql!(
                "with {WRITE_ENTRIES} {OUTCOME}" with [WRITE_ENTRIES, MATCHES_TOKEN, OUTCOME],
                profile,
                holder,
                generation,
                revision,
                write_id,
                keys,
                entries = Json(entries),
            )
        } else {
            sql!(
                "with {WRITE_ENTRIES}, {REPORT_FAILURES}, {WRITE_GUARD_STATES}, {REPORT_ALERTS} {OUTCOME}"
                    with [WRITE_ENTRIES, MATCHES_TOKEN, REPORT_FAILURES, WRITE_GUARD_STATES, REPORT_ALERTS, OUTCOME],
                profile,
                holder,
                generation,
                revision,
                write_id,
                keys,
                entries = Json(entries),
                guard_changes = Json(watches),
                alerts = Json(Vec::from_iter(alerts.iter().map(AlertRow::from))),
            )
        };
        let outcome: WriteOutcome = statement.prepared().one(&self.db).await?;
        Ok(outcome.is_permitted && outcome.entries_written == entries.len() as i64)
    }

    /// Makes the next host load the trades of a refused write, in case they were retired too soon.
    pub async fn reopen_trades(&self, entries: &[Entry]) -> Result<()> {
        sql!(file "../sql/copy_journal/reopen_trades.sql", entries = Json(entries)).execute(&self.db).await
    }

    /// Returns the entries that a new host must know, which are those of unfinished trades, oldest first.
    pub async fn open_entries(&self, profile: ProfileId) -> Result<Vec<Entry>> {
        let entries = sql!(
            "select entry from ({ENTRIES}) entries where not is_retired and deleted_at is null order by id"
                with [ENTRIES],
            profile,
        )
        .column(&self.db)
        .await?;
        Ok(entries.into_iter().map(|Json(entry)| entry).collect())
    }

    /// Lists the profile's entries, including those of deleted destinations.
    pub async fn journal(
        &self,
        profile: ProfileId,
        filter: &JournalFilter,
        cursor: PageCursor,
    ) -> Result<Page<JournalEntry>> {
        let JournalFilter { destination_id, status, action, source_position } = filter;
        let rows = sql!(
            file "../sql/copy_journal/list.sql" with [ENTRIES],
            profile,
            before = cursor.before,
            limit = cursor.fetch_limit(),
            destination_id,
            status,
            action,
            source_position,
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }

    /// Records that a person has given up waiting for an order. Returns false unless its entry is in doubt.
    pub async fn dismiss_entry(&self, profile: ProfileId, entry: i64) -> Result<bool> {
        let dismissed =
            sql!(file "../sql/copy_journal/dismiss.sql", profile, entry).count_changes(&self.db).await?;
        Ok(dismissed > 0)
    }
}
