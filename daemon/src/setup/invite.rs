//! `cfleetd invite`, which prints the commands to paste on other machines.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use cfleet_runtime::settings::Reader;
use cfleet_runtime::tls::{Identity, ServerTls};
use cfleet_types::Secret;
use serde::{Deserialize, Serialize};

use crate::replica::open_store;
use crate::settings::Settings;

/// The settings that all replicas must agree on.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Invitation {
    /// The URL is absent if it would not work from another machine.
    pub database_url: Option<Secret>,
    pub secret_key: Secret,
    pub join_token: Secret,
}

impl Invitation {
    pub fn decode(text: &Secret) -> Result<Self> {
        let json = BASE64_URL_SAFE_NO_PAD.decode(text.expose().trim()).ok();
        let invitation = json.and_then(|json| serde_json::from_slice(&json).ok());
        invitation.context("that is not a whole invitation; `cfleetd invite` prints it on a replica")
    }
}

/// Prints the commands that log in, add a node and add a replica. It also migrates the database, and creates the
/// owner if the settings name one.
pub async fn invite(settings: &Settings, reader: &mut Reader) -> Result<()> {
    let join_token = if settings.discovery.enabled { settings.discovery.join_tokens.first() } else { None };
    let join_token =
        join_token.context("discovery is off; set `discovery.enabled` and `discovery.join_token`")?;
    let store = open_store(settings).await?;
    let pin = match settings.tls {
        ServerTls::SelfSigned => {
            format!(
                " --fingerprint {}",
                store
                    .shared_identity(&Identity::self_signed_for(settings.own_hosts())?)
                    .await?
                    .fingerprint()?
            )
        }
        ServerTls::Plain | ServerTls::Provided(_) => String::new(),
    };
    let others = store.replicas().await?.into_iter().map(|replica| replica.url.to_string());
    let urls = BTreeSet::from_iter(others.chain([settings.advertise_url.to_string()]));
    let urls = urls.iter().map(|url| quoted(url)).collect::<Vec<_>>().join(" ");

    let is_local = settings.database.url.is_local();
    let database_url = reader.secret("database.url")?;
    let invitation = Invitation {
        database_url: if is_local { None } else { database_url },
        secret_key: settings.secret_keys[0].clone(),
        join_token: join_token.clone(),
    };
    let invitation = BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&invitation)?);
    let database = if is_local { " --database-url URL" } else { "" };
    let note = if is_local { ", once Postgres can be reached from there at some URL" } else { "" };
    let sudo = if std::env::var_os("SUDO_USER").is_some() { "sudo " } else { "" };
    let email = settings.owner.as_ref().map(|owner| format!(" --email {}", quoted(owner.email.as_str())));

    println!(
        "Log in at {} in a browser, or with:\n  cfleet login {}{pin}{}\n",
        settings.public_url,
        quoted(settings.advertise_url.as_str()),
        email.unwrap_or_default()
    );
    println!(
        "On each machine with Docker:\n  echo {} | {sudo}cfleet-agent join {urls}{pin}\n",
        quoted(join_token.expose())
    );
    println!(
        "On the machine of another replica{note}:\n  echo {invitation} | {sudo}cfleetd init --replica{database}"
    );
    Ok(())
}

/// Quotes a word for a shell, if it needs that.
fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
