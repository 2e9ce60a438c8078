//! A sweep's members, and their ranking by a metric. Each metric is a column that Postgres fills from the summary.

use cfleet_api_types::{MemberFilter, Page, State, SweepId};
use cfleet_ctrader_cli::Summary;
use cfleet_sweep::{Condition, Filter, Fold, MemberNumber, Metric};
use cfleet_types::InstanceId;
use postgres_types::Json;
use rust_decimal::Decimal;

use crate::store::database::{FromRow, Statement, from_row, optional_json, sql};
use crate::store::{PageCursor, Result, Store};

/// A member of a sweep that has become an instance.
pub struct MemberRow {
    pub id: InstanceId,
    pub member: MemberNumber,
    pub state: State,
    pub summary: Option<Summary>,
    /// Why the backtest completed without reaching the end of its dates.
    pub ended_early: Option<String>,
    pub failure_reason: Option<String>,
}

from_row!(MemberRow { id, member, state, failure_reason, ended_early } with |row| {
    summary: optional_json(row, "summary")?,
});

/// The columns of a [`MemberRow`].
const COLUMNS: &str = "id, member, state, summary, ended_early, failure_reason";

/// The last condition of a query that ranks members, and its order. [`Ranking::fill_in`] replaces the `<markers>`.
///
/// A tie goes to the lower number, so the order does not depend on when members ran.
const RANKED: &str = "
    state = {State::Completed} and ended_early is null <conditions>
    order by <metric> <direction> nulls last, member";

/// Which members are ranked, and by what.
#[derive(Clone, Copy)]
pub struct Ranking<'a> {
    pub by: Metric,
    pub filter: &'a Filter,
}

impl Ranking<'_> {
    /// Replaces the markers of [`RANKED`] in a statement's text.
    ///
    /// Columns, operators and a direction cannot be parameters, so this text is built at run time. Only keywords and
    /// decimals go into it, and never a user's own text.
    fn fill_in(self, text: &str) -> String {
        let condition = |Condition { figure, comparison, bound }: &Condition| {
            format!(" and {} {comparison} ({bound})", column_of(*figure))
        };
        let conditions = String::from_iter(self.filter.0.iter().map(condition));
        let direction = if self.by.is_less_better() { "asc" } else { "desc" };
        text.replace("<metric>", &column_of(self.by))
            .replace("<direction>", direction)
            .replace("<conditions>", &conditions)
    }
}

fn column_of(metric: Metric) -> String {
    metric.as_str().replace('-', "_")
}

impl Store {
    /// Runs a statement that contains [`RANKED`].
    async fn ranked<T: FromRow>(&self, ranking: Ranking<'_>, statement: Statement<'_>) -> Result<Vec<T>> {
        let text = ranking.fill_in(statement.text);
        Statement { text: &text, ..statement }.all(&self.db).await
    }

    /// Ranks as [`Self::ranked_members`] does, but returns every member, with only the value that it is ranked by.
    pub async fn ranked_values(
        &self,
        sweep: SweepId,
        last: MemberNumber,
        ranking: Ranking<'_>,
    ) -> Result<Vec<(MemberNumber, Decimal)>> {
        let statement = sql!(
            "select member, <metric>::text as figure from instances
             where sweep_id = @sweep and member <= @last and {RANKED}" with [RANKED],
            sweep,
            last,
        );
        let rows: Vec<(MemberNumber, Option<String>)> = self.ranked(ranking, statement).await?;
        Ok(rows.into_iter().filter_map(|(member, value)| Some((member, value?.parse().ok()?))).collect())
    }

    /// Ranks the members with numbers up to `last`, the best first, and returns `take` of them after the first `skip`.
    pub async fn ranked_members(
        &self,
        sweep: SweepId,
        last: MemberNumber,
        ranking: Ranking<'_>,
        skip: i64,
        take: i64,
    ) -> Result<Vec<MemberRow>> {
        let statement = sql!(
            "select {COLUMNS} from instances
             where sweep_id = @sweep and member <= @last and {RANKED}
             offset @skip limit @take" with [COLUMNS, RANKED],
            sweep,
            last,
            skip,
            take,
        );
        self.ranked(ranking, statement).await
    }

    /// Lists the members that have become instances, the highest number first.
    pub async fn members(
        &self,
        sweep: SweepId,
        filter: &MemberFilter,
        cursor: PageCursor,
    ) -> Result<Page<MemberRow>> {
        let rows = sql!(
            "select {COLUMNS}, member::bigint as seq from instances
             where sweep_id = @sweep and member < @before and (@state is null or state = @state)
               and (@ended_early is null or (ended_early is not null) = @ended_early)
             order by member desc limit @limit" with [COLUMNS],
            sweep,
            before = cursor.before,
            limit = cursor.fetch_limit(),
            state = filter.state,
            ended_early = filter.ended_early,
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }

    /// Returns those of the members with these numbers that have become instances.
    pub async fn numbered_members(&self, sweep: SweepId, numbers: &[MemberNumber]) -> Result<Vec<MemberRow>> {
        sql!(
            "select {COLUMNS} from instances where sweep_id = @sweep and member = any(@numbers)" with [COLUMNS],
            sweep,
            numbers,
        )
        .all(&self.db)
        .await
    }

    /// Returns the best candidate of each fold in which any candidate passes the filter.
    pub async fn winners(
        &self,
        sweep: SweepId,
        folds: &[Fold<'_>],
        ranking: Ranking<'_>,
    ) -> Result<Vec<MemberRow>> {
        let statement = sql!(
            "select best.* from jsonb_array_elements(@candidate_ranges) fold, lateral (
                 select {COLUMNS} from instances
                 where sweep_id = @sweep and member between (fold->>'start')::int and (fold->>'end')::int and {RANKED}
                 limit 1
             ) best" with [COLUMNS, RANKED],
            sweep,
            candidate_ranges = Json(Vec::from_iter(folds.iter().map(|fold| &fold.candidates))),
        );
        self.ranked(ranking, statement).await
    }
}
