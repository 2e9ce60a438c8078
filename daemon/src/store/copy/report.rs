//! How well a destination has copied, from its journal.

use std::time::Duration;

use cfleet_api_types::DestinationReport;
use cfleet_copy_engine::DestinationId;
use postgres_types::Json;

use crate::store::database::Interval;
use crate::store::{Result, Store};

impl Store {
    pub async fn destination_report(&self, id: DestinationId, last: Duration) -> Result<DestinationReport> {
        let percentiles = |column| {
            let at = |share| {
                format!("trim_scale(percentile_disc({share}) within group (order by {column}))::text")
            };
            format!(
                "jsonb_build_object('p50', {}, 'p90', {}, 'p99', {}, 'max', {})",
                at("0.5"),
                at("0.9"),
                at("0.99"),
                at("1")
            )
        };
        let sql = format!(
            "with orders as materialized (
                 select id, status, entry from copy_journal
                 where destination_id = $1 and at > now() - $2 and entry->>'action' not in ('protect', 'amend', 'cancel')
             ), fills as (
                 select entry->>'symbol' as symbol,
                        round(extract(epoch from (entry->>'filledAt')::timestamptz - (entry->>'sourceAt')::timestamptz)::numeric * 1000) as latency,
                        round(((entry->>'price')::numeric - (entry->>'sourcePrice')::numeric) / (entry->>'pip')::numeric, 2)
                            * case entry->>'side' when 'buy' then 1 else -1 end as slippage
                 from orders where status = 'copied'
             ), by_symbol as (
                 select symbol, count(*), {} as \"latencyMs\", {} as \"slippagePips\"
                 from fills where latency + slippage is not null group by rollup (symbol) having count(*) > 0
             ), by_cause as (
                 select entry->>'cause' as cause, count(*), max(id) as latest from orders
                 where status = 'skipped' and entry->>'cause' is not null group by 1
             )
             select jsonb_build_object(
                 'copied', count(*) filter (where status = 'copied'),
                 'rejected', count(*) filter (where status = 'rejected'),
                 'shadow', count(*) filter (where status = 'shadow'),
                 'fills', (select coalesce(jsonb_agg(by_symbol order by symbol nulls first), '[]') from by_symbol),
                 'skips', (select coalesce(jsonb_agg(jsonb_build_object('cause', cause, 'count', count, 'latestReason', entry->'reason')
                                                     order by count desc, cause), '[]')
                           from by_cause join copy_journal on id = latest))
             from orders",
            percentiles("latency"),
            percentiles("slippage")
        );
        self.db.one(&sql, &[&id, &Interval(last)]).await.map(|(Json(report),)| report)
    }
}
