//! Instances as users submit and see them.

use std::ops::RangeInclusive;

use cfleet_api_types::{
    AccountId, Attempt, AttemptNumber, CbotDetails, Event, EventKind, HandlerCrashes, Instance,
    InstanceFilter, Page, ScheduledAction, ScheduledChange, State, SweepState,
};
use cfleet_protocol::container_name;
use cfleet_runtime::work_on_bytes;
use cfleet_types::{AttemptId, InstanceId, Kind, Name, Schedule, UserId};
use chrono::{DateTime, Utc};
use postgres_types::Json;
use tokio_postgres::Row;
use uuid::Uuid;

use super::attempts::MAY_BE_ALIVE;
use super::database::{FromRow, json, optional_json, sql};
use super::events::StoredEvent;
use super::queue::lane_of;
use super::set_aside::SET_ASIDE;
use super::snapshots::window_in;
use super::{PageCursor, Result, Store};
use crate::decide::definition::{Definition, Submission};
use crate::decide::placement::{Requirements, market_data};
use crate::decide::snapshot::{Policy, Trial};
use crate::decide::spec::Spec;

/// An instance, with what is needed to say why it is queued.
pub struct InstanceRow {
    pub instance: Instance,
    /// What the instance asks of a node.
    pub requirements: Requirements,
    /// When the pause before its next attempt ends, if it is in one.
    pub paused_until: Option<DateTime<Utc>>,
    /// The state of its sweep, if it is a member of one.
    pub sweep_state: Option<SweepState>,
    /// The latest failure for which a node is set aside for such work.
    pub failed_start: Option<String>,
    pub trial: Option<Trial>,
}

/// Selects the instances of the parameter `user`. A statement that uses it also needs [`SET_ASIDE`].
const INSTANCES: &str = include_str!("sql/instances/select_instances.sql");

const IS_LISTED: &str = include_str!("sql/instances/is_listed.sql");
const SEARCH: &str = include_str!("sql/instances/search_instances.sql");
/// A search finds a member of a sweep only by at least this many digits of its id.
const DIGITS_OF_SHORT_ID: usize = 8;

impl FromRow for InstanceRow {
    fn from_row(row: &Row) -> Result<Self> {
        let requirements = Requirements::from_row(row)?;
        let Policy { retries, on_node_loss, restart, time_limit } = json(row, "policy")?;
        let events: Vec<StoredEvent> = json(row, "events")?;
        let events = Vec::from_iter(events.into_iter().map(Event::from));
        let crash_count: Option<i32> = row.try_get("handler_crashes")?;
        let crashes = crash_count.zip(row.try_get("latest_handler_crash")?);
        let schedule: Option<Schedule> = optional_json(row, "schedule")?;
        let instance = Instance {
            id: row.try_get("id")?,
            name: row.try_get("name")?,
            kind: requirements.kind,
            state: row.try_get("state")?,
            image: requirements.image.clone(),
            cbot: optional_json(row, "cbot")?,
            node: row.try_get("node")?,
            exit_code: row.try_get("exit_code")?,
            failure_reason: row.try_get("failure_reason")?,
            wait_reason: row.try_get("note")?,
            retries,
            on_node_loss,
            restart,
            time_limit,
            priority: row.try_get("priority")?,
            labels: requirements.labels.clone(),
            parameters: None,
            revision: row.try_get("revision")?,
            rollout_id: row.try_get("rollout_id")?,
            group: row.try_get("group_name")?,
            time_zone: schedule.as_ref().map(|schedule| schedule.zone),
            schedule: schedule.map(|schedule| schedule.times),
            next_change: next_change_in(row)?,
            is_archived: row.try_get("is_archived")?,
            sweep_id: row.try_get("sweep_id")?,
            member: row.try_get("member")?,
            activity: row.try_get::<_, Option<&str>>("activity")?.and_then(|word| word.parse().ok()),
            progress_percent: row.try_get("percent")?,
            is_unhealthy: row.try_get("is_unhealthy")?,
            handler_crashes: crashes.map(|(count, latest)| HandlerCrashes { count, latest }),
            warnings: current_warnings(&events),
            summary: optional_json(row, "summary")?,
            ended_early: row.try_get("ended_early")?,
            created_at: row.try_get("created_at")?,
            ended_at: row.try_get("ended_at")?,
            attempts: attempts_in(row, requirements.kind)?,
            events,
        };
        Ok(Self {
            instance,
            requirements: requirements.with_home(row.try_get("has_home")?),
            failed_start: row.try_get("failed_start")?,
            trial: row.try_get("trial")?,
            paused_until: row.try_get("paused_until")?,
            sweep_state: row.try_get("sweep_state")?,
        })
    }
}

fn next_change_in(row: &Row) -> Result<Option<ScheduledChange>> {
    let now: DateTime<Utc> = row.try_get("now")?;
    let has_ended = row.try_get::<_, State>("state")?.has_ended();
    Ok(window_in(row)?.filter(|_| !has_ended).map(|window| {
        if now < window.start {
            ScheduledChange { action: ScheduledAction::Start, at: window.start }
        } else {
            ScheduledChange { action: ScheduledAction::Stop, at: window.end }
        }
    }))
}

/// Returns the instance's attempts, each with the name of its container.
fn attempts_in(row: &Row, kind: Kind) -> Result<Vec<Attempt>> {
    let attempts: Vec<(AttemptId, Attempt)> = json(row, "attempts")?;
    let named = |(id, attempt)| Attempt { container_name: container_name(kind, id), ..attempt };
    Ok(attempts.into_iter().map(named).collect())
}

/// Returns the warnings since a person last started the instance again. The earlier ones may no longer be true.
fn current_warnings(events: &[Event]) -> Vec<String> {
    let changes = Vec::from_iter(events.iter().filter(|event| event.kind != EventKind::InstanceNote));
    let ends = [EventKind::InstanceCompleted, EventKind::InstanceStopped, EventKind::InstanceFailed];
    let is_new_start =
        |pair: &[&Event]| ends.contains(&pair[0].kind) && pair[1].kind == EventKind::InstanceQueued;
    let latest_start = changes.windows(2).rposition(is_new_start).unwrap_or(0);
    let warnings = changes[latest_start..].iter().filter(|event| event.kind == EventKind::InstanceWarning);
    warnings.map(|event| event.message.clone()).collect()
}

impl Store {
    /// Queues an instance. It does nothing if an instance has the id already.
    pub async fn submit(&self, id: InstanceId, submission: Submission) -> Result<()> {
        let Submission { user_id, author_id, name, definition, is_forced, is_internal, warnings } =
            submission;
        let Definition { requirements, priority, policy, cbot, spec, schedule, group } = definition;
        let sealed_spec = work_on_bytes(spec.file_bytes(), || self.keyring.seal_json(id.0, &spec));
        // A spec can contain large files, which should not stay in memory twice while Postgres is written to.
        drop(spec);
        let db = self.db.for_bytes(sealed_spec.len());
        sql!(
            file "sql/instances/submit_instance.sql",
            id,
            user_id,
            name,
            kind = requirements.kind,
            image = requirements.image,
            needs = requirements.needs,
            labels = requirements.labels,
            memory_mib = requirements.memory_mib,
            priority,
            lane = lane_of(user_id, None, priority, &requirements),
            market_data = cbot.as_ref().and_then(market_data),
            policy = Json(policy),
            cbot = cbot.as_ref().map(Json),
            cbot_id = cbot.as_ref().map(|cbot| cbot.id),
            account_id = cbot.as_ref().map(|cbot| cbot.account_id),
            sealed_spec,
            is_forced,
            is_internal,
            author_id,
            group,
            schedule = schedule.as_ref().map(Json),
            warnings,
        )
        .prepared()
        .execute(&db)
        .await?;
        self.signals.wake_queue();
        Ok(())
    }

    /// Returns the instance's spec. A sweep's member has none, nor has an instance whose files have been cleared away.
    pub async fn spec(&self, id: InstanceId) -> Result<Option<Spec>> {
        let row: Option<Row> =
            sql!("select sealed_spec from instance_specs where id = @id", id).first(&self.db).await?;
        row.map(|row| self.keyring.open_json(id.0, row.try_get(0)?)).transpose()
    }

    pub async fn has_spec(&self, id: InstanceId) -> Result<bool> {
        Ok(sql!("select from instance_specs where id = @id", id).count_changes(&self.db).await? > 0)
    }

    /// Names the user's other runs that may be trading with this cBot, in any version, on the same account and chart.
    pub async fn similar_runs(
        &self,
        user: UserId,
        except: &[InstanceId],
        cbot: &CbotDetails,
    ) -> Result<Vec<String>> {
        sql!(
            file "sql/instances/find_similar_runs.sql" with [MAY_BE_ALIVE],
            user, except, account = cbot.account_id,
            cbot_name = cbot.name,
            symbol = cbot.symbol,
            period = cbot.period,
        )
        .column(&self.db)
        .await
    }

    pub async fn instance(&self, user: UserId, id: InstanceId) -> Result<Option<InstanceRow>> {
        let row = sql!("{INSTANCES} and i.id = @id" with [INSTANCES, SET_ASIDE], user, id)
            .prepared()
            .first(&self.db)
            .await?;
        row.map(|row| self.instance_in(&row)).transpose()
    }

    /// Reads a row of [`INSTANCES`]. A spec that cannot be opened must not keep a user from seeing and stopping a run.
    fn instance_in(&self, row: &Row) -> Result<InstanceRow> {
        let mut found = InstanceRow::from_row(row)?;
        let sealed: Option<&[u8]> = row.try_get("sealed_spec")?;
        let spec = sealed.and_then(|sealed| self.keyring.open_json::<Spec>(found.instance.id.0, sealed).ok());
        found.instance.parameters = spec.and_then(|spec| spec.masked_parameters());
        Ok(found)
    }

    /// Lists the user's instances that match the filter, newest first. `account` is the one that the filter names.
    pub async fn instances(
        &self,
        user: UserId,
        filter: &InstanceFilter,
        account: Option<AccountId>,
        cursor: PageCursor,
    ) -> Result<Page<InstanceRow>> {
        let InstanceFilter { state, kind, node, search, exact, name, account: _, group, current, archived } =
            filter;
        let ids = search.as_ref().and_then(|search| ids_starting_with(search.as_str()));
        let is_long_enough = search.as_ref().is_some_and(|text| text.as_str().len() >= DIGITS_OF_SHORT_ID);
        let is_exact = *exact == Some(true);
        let finds_archived = is_exact && search.is_some();
        let rows = sql!(
                    file "sql/instances/list_instances.sql" with [INSTANCES, IS_LISTED, SEARCH, SET_ASIDE],
                    user,
                    before = cursor.before,
                    limit = cursor.fetch_limit(),
                    state,
                    kind,
                    node,
                    search,
                    is_exact,
                    name_pattern = name.as_ref().map(like_pattern),
                    account,
                    group,
                    is_current = *current == Some(true),
                    archived = archived.or((!finds_archived).then_some(false)),
                    finds_members = ids.is_some() && is_long_enough,
        lowest_id = ids.as_ref().map(|ids| *ids.start()),
                    highest_id = ids.as_ref().map(|ids| *ids.end()),
                )
        .all(&self.db)
        .await?;
        cursor.page_with(rows, |row| self.instance_in(row))
    }

    /// Returns the user's unfinished runs and then their unfinished backtests, without the members of sweeps.
    pub async fn unfinished_instances(&self, user: UserId) -> Result<Vec<InstanceId>> {
        sql!(
            "select id from instances where user_id = @user and ended_at is null and sweep_id is null
             order by kind desc",
            user,
        )
        .column(&self.db)
        .await
    }

    /// Returns the instance's kind, and whether it runs a cBot.
    pub async fn instance_kind(&self, user: UserId, id: InstanceId) -> Result<Option<(Kind, bool)>> {
        sql!("select kind, cbot is not null from instances where user_id = @user and id = @id", user, id)
            .first(&self.db)
            .await
    }

    /// Returns the instance's state and the number of its latest attempt, which is 0 before the first.
    pub async fn instance_state(
        &self,
        user: UserId,
        id: InstanceId,
    ) -> Result<Option<(State, AttemptNumber)>> {
        sql!("select state, latest_attempt from instances where user_id = @user and id = @id", user, id)
            .prepared()
            .first(&self.db)
            .await
    }
}

/// Turns a pattern with `*` and `?` into one for SQL's `like`, in which nothing else has a meaning.
fn like_pattern(pattern: &Name) -> String {
    let escaped = pattern.as_str().replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
    escaped.replace('*', "%").replace('?', "_")
}

/// Returns the ids that begin with the first few characters of the text, if those are hexadecimal digits.
fn ids_starting_with(text: &str) -> Option<RangeInclusive<Uuid>> {
    let digits = text.get(..text.len().min(DIGITS_OF_SHORT_ID))?;
    let bits = 4 * digits.len();
    let lowest = u128::from_str_radix(digits, 16).ok()? << (128 - bits);
    let highest = lowest | (u128::MAX >> bits);
    Some(Uuid::from_u128(lowest)..=Uuid::from_u128(highest))
}
