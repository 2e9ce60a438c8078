//! A sweep's members, and their ranking by a metric.

use cfleet_api_types::{MemberFilter, Page, State, SweepId};
use cfleet_ctrader_cli::Summary;
use cfleet_sweep::{Fold, MemberNumber, Metric, MetricCondition};
use cfleet_types::InstanceId;
use postgres_types::Json;
use rust_decimal::Decimal;

use crate::decide::sweep::Ranking;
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

/// The last condition of a query that ranks members, and its order. [`fill_in`] replaces the `<markers>`.
///
/// A tie goes to the lower number, so the order does not depend on when members ran.
const RANKED: &str = "
    member <= @last and (@admitted is null or member = any(@admitted))
    and state = {State::Completed} and ended_early is null <conditions>
    order by <metric> <direction> nulls last, member";

/// The condition that a member competes in `fold`, which is one element of [`numbers_of`].
const IN_FOLD: &str =
    "member between (fold->>0)::int and (fold->>1)::int and (member - (fold->>0)::int) % (fold->>2)::int = 0";

fn numbers_of(folds: &[Fold]) -> Json<Vec<[u32; 3]>> {
    Json(folds.iter().map(|fold| [fold.candidates.start().0, fold.candidates.end().0, fold.stride]).collect())
}

/// Replaces the markers of [`RANKED`] in a statement's text.
///
/// Columns, operators and a direction cannot be parameters, so this text is built at run time. Only keywords and
/// decimals go into it, and never a user's own text.
fn fill_in(ranking: &Ranking, text: &str) -> String {
    let condition = |MetricCondition { metric, comparison, bound }: &MetricCondition| {
        format!(" and {} {comparison} ({bound})", expression_for(*metric))
    };
    text.replace("<metric>", expression_for(ranking.by))
        .replace("<direction>", if ranking.by.is_less_better() { "asc" } else { "desc" })
        .replace("<conditions>", &String::from_iter(ranking.conditions.iter().map(condition)))
}

/// Returns the SQL for a metric. The first five are columns that Postgres fills from the summary, and adding more
/// columns would rewrite the whole table.
fn expression_for(metric: Metric) -> &'static str {
    match metric {
        Metric::NetProfit => "net_profit",
        Metric::Roi => "roi",
        Metric::Drawdown => "drawdown",
        Metric::ProfitFactor => "profit_factor",
        Metric::Trades => "trades",
        Metric::Sharpe => "(summary->>'sharpe')::numeric",
        Metric::Sortino => "(summary->>'sortino')::numeric",
        Metric::ReturnOverDrawdown => "round(roi / nullif(drawdown, 0), 8)",
        Metric::Fitness => "(summary->>'fitness')::numeric",
    }
}

impl Store {
    /// Runs a statement that contains [`RANKED`].
    async fn ranked<T: FromRow>(&self, ranking: &Ranking, statement: Statement<'_>) -> Result<Vec<T>> {
        let text = fill_in(ranking, statement.text);
        Statement { text: &text, ..statement }.all(&self.db).await
    }

    /// Returns every ranked member that has the metric, the best first, with its value.
    pub async fn ranked_values(
        &self,
        sweep: SweepId,
        ranking: &Ranking,
    ) -> Result<Vec<(MemberNumber, Decimal)>> {
        let statement = sql!(
            "select member, <metric>::text as figure from instances where sweep_id = @sweep and {RANKED}" with [RANKED],
            sweep,
            last = ranking.last,
            admitted = ranking.admitted,
        );
        let rows: Vec<(MemberNumber, Option<String>)> = self.ranked(ranking, statement).await?;
        Ok(rows.into_iter().filter_map(|(member, value)| Some((member, value?.parse().ok()?))).collect())
    }

    /// Ranks the members, the best first, and returns `take` of them after the first `skip`.
    pub async fn ranked_members(
        &self,
        sweep: SweepId,
        ranking: &Ranking,
        skip: i64,
        take: i64,
    ) -> Result<Vec<MemberRow>> {
        let statement = sql!(
            "select {COLUMNS} from instances where sweep_id = @sweep and {RANKED}
             offset @skip limit @take" with [COLUMNS, RANKED],
            sweep,
            last = ranking.last,
            admitted = ranking.admitted,
            skip,
            take,
        );
        self.ranked(ranking, statement).await
    }

    /// Deletes the reports of the candidates that reached the end of their dates, except those of the best `kept` in
    /// each fold, or in all if there are no folds. Ranking and deleting are one statement, so a member that has just
    /// completed is never mistaken for a worse one.
    pub async fn delete_lesser_reports(
        &self,
        sweep: SweepId,
        folds: &[Fold<'_>],
        ranking: &Ranking,
        kept: u32,
    ) -> Result<()> {
        let condition = sql!(
            "name <> 'log' and attempt_id in (
                 select a.id from attempts a join instances i on i.id = instance_id
                 where sweep_id = @sweep and member <= @last and i.state = {State::Completed} and ended_early is null
                   and i.id not in (
                       select best.id from jsonb_array_elements(@folds) fold, lateral (
                           select id from instances where sweep_id = @sweep and {IN_FOLD} and {RANKED} limit @kept
                       ) best))" with [IN_FOLD, RANKED],
            sweep,
            folds = if folds.is_empty() { Json(vec![[1, ranking.last.0, 1]]) } else { numbers_of(folds) },
            last = ranking.last,
            admitted = ranking.admitted,
            kept = i64::from(kept),
        );
        self.delete_in_batches("outputs", Statement { text: &fill_in(ranking, condition.text), ..condition })
            .await
    }

    pub async fn ended_members(&self, sweep: SweepId) -> Result<Vec<MemberRow>> {
        sql!("select {COLUMNS} from instances where sweep_id = @sweep and ended_at is not null" with [COLUMNS], sweep)
            .all(&self.db)
            .await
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
        ranking: &Ranking,
    ) -> Result<Vec<MemberRow>> {
        let statement = sql!(
            "select best.* from jsonb_array_elements(@folds) fold, lateral (
                 select {COLUMNS} from instances
                 where sweep_id = @sweep and {IN_FOLD} and {RANKED}
                 limit 1
             ) best" with [COLUMNS, IN_FOLD, RANKED],
            sweep,
            last = ranking.last,
            admitted = ranking.admitted,
            folds = numbers_of(folds),
        );
        self.ranked(ranking, statement).await
    }
}
