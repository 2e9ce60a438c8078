//! Sweeps as users make, see and steer them.

mod feeding;
mod ranking;

use cfleet_api_types::{MemberCounts, Page, SweepId, SweepState};
use cfleet_types::{AttemptId, Name, UserId};
use chrono::{DateTime, Utc};
use tokio_postgres::Row;

pub use self::ranking::{MemberRow, Ranking};
use super::database::json;
use super::{PageCursor, Result, Store};
use crate::decide::sweep::SweepSpec;

pub struct StoredSweep {
    pub id: SweepId,
    pub name: Option<Name>,
    pub state: SweepState,
    pub pause_reason: Option<String>,
    pub has_logged_in: bool,
    pub sweep_spec: SweepSpec,
    /// Of the members that are instances.
    pub tally: MemberCounts,
    pub resumed_at: DateTime<Utc>,
    pub ended_since_resumed: u32,
    pub created_at: DateTime<Utc>,
    pub ended_at: Option<DateTime<Utc>>,
    pub now: DateTime<Utc>,
}

/// Of the sweep `s`. A failure that is to be retried counts as waiting.
const TALLY: &str = "
    select jsonb_build_object(
        'total', count(*), 'completed', count(*) filter (where i.state = 'completed'),
        'waiting', count(*) filter (where i.state = 'queued' or i.state = 'failed' and i.ended_at < s.retry_before),
        'running', count(*) filter (where i.state in ('starting', 'running', 'stopping')),
        'failed', count(*) filter (where i.state = 'failed' and i.ended_at >= coalesce(s.retry_before, '-infinity')),
        'stopped', count(*) filter (where i.state = 'stopped'), 'endedEarly', count(i.ended_early)) as counted,
        count(*) filter (where i.ended_at > s.resumed_at) as ended_since_resumed
    from instances i where i.sweep_id = s.id and s.tally is null";

/// Follows a query named `changed` that returns sweeps.
const LOG_CHANGE: &str = "
    insert into events (kind, message, user_id, sweep_id)
    select 'sweep.' || state, format('Sweep %s is %s', coalesce(name, left(id::text, 8)), state) || coalesce(': ' || pause_reason, ''),
           user_id, id
    from changed";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SweepCommand {
    Pause,
    Resume,
    /// Also resumes.
    RetryFailures,
    Cancel,
}

impl Store {
    /// Does nothing if a sweep has the id already.
    pub async fn add_sweep(
        &self,
        id: SweepId,
        user: UserId,
        name: Option<&Name>,
        max_parallel: Option<i32>,
        sweep_spec: &SweepSpec,
    ) -> Result<()> {
        let sql = format!(
            "with changed as (
                 insert into sweeps (id, user_id, name, max_parallel, candidates, sealed_blueprint, cbot_id, account_id)
                 values ($1, $2, $3, $4, $5, $6, (select id from cbots where id = $7 for key share),
                         (select id from accounts where id = $8 for key share))
                 on conflict (id) do nothing
                 returning *
             ) {LOG_CHANGE}"
        );
        let (candidates, sealed) =
            (sweep_spec.plan.candidates().cast_signed(), self.keyring.seal_json(id.0, sweep_spec));
        let cbot = &sweep_spec.cbot;
        self.db
            .execute(
                &sql,
                &[&id, &user, &name, &max_parallel, &candidates, &sealed, &cbot.id, &cbot.account_id],
            )
            .await?;
        self.signals.wake_queue();
        Ok(())
    }

    pub async fn sweep(&self, user: UserId, id: SweepId) -> Result<Option<StoredSweep>> {
        let sql = format!(
            "select *, now() from sweeps s, lateral ({TALLY}) members where user_id = $1 and id = $2"
        );
        self.db.first(&sql, &[&user, &id]).await?.map(|row| self.sweep_in(&row)).transpose()
    }

    /// `search` is a name, or the start of an id.
    pub async fn sweeps(
        &self,
        user: UserId,
        search: Option<&Name>,
        window: PageCursor,
    ) -> Result<Page<StoredSweep>> {
        let sql = format!(
            "select *, now() from sweeps s, lateral ({TALLY}) members
             where user_id = $1 and seq < $2 and ($4 is null or lower(name) = lower($4) or starts_with(id::text, lower($4)))
             order by seq desc limit $3"
        );
        window.page_with(
            self.db.all(&sql, &[&user, &window.before, &window.fetch_limit(), &search]).await?,
            |row| self.sweep_in(row),
        )
    }

    /// With a user, only if the sweep is theirs.
    pub async fn sweep_spec(&self, user: Option<UserId>, id: SweepId) -> Result<Option<SweepSpec>> {
        let sql = "select sealed_blueprint from sweeps where id = $1 and user_id = coalesce($2, user_id)";
        let sealed: Option<Vec<u8>> = self.db.column(sql, &[&id, &user]).await?.pop();
        sealed.map(|sealed| self.keyring.open_json(id.0, &sealed)).transpose()
    }

    /// Does nothing to a sweep in a state that it does not apply to.
    pub async fn steer_sweep(&self, id: SweepId, steering: SweepCommand) -> Result<()> {
        let restart = "state = 'running', resumed_at = clock_timestamp(), has_logged_in = false, tally = null, ended_at = null";
        let (change, condition) = match steering {
            SweepCommand::Pause => ("state = 'paused'".to_owned(), "state = 'running'"),
            SweepCommand::Resume => (restart.to_owned(), "state = 'paused'"),
            SweepCommand::RetryFailures => {
                (format!("{restart}, retry_before = now()"), "state <> 'cancelled'")
            }
            SweepCommand::Cancel => {
                ("state = 'cancelled', retry_before = null".to_owned(), "state in ('running', 'paused')")
            }
        };
        let sql = format!(
            "with changed as (
                 update sweeps set {change}, pause_reason = null, revision = gen_random_uuid() where id = $1 and {condition} returning *
             ) {LOG_CHANGE}"
        );
        self.between_placements(&sql, &[&id]).await
    }

    /// Pauses the sweep that the attempt is a member of, unless that has been resumed since the attempt began.
    pub async fn pause_sweep_of(&self, attempt: AttemptId, reason: &str) -> Result<()> {
        let sql = format!(
            "with changed as (
                 update sweeps s set state = 'paused', pause_reason = $2, revision = gen_random_uuid()
                 from attempts a join instances i on i.id = a.instance_id
                 where a.id = $1 and s.id = i.sweep_id and a.placed_at >= s.resumed_at and s.state in ('running', 'paused')
                   and s.pause_reason is null
                 returning s.*
             ) {LOG_CHANGE}"
        );
        self.between_placements(&sql, &[&attempt, &reason]).await
    }

    fn sweep_in(&self, row: &Row) -> Result<StoredSweep> {
        let (id, ended_at): (SweepId, Option<_>) = (row.try_get("id")?, row.try_get("ended_at")?);
        Ok(StoredSweep {
            id,
            name: row.try_get("name")?,
            state: row.try_get("state")?,
            pause_reason: row.try_get("pause_reason")?,
            has_logged_in: row.try_get("has_logged_in")?,
            sweep_spec: self.keyring.open_json(id.0, row.try_get("sealed_blueprint")?)?,
            tally: json(row, if ended_at.is_some() { "tally" } else { "counted" })?,
            resumed_at: row.try_get("resumed_at")?,
            ended_since_resumed: row.try_get::<_, i64>("ended_since_resumed")?.try_into().unwrap_or(u32::MAX),
            created_at: row.try_get("created_at")?,
            ended_at,
            now: row.try_get("now")?,
        })
    }
}
