//! `cfleet cbot`: uploading cBots, and finding those that are uploaded.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cfleet_api_types::{Cbot, Inspect, Inspection, NewCbot};
use cfleet_ctrader_cli::Metadata;
use cfleet_types::{Blob, HumanDuration, Name, did_you_mean};
use reqwest::Method;

use crate::client::{Client, segment};
use crate::files::{has_extension, read_file};
use crate::names::{at_most_one, is_id_prefix, is_same_name};
use crate::output::{Output, cell, joined, short, time};
use crate::progress::Progress;

/// The subcommands of `cfleet cbot`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// List your cBots and their versions, newest first
    #[command(alias = "ls")]
    List,
    /// List the parameters that a cBot declares, with their types and limits. For a new version, this waits
    /// for a node to read them
    Show {
        /// The cBot as NAME@VERSION, or as its name alone for the pinned or latest version
        cbot: Name,
    },
    /// Upload a cBot. New content under an existing name becomes a new version of that cBot
    #[command(alias = "add")]
    Upload {
        /// The .algo file that cTrader built
        file: PathBuf,
        /// The name to give the cBot. The default is the file's name without its extension
        #[arg(long)]
        name: Option<Name>,
    },
    /// Make a cBot's name mean one version, whatever is uploaded or backtested later. Runs keep the version that they
    /// have
    Pin {
        /// The version as NAME@VERSION, or the name alone for the version that it means now
        cbot: Name,
    },
    /// Let the next upload move a cBot's name again
    Unpin {
        /// The cBot's name
        cbot: Name,
    },
    /// Delete one version of a cBot
    #[command(alias = "rm")]
    Delete {
        /// The cBot as NAME@VERSION, or as its name alone for the pinned or latest version
        cbot: Name,
    },
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::List => {
                let if_empty = "No cBots yet. Upload one with `cfleet cbot upload FILE.algo`.";
                out.list(
                    &cbots(client).await?,
                    if_empty,
                    ["VERSION", "NAME", "BYTES", "SHA-256", "UPLOADED", "PINNED"],
                    |cbot| {
                        [
                            short(cbot.id),
                            cbot.name.to_string(),
                            cbot.size_bytes.to_string(),
                            short(cbot.sha256),
                            time(cbot.uploaded_at),
                            cell(cbot.is_pinned.then_some("pinned")),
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
                            cell(joined(
                                declared.choices.iter().map(|(name, number)| format!("{name} ({number})")),
                            )),
                        ]
                    },
                )
            }
            Self::Upload { file, name } => {
                let cbot = upload(client, &file, name).await?;
                out.show(&cbot, format!("Uploaded {} ({}).", cbot.name, short(cbot.id)))
            }
            Self::Pin { cbot } => {
                let id = find_cbot(client, &cbot).await?.id;
                let cbot: Cbot = client.put(&format!("/api/cbots/{id}/pin"), &()).await?;
                out.show(&cbot, format!("The name {} is pinned to version {}.", cbot.name, short(id)))
            }
            Self::Unpin { cbot } => {
                let Cbot { id, name, .. } = find_cbot(client, &cbot).await?;
                client.execute(Method::DELETE, &format!("/api/cbots/{id}/pin"), &()).await?;
                out.done(format!("The name {name} will move with the next upload."))
            }
            Self::Delete { cbot } => {
                let Cbot { id, name, .. } = find_cbot(client, &cbot).await?;
                client.execute(Method::DELETE, &format!("/api/cbots/{id}"), &()).await?;
                out.done(format!("Deleted version {} of {name}.", short(id)))
            }
        }
    }
}

/// Says whether what was given for a cBot is a file, and not the name of an uploaded one.
pub fn is_algo_file(given: &str) -> Result<bool> {
    ensure!(
        !has_extension(given, "cs"),
        "{given} is source code; build it in cTrader, and give the .algo file"
    );
    Ok(has_extension(given, "algo") || given.contains(std::path::is_separator))
}

/// Reads an `.algo` file. Without a `name`, the cBot is named after the file.
pub fn read_algo(file: &Path, name: Option<Name>) -> Result<NewCbot> {
    let content = Blob::new(read_file(file, Blob::MAX_LEN)?)?;
    ensure!(!content.is_empty(), "{} is empty", file.display());
    let name = match name {
        Some(name) => name,
        None => file.file_stem().unwrap_or_default().to_string_lossy().parse()?,
    };
    Ok(NewCbot { name, content })
}

pub async fn upload(client: &Client, file: &Path, name: Option<Name>) -> Result<Cbot> {
    send(client, &read_algo(file, name)?).await
}

/// Uploads the file or, without one, looks the name up. Returns the version's id in the form that a request takes.
pub async fn upload_or_find(
    client: &Client,
    file: Option<&Path>,
    name: Option<&Name>,
) -> Result<Option<Name>> {
    let cbot = match (file, name) {
        (Some(file), _) => upload(client, file, None).await?,
        (None, Some(name)) => find_cbot(client, name).await?,
        (None, None) => return Ok(None),
    };
    Ok(Some(cbot.id.to_string().parse()?))
}

/// Uploads a cBot, and says which version its name means now if that is not obvious.
pub async fn send(client: &Client, upload: &NewCbot) -> Result<Cbot> {
    let former = cbots(client).await?.into_iter().find(|cbot| is_same_name(&cbot.name, &upload.name));
    let cbot: Cbot = client.create("/api/cbots", upload).await?;
    let name = &cbot.name;
    let version = short(cbot.id);
    match former.filter(|former| former.id != cbot.id) {
        Some(former) if former.is_pinned => {
            eprintln!("This file is {name}@{version}. The name {name} stays pinned to {}.", short(former.id));
        }
        Some(former) => eprintln!(
            "The name {name} now means this file, version {version}, and no longer {}. \
             `cfleet cbot pin` keeps a name where it is.",
            short(former.id)
        ),
        None => {}
    }
    Ok(cbot)
}

/// Returns the parameters that a cBot declares. For a new version, this waits until a container has read them.
pub async fn inspect(client: &Client, cbot: impl Display, tag: Option<Name>) -> Result<Metadata> {
    let route = format!("/api/cbots/{cbot}/inspect");
    let progress = Progress::new();
    let request = Inspect { tag, wait: Some(HumanDuration(Duration::from_secs(2))) };
    loop {
        match client.create(&route, &request).await? {
            Inspection { metadata: Some(metadata), .. } => return Ok(metadata),
            Inspection { wait_reason, .. } => progress.set_message(format!(
                "Asking cTrader for the cBot's parameters. {}",
                wait_reason.unwrap_or_default()
            )),
        }
    }
}

/// Finds the version that a name or `name@version` means, or else the version whose id starts with the text.
pub async fn find_cbot(client: &Client, typed: &Name) -> Result<Cbot> {
    let mut all = cbots(client).await?;
    let hint = did_you_mean(typed.as_str(), all.iter().map(|cbot| cbot.name.as_str()));
    if let Some(latest) = all.iter().position(|cbot| is_same_name(&cbot.name, typed)) {
        return Ok(all.swap_remove(latest));
    }
    if typed.as_str().contains('@') {
        return client.get(&format!("/api/cbots/{}", segment(typed)), &()).await;
    }
    all.retain(|cbot| is_id_prefix(cbot.id, typed));
    at_most_one(all, "cBot", typed)?.with_context(|| format!("there is no cBot {typed}{hint}"))
}

async fn cbots(client: &Client) -> Result<Vec<Cbot>> {
    client.list_all("/api/cbots").await
}
