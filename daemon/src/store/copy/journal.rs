//! The journal. Its unique key and its fence are what keep an order from being sent twice.

use cfleet_api_types::{EventKind, JournalEntry, JournalFilter, Page, ProfileId};
use cfleet_copy_engine::{Alert, AlertKind, Batch, Entry, Party, Status};
use postgres_types::Json;
use serde_json::{Value, json};
use tokio_postgres::Row;
use uuid::Uuid;

use super::LeaseToken;
use crate::store::database::{FromRow, json, prepared};
use crate::store::{PageCursor, Result, Store};

/// A person's dismissal is kept apart from the entry, which only the host writes.
const ENTRIES: &str = "
    select j.id, j.id as seq, destination_id, is_retired, deleted_at,
           (select number from broker_accounts where id = account_id) as account,
           case when status = 'inDoubt' and dismissed_at is not null
                then entry || '{\"status\": \"dismissed\"}' else entry end as entry
    from copy_journal j join copy_destinations d on d.id = destination_id where profile_id = $1";

/// It looks each entry up by itself. For a join, Postgres might read the whole journal.
const WRITE: &str = "
    with batch as (
        select (entry->>'destination')::uuid as destination_id, ($5)[place] as key, entry, place
        from jsonb_array_elements($6) with ordinality as entries (entry, place)
    ), fence as materialized (
        select id, user_id, name, source_id from copy_profiles
        where id = $1 and holder = $2 and generation = $3 and revision = $9 and lease_expires_at > clock_timestamp()
          and not exists (select from batch where (
                  select old.entry->'revision' >= batch.entry->'revision' and old.write_id <> $4
                  from copy_journal old where old.destination_id = batch.destination_id and old.key = batch.key))
        for share
    ), written as (
        insert into copy_journal as old (destination_id, key, entry, is_retired, write_id)
        select destination_id, coalesce(key, $4 || '/' || place), entry, key is null or (entry->'isRetired')::boolean, $4
        from fence, batch order by place
        on conflict (destination_id, key) do update
        set entry = excluded.entry, is_retired = excluded.is_retired, write_id = $4,
            -- A partial close that has failed is sent again under the same key, and can then be in doubt anew.
            doubted_at = case excluded.entry->>'status'
                when 'inDoubt' then coalesce(old.doubted_at, now()) when 'sending' then null else old.doubted_at end,
            dismissed_at = case when excluded.entry->>'status' <> 'sending' then old.dismissed_at end
        where old.entry->'revision' < excluded.entry->'revision' or old.write_id = $4
        returning id, destination_id, entry, at, doubted_at
    )";

const ALARMS: &str = "
    alarms as (
        insert into events (kind, message, user_id, profile_id)
        select case when doubted_at = now() then 'copy.inDoubt' else 'copy.closeRefused' end,
               format('Profile %s: journal entry %s, to %s %s on account %s, %s',
                      fence.name, written.id, entry->>'action', entry->>'symbol', a.number,
                      case when doubted_at = now() then format('is in doubt. %s. Check at the broker, and then run `cfleet copy resolve %s %s`',
                                       entry->>'reason', fence.name, written.id)
                           else 'was refused: ' || (entry->>'reason') end),
               fence.user_id, fence.id
        from fence, written join copy_destinations d on d.id = destination_id join broker_accounts a on a.id = account_id
        where doubted_at = now() or written.at = now() and entry @> '{\"action\": \"close\", \"status\": \"rejected\"}'
    )";

const WATCHES: &str = "
    watched as (
        update copy_destinations d set watch = change->'watch', watch_revision = revision
        from fence, jsonb_array_elements($7) change, lateral (select array[$3, (change->'revision')::bigint]) own (revision)
        where d.id = (change->>'destination')::uuid and watch_epoch = (change->'epoch')::int and watch_revision < revision
        returning account_id, change->'alarms' as alarms
    ), guards_alarms as (
        insert into events (kind, message, user_id, profile_id)
        select case when (alarm->'isLockOut')::boolean then 'copy.lockedOut' else 'copy.warning' end,
               format('Profile %s, account %s: %s', fence.name, a.number, alarm->>'message'), fence.user_id, fence.id
        from fence, watched join broker_accounts a on a.id = account_id, jsonb_array_elements(watched.alarms) alarm
    )";

const ALERTS: &str = "
    alerts as (
        insert into events (kind, exact_kind, message, user_id, profile_id, write_id)
        select 'copy.warning', alert->>'kind',
               format('Profile %s, account%s %s: %s',
                      fence.name, case when named.count > 1 then 's' end, named.numbers, alert->>'message'),
               fence.user_id, fence.id, $4
        from fence, jsonb_array_elements($8) alert, lateral (
            select count(*), string_agg(coalesce(number::text, id::text), ', ' order by number) as numbers
            from broker_accounts
            where id = fence.source_id and (alert->'hasSource')::boolean or id in (
                select account_id from copy_destinations
                where profile_id = fence.id and alert->'destinations' ? id::text)
        ) named
        where not exists (select from events where write_id = $4)
    )";

/// The alert as [`ALERTS`] reads it.
fn alert_row(Alert { kind, parties, message }: &Alert) -> Value {
    let kind = match kind {
        AlertKind::Mismatch => EventKind::CopyMismatch,
        AlertKind::Unreadable => EventKind::CopyUnreadable,
        AlertKind::ReadableAgain => EventKind::CopyRecovered,
    };
    let destinations = Vec::from_iter(parties.iter().filter_map(|party| match party {
        Party::Source => None,
        Party::Destination(id) => Some(id),
    }));
    let has_source = parties.contains(&Party::Source);
    json!({"kind": kind, "hasSource": has_source, "destinations": destinations, "message": message})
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
    /// Writes nothing and returns false unless the fence holds, the profile is at `revision`, and every entry is news.
    /// `write` is the same for each try of one batch.
    ///
    /// The share lock makes a claim wait for this write, so the next host reads whatever got through.
    pub async fn write_journal(
        &self,
        fence: LeaseToken,
        revision: i64,
        write: Uuid,
        Batch { entries, watches, alerts }: &Batch,
    ) -> Result<bool> {
        // Setting up a step costs Postgres time even if it finds nothing to do, and orders wait for this.
        let is_quiet = watches.is_empty()
            && alerts.is_empty()
            && entries.iter().all(|entry| entry.status == Status::Sending);
        let steps = if is_quiet { WRITE } else { &format!("{WRITE}, {ALARMS}, {WATCHES}, {ALERTS}") };
        let sql = format!("{steps} select exists (select from fence), count(*) from written");
        let keys: Vec<_> = entries.iter().map(|entry| entry.key.map(|key| key.to_string())).collect();
        let (holds, written): (bool, i64) = self
            .db
            .one(
                prepared(&sql),
                &[
                    &fence.profile,
                    &fence.holder,
                    &fence.generation,
                    &write,
                    &keys,
                    &Json(entries),
                    &Json(watches),
                    &Json(Vec::from_iter(alerts.iter().map(alert_row))),
                    &revision,
                ],
            )
            .await?;
        Ok(holds && written == entries.len() as i64)
    }

    /// After a refused write: has the next host load these trades, in case they were retired too soon.
    pub async fn reopen_trades(&self, entries: &[Entry]) -> Result<()> {
        let sql = "
            update copy_journal set is_retired = false, entry = entry || '{\"isRetired\": false}'
            from jsonb_array_elements($1) as refused
            where destination_id = (refused->>'destination')::uuid and entry->'trade' = refused->'trade'
              and is_retired and entry->>'key' is not null";
        self.db.execute(sql, &[&Json(entries)]).await.map(drop)
    }

    /// What a new host must know, oldest first.
    pub async fn open_entries(&self, profile: ProfileId) -> Result<Vec<Entry>> {
        let sql = format!(
            "select entry from ({ENTRIES}) entries where not is_retired and deleted_at is null order by id"
        );
        Ok(self.db.column(&sql, &[&profile]).await?.into_iter().map(|Json(entry)| entry).collect())
    }

    pub async fn journal(
        &self,
        profile: ProfileId,
        filter: &JournalFilter,
        window: PageCursor,
    ) -> Result<Page<JournalEntry>> {
        let sql = format!(
            "select * from ({ENTRIES}) entries
             where id < $2 and ($4 is null or destination_id = $4) and ($5 is null or entry->>'status' = $5)
               and ($6 is null or entry->>'action' = $6) and ($7 is null or (entry->'trade')::bigint = $7)
             order by id desc limit $3"
        );
        let JournalFilter { destination_id, status, action, source_position } = filter;
        window.page(
            self.db
                .all(
                    &sql,
                    &[
                        &profile,
                        &window.before,
                        &window.fetch_limit(),
                        destination_id,
                        status,
                        action,
                        source_position,
                    ],
                )
                .await?,
        )
    }

    /// Returns false unless the entry is in doubt.
    pub async fn dismiss_entry(&self, profile: ProfileId, entry: i64) -> Result<bool> {
        let sql = "
            with changed as (update copy_profiles set revision = revision + 1 where id = $1 returning id)
            update copy_journal j set dismissed_at = coalesce(dismissed_at, now())
            from changed, copy_destinations d
            where j.id = $2 and d.id = destination_id and profile_id = changed.id and status = 'inDoubt'";
        Ok(self.db.execute(sql, &[&profile, &entry]).await? > 0)
    }
}
