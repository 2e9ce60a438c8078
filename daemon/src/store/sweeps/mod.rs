//! Sweeps, as users create, see and control them.
//!
//! A sweep is a set of backtests, its members, which become instances only a few at a time.

mod enqueueing;
mod ranking;

use cfleet_api_types::{MemberCounts, Page, SweepId, SweepState};
use cfleet_sweep::{Coordinates, MemberNumber};
use cfleet_types::{AttemptId, Name, UserId};
use chrono::{DateTime, Utc};
use postgres_types::Json;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;

pub use self::ranking::MemberRow;
use super::database::{json, sql};
use super::{PageCursor, Result, Store};
use crate::decide::spec::Spec;
use crate::decide::sweep::SweepSpec;

/// A sweep, with the counts from which its progress is worked out.
pub struct StoredSweep {
    pub id: SweepId,
    pub name: Option<Name>,
    pub state: SweepState,
    /// Why the sweep paused itself. This is `None` if a person paused it.
    pub pause_reason: Option<String>,
    /// Whether a member has got past its login since `resumed_at`. Until one has, members run one at a time.
    pub has_logged_in: bool,
    /// Whether a guided search has stopped short of its budget.
    pub has_converged: bool,
    /// Its spec, without any proposals.
    pub sweep_spec: SweepSpec,
    /// The counts of those members that have become instances.
    pub counts: MemberCounts,
    /// When the sweep was created or last resumed.
    pub resumed_at: DateTime<Utc>,
    /// How many members have ended since `resumed_at`.
    pub ended_since_resumed: u32,
    pub created_at: DateTime<Utc>,
    pub ended_at: Option<DateTime<Utc>>,
    /// When this was read, by Postgres's clock.
    pub now: DateTime<Utc>,
}

/// The form in which a guided sweep's spec is stored. Release 0.1.0 cannot read it, and so cannot mistake the members
/// for those of a grid.
#[derive(Serialize, Deserialize)]
struct GuidedSpec<T> {
    guided: T,
}

const COUNT_MEMBERS: &str = include_str!("../sql/sweeps/count_members.sql");
const RECORD_CHANGE: &str = include_str!("../sql/sweeps/record_change.sql");

/// The assignments that make a sweep run again. Its members must then prove anew that they can log in.
const RESTART: &str = "
    state = {SweepState::Running}, resumed_at = clock_timestamp(), has_logged_in = false,
    tally = null, ended_at = null";

/// The assignments that every [`SweepCommand`] makes. The new revision voids what was decided before the command.
const ON_COMMAND: &str = "pause_reason = null, revision = gen_random_uuid()";

/// What a user can do to a sweep.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SweepCommand {
    Pause,
    Resume,
    /// Runs the members that have failed so far again. This also resumes the sweep.
    RetryFailures,
    Cancel,
}

impl Store {
    /// Adds a running sweep. It does nothing if a sweep has the id already.
    pub async fn add_sweep(
        &self,
        id: SweepId,
        user: UserId,
        name: Option<&Name>,
        max_parallel: Option<i32>,
        sweep_spec: &SweepSpec,
    ) -> Result<()> {
        sql!(
                    file "../sql/sweeps/add.sql" with [RECORD_CHANGE],
                    id,
                    user,
                    name,
                    max_parallel,
                    candidates = sweep_spec.plan.candidates().cast_signed(),
                    is_guided = sweep_spec.plan.guided.is_some(),
        sealed_spec = match sweep_spec.plan.guided {
                Some(_) => self.keyring.seal_json(id.0, &GuidedSpec { guided: sweep_spec }),
                None => self.keyring.seal_json(id.0, sweep_spec),
            },
                    cbot = sweep_spec.cbot.id,
                    account = sweep_spec.cbot.account_id,
                )
        .execute(&self.db)
        .await?;
        self.signals.wake_queue();
        Ok(())
    }

    pub async fn sweep(&self, user: UserId, id: SweepId) -> Result<Option<StoredSweep>> {
        let row = sql!(
            "select *, now() from sweeps s, lateral ({COUNT_MEMBERS}) members where user_id = @user and id = @id"
                with [COUNT_MEMBERS],
            user,
            id,
        )
        .first(&self.db)
        .await?;
        row.map(|row| self.sweep_in(&row)).transpose()
    }

    /// Lists the user's sweeps. `search` narrows them to a name, or to the start of an id.
    pub async fn sweeps(
        &self,
        user: UserId,
        search: Option<&Name>,
        cursor: PageCursor,
    ) -> Result<Page<StoredSweep>> {
        let rows = sql!(
            "select *, now() from sweeps s, lateral ({COUNT_MEMBERS}) members
             where user_id = @user and seq < @before
               and (@search is null or lower(name) = lower(@search) or starts_with(id::text, lower(@search)))
             order by seq desc limit @limit" with [COUNT_MEMBERS],
            user,
            before = cursor.before,
            limit = cursor.fetch_limit(),
            search,
        )
        .all(&self.db)
        .await?;
        cursor.page_with(rows, |row| self.sweep_in(row))
    }

    /// Returns the sweep's spec, with all proposals so far. If a user is given, the sweep must be theirs.
    pub async fn sweep_spec(&self, user: Option<UserId>, id: SweepId) -> Result<Option<SweepSpec>> {
        let Some(mut sweep_spec) = self.spec_without_proposals(user, id).await? else { return Ok(None) };
        self.add_proposals(id, &mut sweep_spec, None).await?;
        Ok(Some(sweep_spec))
    }

    /// Works out what one member is to run.
    pub async fn member_spec(&self, id: SweepId, member: MemberNumber) -> Result<Option<Spec>> {
        let Some(mut sweep_spec) = self.spec_without_proposals(None, id).await? else { return Ok(None) };
        let candidate = sweep_spec.plan.candidate_of(member);
        self.add_proposals(id, &mut sweep_spec, Some(candidate)).await?;
        Ok(sweep_spec.spec(member))
    }

    async fn spec_without_proposals(&self, user: Option<UserId>, id: SweepId) -> Result<Option<SweepSpec>> {
        let row = sql!(
            "select id, sealed_blueprint, candidates, is_guided from sweeps
             where id = @id and user_id = coalesce(@user, user_id)",
            id,
            user,
        )
        .first(&self.db)
        .await?;
        row.map(|row| self.spec_in(&row)).transpose()
    }

    async fn add_proposals(
        &self,
        id: SweepId,
        sweep_spec: &mut SweepSpec,
        only: Option<MemberNumber>,
    ) -> Result<()> {
        if sweep_spec.plan.guided.is_some() {
            let rows: Vec<(MemberNumber, Json<Coordinates>)> = sql!(
                "select member, coordinates from proposals where sweep_id = @id and (@only is null or member = @only)",
                id,
                only,
            )
            .all(&self.db)
            .await?;
            sweep_spec.plan.proposals = rows.into_iter().map(|(member, point)| (member, point.0)).collect();
        }
        Ok(())
    }

    fn spec_in(&self, row: &Row) -> Result<SweepSpec> {
        let (id, sealed) = (row.try_get("id")?, row.try_get("sealed_blueprint")?);
        let mut sweep_spec: SweepSpec = match row.try_get("is_guided")? {
            true => self.keyring.open_json::<GuidedSpec<_>>(id, sealed)?.guided,
            false => self.keyring.open_json(id, sealed)?,
        };
        sweep_spec.plan.present_candidates = row.try_get::<_, i32>("candidates")?.try_into().ok();
        Ok(sweep_spec)
    }

    /// Raises the number of a guided sweep's candidates, and has it run again if it was paused or complete.
    pub async fn extend_sweep(&self, id: SweepId, candidates: u32) -> Result<()> {
        let statement = sql!(
            "with changed as (
                 update sweeps
                 set candidates = @candidates, extended_after = fed, has_converged = false, {RESTART}, {ON_COMMAND}
                 where id = @id and is_guided and candidates < @candidates and state <> {SweepState::Cancelled}
                 returning *
             ) {RECORD_CHANGE}" with [RESTART, ON_COMMAND, RECORD_CHANGE],
            id,
            candidates = candidates.cast_signed(),
        );
        self.execute_between_placements(statement).await
    }

    /// Applies the command. It does nothing to a sweep in a state that the command does not apply to.
    pub async fn control_sweep(&self, id: SweepId, command: SweepCommand) -> Result<()> {
        let statement = match command {
            SweepCommand::Pause => sql!(
                "with changed as (
                     update sweeps set state = {SweepState::Paused}, {ON_COMMAND}
                     where id = @id and state = {SweepState::Running} returning *
                 ) {RECORD_CHANGE}" with [ON_COMMAND, RECORD_CHANGE],
                id,
            ),
            SweepCommand::Resume => sql!(
                "with changed as (
                     update sweeps set {RESTART}, {ON_COMMAND}
                     where id = @id and state = {SweepState::Paused} returning *
                 ) {RECORD_CHANGE}" with [RESTART, ON_COMMAND, RECORD_CHANGE],
                id,
            ),
            SweepCommand::RetryFailures => sql!(
                "with changed as (
                     update sweeps set {RESTART}, retry_before = now(), {ON_COMMAND}
                     where id = @id and state <> {SweepState::Cancelled} returning *
                 ) {RECORD_CHANGE}" with [RESTART, ON_COMMAND, RECORD_CHANGE],
                id,
            ),
            SweepCommand::Cancel => sql!(
                "with changed as (
                     update sweeps set state = {SweepState::Cancelled}, retry_before = null, {ON_COMMAND}
                     where id = @id and state in ({SweepState::Running}, {SweepState::Paused}) returning *
                 ) {RECORD_CHANGE}" with [ON_COMMAND, RECORD_CHANGE],
                id,
            ),
        };
        self.execute_between_placements(statement).await
    }

    /// Pauses the sweep that the attempt is a member of, unless that has been resumed since the attempt began.
    pub async fn pause_sweep_of(&self, attempt: AttemptId, reason: &str) -> Result<()> {
        let statement = sql!(file "../sql/sweeps/pause_for_member.sql" with [RECORD_CHANGE], attempt, reason);
        self.execute_between_placements(statement).await
    }

    /// Reads a row of `sweeps` that has the columns of [`COUNT_MEMBERS`] and the time `now`.
    fn sweep_in(&self, row: &Row) -> Result<StoredSweep> {
        let id: SweepId = row.try_get("id")?;
        let ended_at: Option<DateTime<Utc>> = row.try_get("ended_at")?;
        let counts_column = if ended_at.is_some() { "tally" } else { "counted" };
        let ended_since_resumed: i64 = row.try_get("ended_since_resumed")?;
        Ok(StoredSweep {
            id,
            name: row.try_get("name")?,
            state: row.try_get("state")?,
            pause_reason: row.try_get("pause_reason")?,
            has_logged_in: row.try_get("has_logged_in")?,
            has_converged: row.try_get("has_converged")?,
            sweep_spec: self.spec_in(row)?,
            counts: json(row, counts_column)?,
            resumed_at: row.try_get("resumed_at")?,
            ended_since_resumed: ended_since_resumed.try_into().unwrap_or(u32::MAX),
            created_at: row.try_get("created_at")?,
            ended_at,
            now: row.try_get("now")?,
        })
    }
}
