//! `cfleet node pools`: the pools of disposable backtest nodes.

use anyhow::Result;
use cfleet_api_types::Pool;

use crate::client::Client;
use crate::output::{Output, facts, table, time};

/// How many of a pool's changes are shown to people.
const CHANGES_SHOWN: usize = 15;

/// Shows every pool with its latest changes.
pub async fn show(client: &Client, out: Output) -> Result<()> {
    let pools: Vec<Pool> = client.list_all("/api/pools").await?;
    let described = pools.iter().map(describe).reduce(|all, next| format!("{all}\n\n{next}"));
    out.show(
        &pools,
        described.unwrap_or("There are no pools. They are set in the coordinators' settings.".into()),
    )
}

fn describe(pool: &Pool) -> String {
    let facts = facts([
        ("Pool", Some(format!("{} ({})", pool.name, pool.provider))),
        ("Machines", Some(format!("{}, of which {} have joined", pool.size, pool.joined))),
        ("Wanted", Some(format!("{}, within {} to {}", pool.wanted, pool.min_nodes, pool.max_nodes))),
        ("Node-hours today", Some(format!("{} of {}", pool.node_hours_today, pool.max_node_hours_a_day))),
        ("Problem", pool.problem.clone()),
    ]);
    let changes = pool.changes.iter().take(CHANGES_SHOWN).rev();
    format!(
        "{facts}\n\n{}",
        table(changes.map(|change| [time(change.at), change.size.to_string(), change.reason.clone()]))
    )
}
