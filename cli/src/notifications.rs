//! Notifications, and the webhooks that they go to.

use anyhow::{Context, Result};
use cfleet_api_types::{AddedWebhook, NewWebhook, Notification, Webhook, WebhookFormat};
use cfleet_command_line::ask_secret;
use cfleet_types::Name;
use reqwest::Method;

use crate::client::Client;
use crate::names::{is_called, only, starts};
use crate::output::{Output, cell, short, time};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what has needed your attention
    Notifications {
        /// The most to list
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: usize,
    },
    /// Send your notifications to a chat, or to a program
    #[command(alias = "webhooks")]
    Webhook {
        #[command(subcommand)]
        command: Option<WebhookCommand>,
    },
}

#[derive(clap::Subcommand)]
pub enum WebhookCommand {
    /// List your webhooks
    #[command(alias = "ls")]
    List,
    /// Add a webhook. Its URL is asked for, or read from standard input
    Add {
        name: Name,
        /// json, slack, discord or telegram
        #[arg(long, default_value = "json")]
        format: WebhookFormat,
        /// For Telegram, whose URL is https://api.telegram.org/botTOKEN/sendMessage
        #[arg(long, allow_hyphen_values = true)]
        chat_id: Option<Name>,
    },
    /// Send it a message
    Test { webhook: Name },
    /// Forget it, and what it has yet to get
    #[command(alias = "rm")]
    Delete { webhook: Name },
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Webhook { command } => command.unwrap_or(WebhookCommand::List).run(client, out).await,
            Self::Notifications { limit } => {
                let mut all: Vec<Notification> = client.list("/api/notifications", &(), limit).await?;
                all.reverse();
                out.list(&all, "No notifications.", ["TIME", "MESSAGE"], |one| {
                    [time(one.at), one.message.clone()]
                })
            }
        }
    }
}

impl WebhookCommand {
    async fn run(self, client: &Client, out: Output) -> Result<()> {
        let webhooks: Vec<Webhook> = client.list("/api/webhooks", &(), usize::MAX).await?;
        let route = |called: &Name| {
            let fitting = webhooks
                .iter()
                .filter(|webhook| is_called(&webhook.name, called) || starts(webhook.id, called));
            let webhook = only(fitting.collect(), "webhook", called)?
                .with_context(|| format!("there is no webhook {called}"))?;
            anyhow::Ok(format!("/api/webhooks/{}", webhook.id))
        };
        match self {
            Self::List => {
                let header = ["ID", "NAME", "FORMAT", "HOST", "PENDING", "DELIVERED", "PROBLEM"];
                out.list(
                    &webhooks,
                    "No webhooks yet. Add one with `cfleet webhook add NAME`.",
                    header,
                    |webhook| {
                        let Webhook { id, name, format, host, pending, delivered_at, problem } = webhook;
                        [
                            short(id),
                            name.to_string(),
                            format.to_string(),
                            host.clone(),
                            pending.to_string(),
                            cell(delivered_at.map(time)),
                            cell(problem.as_ref()),
                        ]
                    },
                )
            }
            Self::Add { name, format, chat_id } => {
                let added: AddedWebhook = client
                    .create("/api/webhooks", &NewWebhook { name, format, url: ask_secret("URL")?, chat_id })
                    .await?;
                out.show(
                    &added,
                    format!(
                        "Added. Its requests are signed with this, which is shown only once:\n{}",
                        added.secret.expose()
                    ),
                )
            }
            Self::Test { webhook } => {
                client.tell(Method::POST, &format!("{}/test", route(&webhook)?), &()).await?;
                out.done("A message is on its way. `cfleet webhook list` shows how that went.")
            }
            Self::Delete { webhook } => {
                client.tell(Method::DELETE, &route(&webhook)?, &()).await?;
                out.done(format!("Deleted {webhook}."))
            }
        }
    }
}
