//! Profiles, as users set them up and see them.

use cfleet_api_types::{BrokerAccountId, Destination, Page, Profile, ProfileId};
use cfleet_copy_engine::{Mode, Rules};
use cfleet_types::{Name, UserId};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_postgres::Row;

use super::{ACCOUNT, Report};
use crate::store::database::{FromRow, from_row, json, optional_json};
use crate::store::{Error, PageCursor, Result, Store};

/// A profile, with what its host has said of it since the last change.
pub struct ProfileRow {
    pub profile: Profile,
    pub report: Option<Report>,
    pub is_cluster_held: bool,
    pub is_host_overdue: bool,
    /// Why the last replica that tried could not host it.
    pub hosting_problem: Option<String>,
}

from_row!(Profile { id, name, state, host, lease_expires_at, generation, created_at } with |row| {
    source: json(row, "source")?, destinations: destinations_in(row)?, wait_reason: None, positions: None,
});

/// Leaves out the rules that this release cannot read, and names them as the destination's problem.
fn destinations_in(row: &Row) -> Result<Vec<Destination>> {
    let read = |mut destination: Value| {
        let mut unreadable = Vec::new();
        if let Some(rules) = destination["rules"].as_object_mut() {
            let is_readable = |name: &str, value: &Value| Rules::deserialize(json!({name: value})).is_ok();
            unreadable.extend(
                rules.iter().filter(|(name, value)| !is_readable(name, value)).map(|(name, _)| name.clone()),
            );
            rules.retain(|name, _| !unreadable.contains(name));
        }
        if !unreadable.is_empty() {
            destination["problem"] =
                format!("This release cannot read its rules for {}", unreadable.join(", ")).into();
        }
        Destination::deserialize(destination)
            .map_err(|error| Error::Failed(format!("a destination cannot be read: {error}")))
    };
    json::<Vec<Value>>(row, "destinations")?.into_iter().map(read).collect()
}

impl FromRow for ProfileRow {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            profile: Profile::from_row(row)?,
            report: optional_json(row, "report")?,
            is_cluster_held: row.try_get("is_cluster_held")?,
            is_host_overdue: row.try_get("is_host_overdue")?,
            hosting_problem: row.try_get("hosting_problem")?,
        })
    }
}

impl Store {
    pub async fn profiles(
        &self,
        user: UserId,
        only: Option<ProfileId>,
        window: PageCursor,
    ) -> Result<Page<ProfileRow>> {
        let sql = format!(
            "select id, seq, name, state, generation, created_at, lease_expires_at, hosting_problem,
                    case when lease_expires_at > now() then holder_name end as host,
                    case when lease_expires_at > now() and (report->>'revision')::bigint = revision then report end as report,
                    (select held_since is not null from cluster) as is_cluster_held,
                    exists (select from copy_supervisors where id = holder and overdue_at < now()) as is_host_overdue,
                    (select {ACCOUNT} from broker_accounts a where a.id = source_id) as source,
                    (select coalesce(jsonb_agg(jsonb_build_object(
                         'id', d.id, 'account', {ACCOUNT}, 'rules', rules, 'state', d.state,
                         'settingsLockedUntil', case when settings_locked_until > now() then settings_locked_until end, 'watch', watch,
                         'inDoubt', (select count(*) from copy_journal
                                     where destination_id = d.id and not is_retired and status = 'inDoubt' and dismissed_at is null)
                     ) order by d.seq), '[]')
                     from copy_destinations d join broker_accounts a on a.id = account_id
                     where profile_id = p.id and deleted_at is null) as destinations
             from copy_profiles p where user_id = $1 and ($2 is null or id = $2) and seq < $3 order by seq desc limit $4"
        );
        window.page(self.db.all(&sql, &[&user, &only, &window.before, &window.fetch_limit()]).await?)
    }

    /// Does nothing if the id or the name is taken.
    pub async fn add_profile(
        &self,
        user: UserId,
        id: ProfileId,
        name: &Name,
        source: BrokerAccountId,
    ) -> Result<()> {
        let sql = "insert into copy_profiles (id, user_id, name, source_id) values ($1, $2, $3, $4) on conflict do nothing";
        self.db.execute(sql, &[&id, &user, name, &source]).await.map(drop)
    }

    /// Leaves a profile that is not stopped, or has a host, an unsettled order or locked settings, and returns false.
    pub async fn delete_profile(&self, id: ProfileId) -> Result<bool> {
        let sql = "
            with deleted as (
                delete from copy_profiles where id = $1 and state = 'stopped' and coalesce(lease_expires_at < now(), true)
                  and not exists (select from copy_journal join copy_destinations d on d.id = destination_id
                                  where profile_id = $1 and deleted_at is null and not is_retired
                                    and status in ('sending', 'inDoubt') and dismissed_at is null)
                  and not exists (select from copy_destinations where profile_id = $1 and deleted_at is null and settings_locked_until > now())
                returning id
            )
            select exists (select from deleted) or not exists (select from copy_profiles where id = $1)";
        self.db.one(sql, &[&id]).await.map(|(is_gone,)| is_gone)
    }

    /// Whatever the source opens before a start predates it.
    pub async fn set_mode(&self, id: ProfileId, mode: Mode) -> Result<()> {
        let sql = "
            with changed as (
                update copy_profiles set state = $2, revision = revision + 1, free_since = now()
                where id = $1 and state <> $2 returning id, user_id, name
            ), started as (
                update copy_destinations set since = now() from changed where profile_id = changed.id and $2 = 'running'
            )
            insert into events (kind, message, user_id, profile_id)
            select 'copy.changed', format('Profile %s was set to %s', name, $2), user_id, id from changed";
        self.db.execute(sql, &[&id, &mode]).await?;
        self.signals.wake_copy();
        Ok(())
    }
}
