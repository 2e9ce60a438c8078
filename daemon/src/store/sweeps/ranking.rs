//! A sweep's members, by their figures. Each figure is a column, which Postgres fills from the summary.

use cfleet_api_types::{MemberFilter, Page, State, SweepId};
use cfleet_ctrader_cli::Summary;
use cfleet_sweep::{Condition, Filter, Fold, MemberNumber, Metric};
use cfleet_types::InstanceId;
use postgres_types::Json;
use rust_decimal::Decimal;

use crate::store::database::{from_row, optional_json};
use crate::store::{PageCursor, Result, Store};

pub struct MemberRow {
    pub id: InstanceId,
    pub member: MemberNumber,
    pub state: State,
    pub summary: Option<Summary>,
    pub ended_early: Option<String>,
    pub failure_reason: Option<String>,
}

from_row!(MemberRow { id, member, state, failure_reason, ended_early } with |row| {
    summary: optional_json(row, "summary")?,
});

const COLUMNS: &str = "id, member, state, summary, ended_early, failure_reason";

#[derive(Clone, Copy)]
pub struct Ranking<'a> {
    pub by: Metric,
    pub filter: &'a Filter,
}

impl Ranking<'_> {
    /// The end of a query. Only keywords and decimals go into it, so no text of a user's does.
    /// A tie goes to the lower number, so the order does not depend on when members ran.
    fn sql(self) -> String {
        let condition = |Condition { figure, comparison, bound }: &Condition| {
            format!(" and {} {comparison} ({bound})", column(*figure))
        };
        let (conditions, direction) = (
            String::from_iter(self.filter.0.iter().map(condition)),
            if self.by.is_less_better() { "asc" } else { "desc" },
        );
        format!(
            "state = 'completed' and ended_early is null{conditions} order by {} {direction} nulls last, member",
            column(self.by)
        )
    }
}

fn column(figure: Metric) -> String {
    figure.as_str().replace('-', "_")
}

impl Store {
    /// As [`Self::ranked_members`], but all of them and only the figure that they are ranked by.
    pub async fn ranked_figures(
        &self,
        sweep: SweepId,
        last: MemberNumber,
        ranking: Ranking<'_>,
    ) -> Result<Vec<(MemberNumber, Decimal)>> {
        let sql = format!(
            "select member, {}::text as figure from instances where sweep_id = $1 and member <= $2 and {}",
            column(ranking.by),
            ranking.sql()
        );
        let rows: Vec<(MemberNumber, Option<String>)> = self.db.all(&sql, &[&sweep, &last]).await?;
        Ok(rows.into_iter().filter_map(|(member, figure)| Some((member, figure?.parse().ok()?))).collect())
    }

    /// Of the members up to `last`, the best first.
    pub async fn ranked_members(
        &self,
        sweep: SweepId,
        last: MemberNumber,
        ranking: Ranking<'_>,
        skip: i64,
        take: i64,
    ) -> Result<Vec<MemberRow>> {
        let sql = format!(
            "select {COLUMNS} from instances where sweep_id = $1 and member <= $2 and {} offset $3 limit $4",
            ranking.sql()
        );
        self.db.all(&sql, &[&sweep, &last, &skip, &take]).await
    }

    /// Those that are instances, the highest number first.
    pub async fn members(
        &self,
        sweep: SweepId,
        filter: &MemberFilter,
        window: PageCursor,
    ) -> Result<Page<MemberRow>> {
        let sql = format!(
            "select {COLUMNS}, member::bigint as seq from instances
             where sweep_id = $1 and member < $2 and ($4 is null or state = $4)
               and ($5 is null or (ended_early is not null) = $5)
             order by member desc limit $3"
        );
        window.page(
            self.db
                .all(
                    &sql,
                    &[&sweep, &window.before, &window.fetch_limit(), &filter.state, &filter.ended_early],
                )
                .await?,
        )
    }

    pub async fn numbered_members(&self, sweep: SweepId, numbers: &[MemberNumber]) -> Result<Vec<MemberRow>> {
        let sql = format!("select {COLUMNS} from instances where sweep_id = $1 and member = any($2)");
        self.db.all(&sql, &[&sweep, &numbers]).await
    }

    /// The best of each fold that has one.
    pub async fn winners(
        &self,
        sweep: SweepId,
        folds: &[Fold<'_>],
        ranking: Ranking<'_>,
    ) -> Result<Vec<MemberRow>> {
        let sql = format!(
            "select best.* from jsonb_array_elements($2) fold, lateral (
                 select {COLUMNS} from instances
                 where sweep_id = $1 and member between (fold->>'start')::int and (fold->>'end')::int and {} limit 1
             ) best",
            ranking.sql()
        );
        self.db.all(&sql, &[&sweep, &Json(Vec::from_iter(folds.iter().map(|fold| &fold.candidates)))]).await
    }
}
