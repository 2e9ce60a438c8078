//! Linking broker accounts.

use anyhow::{Context, Result};
use cfleet_api_types::{Consent, ConsentQuery, Link, NewLink};
use cfleet_command_line::ask_secret;
use cfleet_types::{HumanDuration, Name, Text};
use reqwest::Method;

use crate::client::Client;
use crate::login::ask;
use crate::names::only;
use crate::output::{Output, cell, table};

const LINKS: &str = "/api/copy/links";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Link a cTID's trading accounts, by granting access in a browser
    Link {
        /// One that is registered for the application; by default, the coordinator's `copy.redirect_uri`
        #[arg(long)]
        redirect_uri: Option<Text>,
        /// Paste an access and a refresh token instead, a line each. They then belong to cfleet alone
        #[arg(long, conflicts_with = "redirect_uri")]
        tokens: bool,
        /// How long the pasted access token still lasts
        #[arg(long, requires = "tokens")]
        expires_in: Option<HumanDuration>,
    },
    /// List the linked accounts
    Accounts,
    /// Refresh the tokens of an account's link now
    Refresh { account: Name },
    /// Forget an account, and the others that were linked with it
    Unlink { account: Name },
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Link { redirect_uri, tokens, expires_in } => {
                let request = match tokens {
                    true => NewLink {
                        access_token: Some(ask_secret("Access token")?),
                        refresh_token: Some(ask_secret("Refresh token")?),
                        expires_in,
                        ..Default::default()
                    },
                    false => consent(client, redirect_uri).await?,
                };
                let link: Link = client.create(LINKS, &request).await?;
                out.show(&link, accounts(std::slice::from_ref(&link)))
            }
            Self::Accounts => {
                let links: Vec<Link> = client.list(LINKS, &(), usize::MAX).await?;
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
                client.tell(Method::DELETE, &format!("{LINKS}/{}", link.id), &()).await?;
                out.done(format!(
                    "Unlinked {}.",
                    link.accounts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
                ))
            }
        }
    }
}

/// Pasting works from any machine, where listening for the redirect would not.
async fn consent(client: &Client, redirect_uri: Option<Text>) -> Result<NewLink> {
    let Consent { url } =
        client.get("/api/copy/consent", &ConsentQuery { redirect_uri: redirect_uri.clone() }).await?;
    eprintln!(
        "Open this page and grant access:\n\n  {url}\n\nWithin a minute, paste the address that it leads to, even if that page does not load."
    );
    Ok(NewLink { code: Some(ask("Address")?.as_str().into()), redirect_uri, ..Default::default() })
}

async fn find(client: &Client, called: &Name) -> Result<Link> {
    let mut links: Vec<Link> = client.list(LINKS, &(), usize::MAX).await?;
    links.retain(|link| {
        link.accounts
            .iter()
            .any(|account| [account.to_string(), account.id.to_string()].contains(&called.to_string()))
    });
    only(links, "account", called)?.with_context(|| format!("no linked account is {called}"))
}

fn accounts(links: &[Link]) -> String {
    let rows = links.iter().flat_map(|link| {
        link.accounts.iter().map(move |account| {
            let limit = account
                .unfit
                .as_ref()
                .map(|reason| format!("unfit: {reason}"))
                .or((!account.can_trade).then(|| "source only".into()));
            let kind = if account.is_live { "live" } else { "demo" };
            [
                account.to_string(),
                cell(account.broker.as_ref()),
                kind.into(),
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
