//! The caller's own password and API tokens.

use anyhow::{Context, Result};
use cfleet_api_types::{ApiToken, NewApiToken, PasswordChange, Scope, Token};
use cfleet_command_line::ask_secret;
use cfleet_types::{HumanDuration, Name};
use reqwest::Method;

use crate::client::Client;
use crate::names::is_same_name;
use crate::output::{Output, joined, time};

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
        let all = async || client.list_all::<ApiToken>("/api/tokens").await;
        let Self::Token { command } = self else {
            let change =
                PasswordChange { current: ask_secret("Current password")?, new: ask_secret("New password")? };
            client.execute(Method::PUT, "/api/auth/password", &change).await?;
            return out.done("Changed the password.");
        };
        match command.unwrap_or(TokenCommand::List) {
            TokenCommand::List => out.list(
                &all().await?,
                "No tokens yet. Make one with `cfleet token create NAME`.",
                ["NAME", "SCOPES", "EXPIRES"],
                |token| {
                    [
                        token.name.to_string(),
                        joined(&token.scopes).unwrap_or("only reads".into()),
                        time(token.expires_at),
                    ]
                },
            ),
            TokenCommand::Create { name, scopes, expires_in } => {
                let token: Token = client
                    .post(
                        "/api/tokens",
                        &NewApiToken { name, scopes: scopes.into_iter().collect(), expires_in },
                    )
                    .await?;
                out.show(&token, token.token.expose())
            }
            TokenCommand::Revoke { name } => {
                let token = all().await?.into_iter().find(|token| is_same_name(&token.name, &name));
                let id = token.with_context(|| format!("there is no token {name}"))?.id;
                client.execute(Method::DELETE, &format!("/api/tokens/{id}"), &()).await?;
                out.done(format!("Revoked {name}."))
            }
        }
    }
}
