//! The caller's own password and API tokens.

use anyhow::{Context, Result};
use cfleet_api_types::{ApiToken, NewApiToken, PasswordChange, Scope, Token};
use cfleet_command_line::ask_secret;
use cfleet_types::{HumanDuration, Name};
use reqwest::Method;

use crate::client::Client;
use crate::names::is_called;
use crate::output::{Output, joined, time};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Change your password, and end your other logins
    Password,
    /// List, make and revoke API tokens
    #[command(alias = "tokens")]
    Token {
        #[command(subcommand)]
        command: Option<TokenCommand>,
    },
}

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// List your tokens
    #[command(alias = "ls")]
    List,
    /// Make a token, and print it once
    #[command(alias = "add")]
    Create {
        name: Name,
        /// What it may change: backtest, trade or admin. Without any, it only reads
        #[arg(long = "scope", value_name = "SCOPES", value_delimiter = ',')]
        scopes: Vec<Scope>,
        /// Such as 30d; by default, the coordinator's `token_ttl`
        #[arg(long)]
        expires_in: Option<HumanDuration>,
    },
    /// End a token at once
    #[command(alias = "rm")]
    Revoke { name: Name },
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let all = async || client.list::<ApiToken>("/api/tokens", &(), usize::MAX).await;
        let Self::Token { command } = self else {
            let change =
                PasswordChange { current: ask_secret("Current password")?, new: ask_secret("New password")? };
            client.tell(Method::PUT, "/api/auth/password", &change).await?;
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
                let token = all().await?.into_iter().find(|token| is_called(&token.name, &name));
                let id = token.with_context(|| format!("there is no token {name}"))?.id;
                client.tell(Method::DELETE, &format!("/api/tokens/{id}"), &()).await?;
                out.done(format!("Revoked {name}."))
            }
        }
    }
}
