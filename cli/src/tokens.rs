//! The caller's own password and API tokens.

use anyhow::{Context, Result};
use cfleet_api_types::{ApiToken, NewApiToken, PasswordChange, Scope, Token};
use cfleet_command_line::ask_secret;
use cfleet_types::{HumanDuration, Name};
use reqwest::Method;
use serde::Deserialize;

use crate::client::Client;
use crate::names::is_same_name;
use crate::output::{Output, joined, time};

const TOKENS: &str = "/api/tokens";

/// The top-level commands about the caller's own credentials.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Change your cfleet password, and end your other logins. The old and the new password are asked for
    Password,
    /// Manage API tokens, with which a script or an AI assistant acts for you. Without a subcommand, list them
    #[command(alias = "tokens")]
    Token {
        #[command(subcommand)]
        command: Option<TokenCommand>,
    },
}

/// The subcommands of `cfleet token`.
#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// List your API tokens
    #[command(alias = "ls")]
    List,
    /// Make an API token and print it. It is never shown again
    #[command(alias = "add")]
    Create {
        /// The name to give the token, which the audit trail shows
        name: Name,
        /// What the token may change, separated by commas: backtest (cBots, backtests and sweeps), trade (runs,
        /// accounts and copy trading) or admin (nodes, users and the hold). Without any, it can only read
        #[arg(long = "scope", value_name = "SCOPES", value_delimiter = ',')]
        scopes: Vec<Scope>,
        /// How long the token lasts, such as 30d. The default is the coordinator's setting `token_ttl`
        #[arg(long)]
        expires_in: Option<HumanDuration>,
    },
    /// Revoke an API token, so that it stops working at once
    #[command(alias = "rm")]
    Revoke {
        /// The token's name
        name: Name,
    },
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Password => {
                let current = ask_secret("Current password")?;
                let change = PasswordChange { current, new: ask_secret("New password")? };
                client.execute(Method::PUT, "/api/auth/password", &change).await?;
                out.done("Changed the password.")
            }
            Self::Token { command } => command.unwrap_or(TokenCommand::List).run(client, out).await,
        }
    }
}

impl TokenCommand {
    async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::List => out.list(
                &client.list_all::<ApiToken>(TOKENS).await?,
                "No tokens yet. Make one with `cfleet token create NAME`.",
                ["NAME", "SCOPES", "EXPIRES"],
                |token| {
                    let scopes = joined(&token.scopes).unwrap_or("only reads".into());
                    [token.name.to_string(), scopes, time(token.expires_at)]
                },
            ),
            Self::Create { name, scopes, expires_in } => {
                let request = NewApiToken { name, scopes: scopes.into_iter().collect(), expires_in };
                let token: Token = client.post(TOKENS, &request).await?;
                out.show(&token, token.token.expose())
            }
            Self::Revoke { name } => revoke(client, TOKENS, "token", &name, out).await,
        }
    }
}

/// The fields that API tokens and join tokens have in common in their lists.
#[derive(Deserialize)]
struct ListedToken {
    id: String,
    name: Name,
}

/// Revokes the token of this name among those that `route` lists. `what` names the kind of token.
pub async fn revoke(client: &Client, route: &str, what: &str, name: &Name, out: Output) -> Result<()> {
    let tokens: Vec<ListedToken> = client.list_all(route).await?;
    let token = tokens.into_iter().find(|token| is_same_name(&token.name, name));
    let id = token.with_context(|| format!("there is no {what} {name}"))?.id;
    client.execute(Method::DELETE, &format!("{route}/{id}"), &()).await?;
    out.done(format!("Revoked {name}."))
}
