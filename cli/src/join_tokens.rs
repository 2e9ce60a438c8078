//! `cfleet node token`: the tokens with which agents enrol as nodes.

use anyhow::Result;
use cfleet_api_types::{IssuedJoinToken, JoinToken, NewJoinToken};
use cfleet_types::{HumanDuration, Label, Mode, Name, PoolName};

use crate::client::Client;
use crate::output::{Output, cell, time};
use crate::tokens::revoke;

const JOIN_TOKENS: &str = "/api/join-tokens";

/// The subcommands of `cfleet node token`.
#[derive(clap::Subcommand)]
pub enum Command {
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

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::List => out.list(
                &client.list_all::<JoinToken>(JOIN_TOKENS).await?,
                "No join tokens yet. Make one with `cfleet node token create NAME`.",
                ["NAME", "USES", "EXPIRES", "ITS NODES HAVE"],
                |token| {
                    let expiry = cell(token.expires_at.map(time));
                    [token.name.to_string(), token.uses_in_words(), expiry, cell(token.limits_in_words())]
                },
            ),
            Self::Create { name, expires_in, max_uses, pool, mode, labels } => {
                let request = NewJoinToken { name, expires_in, max_uses, pool, mode, labels };
                let issued: IssuedJoinToken = client.post(JOIN_TOKENS, &request).await?;
                out.show(&issued, issued.token.expose())
            }
            Self::Revoke { name } => revoke(client, JOIN_TOKENS, "join token", &name, out).await,
        }
    }
}
