//! Notifications, and the webhooks that they go to.

use anyhow::{Context, Result};
use cfleet_api_types::{AddedWebhook, NewWebhook, Notification, Webhook, WebhookFormat};
use cfleet_command_line::ask_secret;
use cfleet_types::Name;
use reqwest::Method;

use crate::client::Client;
use crate::names::{at_most_one, is_id_prefix, is_same_name};
use crate::output::{Output, cell, short, time};

/// The top-level commands about notifications.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Show your latest notifications, such as failed runs and trouble with copying
    Notifications {
        /// The largest number of notifications to show
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: usize,
    },
    /// Send your notifications to a chat or to a program. Without a subcommand, list your webhooks
    #[command(alias = "webhooks")]
    Webhook {
        #[command(subcommand)]
        command: Option<WebhookCommand>,
    },
}

/// The subcommands of `cfleet webhook`.
#[derive(clap::Subcommand)]
pub enum WebhookCommand {
    /// List your webhooks, and how their deliveries are going
    #[command(alias = "ls")]
    List,
    /// Add a webhook. Its URL is asked for, or read from standard input
    Add {
        /// The name to give the webhook
        name: Name,
        /// The form of the messages: json (for a program), slack, discord or telegram
        #[arg(long, default_value = "json")]
        format: WebhookFormat,
        /// The id of the Telegram chat to write to. Telegram's URL is
        /// `https://api.telegram.org/botTOKEN/sendMessage`
        #[arg(long, allow_hyphen_values = true)]
        chat_id: Option<Name>,
    },
    /// Send a test message to a webhook
    Test {
        /// The webhook's name, or the start of its id
        webhook: Name,
    },
    /// Delete a webhook, along with the messages that it has not received yet
    #[command(alias = "rm")]
    Delete {
        /// The webhook's name, or the start of its id
        webhook: Name,
    },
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
        let webhooks: Vec<Webhook> = client.list_all("/api/webhooks").await?;
        let route = |typed: &Name| {
            let fitting = webhooks
                .iter()
                .filter(|webhook| is_same_name(&webhook.name, typed) || is_id_prefix(webhook.id, typed));
            let webhook = at_most_one(fitting.collect(), "webhook", typed)?
                .with_context(|| format!("there is no webhook {typed}"))?;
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
                client.execute(Method::POST, &format!("{}/test", route(&webhook)?), &()).await?;
                out.done("A message is on its way. `cfleet webhook list` shows how that went.")
            }
            Self::Delete { webhook } => {
                client.execute(Method::DELETE, &route(&webhook)?, &()).await?;
                out.done(format!("Deleted {webhook}."))
            }
        }
    }
}
