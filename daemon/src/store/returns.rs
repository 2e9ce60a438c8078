//! The daily returns of backtests.

use std::collections::HashMap;

use cfleet_api_types::SweepId;
use cfleet_ctrader_cli::{Returns, Summary, pack_returns, unpack_returns};
use cfleet_sweep::MemberNumber;
use cfleet_types::{AttemptId, InstanceId};
use postgres_types::Json;
use serde_json::json;
use tokio_postgres::Row;

use super::database::{from_row, sql};
use super::{Result, Store};

/// Joins each instance `i` with the returns `r` of the attempt that has completed it, if those are stored.
const WITH_RETURNS: &str = "
    instances i left join lateral (
        select returns.* from attempts left join returns on attempt_id = id
        where instance_id = i.id order by number desc limit 1
    ) r on i.state = {State::Completed}";

/// A report that release 0.1.0 has stored, and its log. Both are gzipped.
pub struct UnreadReport {
    pub attempt_id: AttemptId,
    pub report: Vec<u8>,
    pub log: Option<Vec<u8>>,
}

from_row!(UnreadReport { attempt_id, report, log });

fn returns_in(row: &Row) -> Result<Option<Returns>> {
    let Some(first_day) = row.try_get("first_day")? else { return Ok(None) };
    let [daily, trades] = ["daily", "trades"].map(|column| row.try_get(column).map(unpack_returns));
    Ok(Some(Returns { first_day, daily: daily?, trades: trades? }))
}

impl Store {
    pub async fn save_returns(&self, attempt: AttemptId, returns: &Returns) -> Result<()> {
        sql!(
            "insert into returns (attempt_id, first_day, daily, trades)
             values (@attempt, @first_day::date, @daily, @trades)
             on conflict do nothing",
            attempt,
            first_day = returns.first_day.to_string(),
            daily = pack_returns(&returns.daily),
            trades = pack_returns(&returns.trades),
        )
        .prepared()
        .execute(&self.db)
        .await
    }

    /// Returns the returns of those of these instances that have completed, and have any.
    pub async fn returns_of(&self, instances: &[InstanceId]) -> Result<HashMap<InstanceId, Returns>> {
        let rows: Vec<Row> =
            sql!("select i.id, r.* from {WITH_RETURNS} where i.id = any(@instances)" with [WITH_RETURNS], instances)
                .all(&self.db)
                .await?;
        let mut found = HashMap::new();
        for row in rows {
            found.extend(Some(row.try_get::<_, InstanceId>("id")?).zip(returns_in(&row)?));
        }
        Ok(found)
    }

    /// Returns the completed members with numbers from `first` to `last`, each with its returns but without its trades.
    pub async fn member_returns(
        &self,
        sweep: SweepId,
        first: MemberNumber,
        last: MemberNumber,
    ) -> Result<Vec<(MemberNumber, Option<Returns>)>> {
        let rows: Vec<Row> = sql!(
            "select member, first_day, daily, ''::bytea as trades from {WITH_RETURNS}
             where sweep_id = @sweep and member between @first and @last and i.state = {State::Completed}
             order by member" with [WITH_RETURNS],
            sweep,
            first,
            last,
        )
        .all(&self.db)
        .await?;
        rows.iter().map(|row| Ok((row.try_get("member")?, returns_in(row)?))).collect()
    }

    /// Picks a report that has yet to be read for its returns. The pick is random, so that replicas seldom read the
    /// same one.
    pub async fn unread_report(&self) -> Result<Option<UnreadReport>> {
        sql!(
            "select attempt_id, content as report,
                    (select content from outputs where attempt_id = o.attempt_id and name = 'log') as log
             from outputs o
             where name = 'report.json' and attempt_id = (
                 select attempt_id from (
                     select attempt_id from outputs join attempts on id = attempt_id
                     where lacks_returns and name = 'report.json' and ended_at is not null
                     limit 50
                 ) some_unread
                 order by random() limit 1)"
        )
        .first(&self.db)
        .await
    }

    /// Marks a report as read, and adds the figures that release 0.1.0 did not work out to its instance's result.
    pub async fn record_report_read(&self, attempt: AttemptId, summary: Option<&Summary>) -> Result<()> {
        let figures = |new: &Summary| {
            Json(json!({"sharpe": new.sharpe, "sortino": new.sortino, "fitness": new.fitness}))
        };
        sql!(
            "with marked as (
                 update outputs set lacks_returns = false where attempt_id = @attempt and name = 'report.json')
             update instances i set summary = summary || @figures, revision = gen_random_uuid()
             from attempts a
             where a.id = @attempt and i.id = a.instance_id and summary is not null and @figures is not null
               and not exists (select from attempts where instance_id = i.id and number > a.number)",
            attempt,
            figures = summary.map(figures),
        )
        .execute(&self.db)
        .await
    }
}
