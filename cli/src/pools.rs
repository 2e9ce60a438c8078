//! `cfleet node pools` and `cfleet node token`.

use anyhow::{Context, Result};
use cfleet_api_types::{IssuedJoinToken, JoinToken, NewJoinToken, Pool};
use cfleet_types::{HumanDuration, Label, Mode, Name, PoolName};
use reqwest::Method;

use crate::client::Client;
use crate::names::is_same_name;
use crate::output::{Output, cell, facts, table, time};

/// How many of a pool's changes are shown to people.
const CHANGES: usize = 15;

/// The subcommands of `cfleet node token`.
#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// List the join tokens that admins have made
    #[command(alias = "ls")]
    List,
    /// Make a join token and print it. It is never shown again
    #[command(alias = "add")]
    Create {
        /// The name to give the token
        name: Name,
        /// How long the token lasts, such as 1d. By default, it lasts until it is revoked
        #[arg(long)]
        expires_in: Option<HumanDuration>,
        /// How many nodes the token can enrol. By default, there is no limit
        #[arg(long)]
        max_uses: Option<u16>,
        /// The pool that its nodes belong to. They then take only backtests
        #[arg(long)]
        pool: Option<PoolName>,
        /// The mode of its nodes, whatever their agents say: Run, Backtest or Mixed
        #[arg(long)]
        mode: Option<Mode>,
        /// The labels of its nodes, whatever their agents say, separated by commas
        #[arg(long = "label", value_name = "LABELS", value_delimiter = ',')]
        labels: Option<Vec<Label>>,
    },
    /// Revoke a join token. The nodes that have joined with it stay
    #[command(alias = "rm")]
    Revoke {
        /// The token's name
        name: Name,
    },
}

impl TokenCommand {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let all = async || client.list_all::<JoinToken>("/api/join-tokens").await;
        match self {
            Self::List => out.list(
                &all().await?,
                "No join tokens yet. Make one with `cfleet node token create NAME`.",
                ["NAME", "USES", "EXPIRES", "ITS NODES HAVE"],
                |token| {
                    let expiry = cell(token.expires_at.map(time));
                    [token.name.to_string(), token.uses_in_words(), expiry, cell(token.limits_in_words())]
                },
            ),
            Self::Create { name, expires_in, max_uses, pool, mode, labels } => {
                let request = NewJoinToken { name, expires_in, max_uses, pool, mode, labels };
                let issued: IssuedJoinToken = client.post("/api/join-tokens", &request).await?;
                out.show(&issued, issued.token.expose())
            }
            Self::Revoke { name } => {
                let token = all().await?.into_iter().find(|token| is_same_name(&token.name, &name));
                let id = token.with_context(|| format!("there is no join token {name}"))?.id;
                client.execute(Method::DELETE, &format!("/api/join-tokens/{id}"), &()).await?;
                out.done(format!("Revoked {name}."))
            }
        }
    }
}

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
    let changes = pool.changes.iter().take(CHANGES).rev();
    format!(
        "{facts}\n\n{}",
        table(changes.map(|change| [time(change.at), change.size.to_string(), change.reason.clone()]))
    )
}
