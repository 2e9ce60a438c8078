//! Linking broker accounts.

use anyhow::{Context, Result};
use cfleet_api_types::{Consent, ConsentQuery, Link, NewLink};
use cfleet_command_line::ask_secret;
use cfleet_types::{HumanDuration, Name, Text};
use reqwest::Method;

use crate::client::Client;
use crate::login::ask;
use crate::names::{at_most_one, is_number_or_id};
use crate::output::{Output, cell, table};

const LINKS: &str = "/api/copy/links";

/// The subcommands of `cfleet copy` that are about links.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Link the trading accounts of a cTrader ID for copy trading, by granting access in a browser
    Link {
        /// The address that cTrader sends the browser to afterwards. It must be registered for the Open API
        /// application. The default is the coordinator's setting `copy.redirect_uri`
        #[arg(long)]
        redirect_uri: Option<Text>,
        /// Paste an Open API access token and refresh token instead, a line each. cfleet then refreshes them, so
        /// no other program may use them
        #[arg(long, conflicts_with = "redirect_uri")]
        tokens: bool,
        /// How long the pasted access token still lasts, such as 30d, so that cfleet can refresh it in time
        #[arg(long, requires = "tokens")]
        expires_in: Option<HumanDuration>,
    },
    /// List the accounts that are linked for copy trading
    Accounts,
    /// Refresh the Open API tokens of a link now
    Refresh {
        /// The number of any account of the link
        account: Name,
    },
    /// Remove a link, with all the accounts that were linked together
    Unlink {
        /// The number of any account of the link
        account: Name,
    },
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Link { redirect_uri, tokens, expires_in } => {
                let request = if tokens {
                    NewLink {
                        access_token: Some(ask_secret("Access token")?),
                        refresh_token: Some(ask_secret("Refresh token")?),
                        expires_in,
                        ..Default::default()
                    }
                } else {
                    consent(client, redirect_uri).await?
                };
                let link: Link = client.create(LINKS, &request).await?;
                out.show(&link, accounts(std::slice::from_ref(&link)))
            }
            Self::Accounts => {
                let links: Vec<Link> = client.list_all(LINKS).await?;
                out.show(
                    &links,
                    if links.is_empty() {
                        "No accounts yet. Link some with `cfleet copy link`.".into()
                    } else {
                        accounts(&links)
                    },
                )
            }
            Self::Refresh { account } => {
                let link: Link = client
                    .post(&format!("{LINKS}/{}/refresh", find(client, &account).await?.id), &())
                    .await?;
                out.show(&link, "The tokens are being refreshed.")
            }
            Self::Unlink { account } => {
                let link = find(client, &account).await?;
                client.execute(Method::DELETE, &format!("{LINKS}/{}", link.id), &()).await?;
                out.done(format!(
                    "Unlinked {}.",
                    link.accounts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
                ))
            }
        }
    }
}

/// Asks the user to grant access and to paste the address that this leads to. Pasting works from any machine,
/// where listening for the redirect would not.
async fn consent(client: &Client, redirect_uri: Option<Text>) -> Result<NewLink> {
    let Consent { url } =
        client.get("/api/copy/consent", &ConsentQuery { redirect_uri: redirect_uri.clone() }).await?;
    eprintln!(
        "Open this page and grant access:\n\n  {url}\n\n\
         Within a minute, paste the address that it leads to, even if that page does not load."
    );
    Ok(NewLink { code: Some(ask("Address")?.as_str().into()), redirect_uri, ..Default::default() })
}

/// Finds the link that has the account with this number or id.
async fn find(client: &Client, typed: &Name) -> Result<Link> {
    let mut links: Vec<Link> = client.list_all(LINKS).await?;
    links.retain(|link| link.accounts.iter().any(|account| is_number_or_id(account, typed.as_str())));
    at_most_one(links, "account", typed)?.with_context(|| format!("no linked account is {typed}"))
}

/// Makes a table of the links' accounts, with a line below it for each link that has none.
fn accounts(links: &[Link]) -> String {
    let rows = links.iter().flat_map(|link| {
        link.accounts.iter().map(move |account| {
            let limit = account
                .unfit
                .as_ref()
                .map(|reason| format!("unsupported: {reason}"))
                .or((!account.can_trade).then(|| "source only".into()));
            [
                account.to_string(),
                cell(account.broker.as_ref()),
                account.live_or_demo().into(),
                account.currency.clone(),
                account.id.to_string(),
                link.problem.clone().or(limit).unwrap_or("ready".into()),
            ]
        })
    });
    let header = ["ACCOUNT", "BROKER", "KIND", "CURRENCY", "ID", "STATUS"].map(str::to_owned);
    let unlisted = links.iter().filter(|link| link.accounts.is_empty());
    let problems = unlisted
        .map(|link| format!("\nA link has no accounts yet. {}", link.problem.as_deref().unwrap_or_default()));
    table([header].into_iter().chain(rows)) + &String::from_iter(problems)
}
