//! Accounts and cBots.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cfleet_api::{Account, Cbot, Inspect, Inspection, NewAccount, NewCbot, NewPassword};
use cfleet_ctrader::{AccountNumber, Metadata};
use cfleet_service::installation::ask_secret;
use cfleet_types::{Blob, MIB, Name, Span, did_you_mean};
use reqwest::Method;

use crate::client::Client;
use crate::output::{Output, cell, joined, short, time};
use crate::watch::Gauge;

#[derive(clap::Subcommand)]
pub enum AccountCommand {
    /// List your accounts
    #[command(alias = "ls")]
    List,
    /// Store an account. A new cTID's password is asked for, or read from standard input
    Add {
        number: AccountNumber,
        /// The cTID's user name or e-mail address
        #[arg(long)]
        ctid: Name,
        /// Needed when two brokers use the same number
        #[arg(long)]
        broker: Option<Name>,
        #[arg(long)]
        name: Option<Name>,
    },
    /// Replace the stored password of an account's cTID
    Password { account: Name },
    /// Forget an account
    #[command(alias = "rm")]
    Delete { account: Name },
}

impl AccountCommand {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::List => {
                let if_empty = "No accounts yet. Store one with `cfleet account add NUMBER --ctid CTID`.";
                out.list(
                    &accounts(client).await?,
                    if_empty,
                    ["ID", "NUMBER", "NAME", "CTID", "BROKER"],
                    |account| {
                        [
                            short(account.id),
                            account.number.to_string(),
                            cell(account.name.as_ref()),
                            account.ctid.to_string(),
                            cell(account.broker.as_ref()),
                        ]
                    },
                )
            }
            Self::Add { number, ctid, broker, name } => {
                let is_known = accounts(client).await?.iter().any(|account| is_called(&account.ctid, &ctid));
                let password = (!is_known).then(|| ask_secret(&format!("Password of {ctid}"))).transpose()?;
                let account: Account = client
                    .create("/api/accounts", &NewAccount { number, ctid, password, broker, name })
                    .await?;
                let which = if is_known { ", with its cTID's stored password" } else { "" };
                out.show(&account, format!("Stored account {number}{which}."))
            }
            Self::Password { account } => {
                let Account { id, ctid, .. } = find_account(client, &account).await?;
                let request = NewPassword { password: ask_secret(&format!("New password of {ctid}"))? };
                client.tell(Method::PUT, &format!("/api/accounts/{id}/password"), &request).await?;
                out.done(format!("Stored the password of {ctid}."))
            }
            Self::Delete { account } => {
                let Account { id, number, .. } = find_account(client, &account).await?;
                client.tell(Method::DELETE, &format!("/api/accounts/{id}"), &()).await?;
                out.done(format!("Deleted account {number}."))
            }
        }
    }
}

#[derive(clap::Subcommand)]
pub enum CbotCommand {
    /// List your cBots and their versions, newest first
    #[command(alias = "ls")]
    List,
    /// List the parameters that a cBot declares
    Show { cbot: Name },
    /// Upload an .algo file
    #[command(alias = "add")]
    Upload {
        file: PathBuf,
        /// By default, the file's
        #[arg(long)]
        name: Option<Name>,
    },
    /// Delete a version; by name, the latest
    #[command(alias = "rm")]
    Delete { cbot: Name },
}

impl CbotCommand {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::List => {
                let if_empty = "No cBots yet. Upload one with `cfleet cbot upload FILE.algo`.";
                out.list(
                    &cbots(client).await?,
                    if_empty,
                    ["ID", "NAME", "BYTES", "SHA-256", "UPLOADED"],
                    |cbot| {
                        [
                            short(cbot.id),
                            cbot.name.to_string(),
                            cbot.size_bytes.to_string(),
                            short(cbot.sha256),
                            time(cbot.uploaded_at),
                        ]
                    },
                )
            }
            Self::Show { cbot } => {
                let Metadata { parameters } =
                    inspect(client, find_cbot(client, &cbot).await?.id, None).await?;
                out.list(
                    &parameters,
                    "It has no parameters.",
                    ["NAME", "TYPE", "MIN", "MAX", "CHOICES"],
                    |declared| {
                        [
                            declared.name.to_string(),
                            declared.kind.clone(),
                            cell(declared.min),
                            cell(declared.max),
                            cell(joined(declared.choices.keys())),
                        ]
                    },
                )
            }
            Self::Upload { file, name } => {
                let cbot = upload(client, &file, name).await?;
                out.show(&cbot, format!("Uploaded {} ({}).", cbot.name, short(cbot.id)))
            }
            Self::Delete { cbot } => {
                let Cbot { id, name, .. } = find_cbot(client, &cbot).await?;
                client.tell(Method::DELETE, &format!("/api/cbots/{id}"), &()).await?;
                out.done(format!("Deleted version {} of {name}.", short(id)))
            }
        }
    }
}

pub async fn upload(client: &Client, file: &Path, name: Option<Name>) -> Result<Cbot> {
    let content = Blob::new(read_file(file, Blob::MAX_LEN)?)?;
    ensure!(!content.is_empty(), "{} is empty", file.display());
    let name = name.map_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy().parse(), Ok)?;
    let former = cbots(client).await?.into_iter().find(|cbot| is_called(&cbot.name, &name));
    let cbot: Cbot = client.create("/api/cbots", &NewCbot { name, content }).await?;
    if let Some(former) = former.filter(|former| former.id != cbot.id) {
        eprintln!(
            "The name {} now means this file, version {}, and no longer {}.",
            cbot.name,
            short(cbot.id),
            short(former.id)
        );
    }
    Ok(cbot)
}

/// For a new version, that waits for a container.
pub async fn inspect(client: &Client, cbot: impl Display, tag: Option<Name>) -> Result<Metadata> {
    let (route, gauge) = (format!("/api/cbots/{cbot}/inspect"), Gauge::new());
    let request = Inspect { tag, wait: Some(Span(Duration::from_secs(2))) };
    loop {
        match client.create(&route, &request).await? {
            Inspection { metadata: Some(metadata), .. } => return Ok(metadata),
            Inspection { wait_reason, .. } => gauge.say(format!(
                "Asking cTrader for the cBot's parameters. {}",
                wait_reason.unwrap_or_default()
            )),
        }
    }
}

pub fn read_file(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    ensure!(
        read.with_context(|| format!("cannot read {}", path.display()))? <= limit,
        "{} is larger than {} MiB",
        path.display(),
        limit / MIB
    );
    Ok(bytes)
}

pub async fn find_account(client: &Client, called: &Name) -> Result<Account> {
    let has_label = |account: &Account| {
        account.number.to_string() == called.as_str()
            || account.name.as_ref().is_some_and(|name| is_called(name, called))
    };
    let (labelled, others): (Vec<_>, Vec<_>) = accounts(client).await?.into_iter().partition(has_label);
    // A mistyped number must never pick another account by the start of its id.
    let by_id = others
        .into_iter()
        .filter(|account| called.as_str().parse::<AccountNumber>().is_err() && starts(account.id, called));
    only(if labelled.is_empty() { by_id.collect() } else { labelled }, "account", called)?
        .with_context(|| format!("there is no account {called}; store it with `cfleet account add`"))
}

pub async fn find_cbot(client: &Client, called: &Name) -> Result<Cbot> {
    let mut all = cbots(client).await?;
    let hint = did_you_mean(called.as_str(), all.iter().map(|cbot| cbot.name.as_str()));
    if let Some(latest) = all.iter().position(|cbot| is_called(&cbot.name, called)) {
        return Ok(all.swap_remove(latest));
    }
    all.retain(|cbot| starts(cbot.id, called));
    only(all, "cBot", called)?.with_context(|| format!("there is no cBot {called}{hint}"))
}

/// Whether `typed` is enough of the id to be meant as one.
pub fn starts(id: impl ToString, typed: &Name) -> bool {
    typed.as_str().len() >= 4 && id.to_string().starts_with(&typed.as_str().to_lowercase())
}

pub fn only<T>(mut found: Vec<T>, what: &str, called: &Name) -> Result<Option<T>> {
    if found.len() > 1 {
        bail!("{called} fits more than one {what}; give its id");
    }
    Ok(found.pop())
}

pub fn is_called(name: &Name, typed: &Name) -> bool {
    name.as_str().to_lowercase() == typed.as_str().to_lowercase()
}

async fn accounts(client: &Client) -> Result<Vec<Account>> {
    client.list("/api/accounts", &(), usize::MAX).await
}

async fn cbots(client: &Client) -> Result<Vec<Cbot>> {
    client.list("/api/cbots", &(), usize::MAX).await
}
