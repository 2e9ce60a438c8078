//! Logging in and out.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result};
use cfleet_api_types::{CODE_NEEDED, Credentials, Token};
use cfleet_command_line::{SavedLogin, ask_secret};
use cfleet_http_client::Trust;
use cfleet_types::{BaseUrl, Fingerprint, Name};
use reqwest::Method;

use crate::client::Client;
use crate::output::Output;

/// The arguments of `cfleet login`.
#[derive(clap::Args)]
#[command(
    after_help = "The password, and then the code of any second factor, is asked for or read from standard input."
)]
pub struct Login {
    /// The coordinator's URL, such as `https://fleet.example.com:7400`. The default is that of --url
    #[arg(value_name = "URL")]
    coordinator: Option<BaseUrl>,
    /// The e-mail address of your cfleet user. Without this flag, it is asked for
    #[arg(long)]
    email: Option<Name>,
    /// Trust the coordinator if its certificate is signed by the certificate authority in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Trust the coordinator's self-signed certificate if it has this SHA-256 fingerprint, which the
    /// coordinator writes to its log
    #[arg(long, conflicts_with = "ca_file")]
    fingerprint: Option<Fingerprint>,
}

impl Login {
    pub async fn run(self, url: Option<BaseUrl>, out: Output) -> Result<()> {
        let (url, saved) = Client::url_and_login(self.coordinator.or(url))?;
        let mut ca_file = self.ca_file.map(std::path::absolute).transpose()?;
        let mut fingerprint = self.fingerprint;
        // A new login to the same coordinator trusts it as before, unless the flags say otherwise. A pin is
        // dropped once the coordinator has a certificate that needs none.
        if let Some(saved) = saved
            && ca_file.is_none()
            && fingerprint.is_none()
        {
            ca_file = saved.ca_file;
            if saved.fingerprint.is_some() && !Trust::System.accepts(&url.join("/alive")).await {
                fingerprint = saved.fingerprint;
            }
        }
        if url.is_exposed() {
            eprintln!("warning: {url} is plain HTTP, so the password crosses the network unencrypted");
        }
        let email = match self.email {
            Some(email) => email,
            None => ask("E-mail address")?.parse()?,
        };
        let mut credentials = Credentials { email, password: ask_secret("Password")?, code: None };
        let client = Client::new(SavedLogin { url, token: "none".into(), ca_file, fingerprint })?;
        let token: Token = match client.post("/api/auth/token", &credentials).await {
            Err(refusal) if refusal.to_string() == CODE_NEEDED => {
                credentials.code = Some(ask_secret("The code of your app, or a recovery code")?);
                client.post("/api/auth/token", &credentials).await?
            }
            outcome => outcome?,
        };
        let login = SavedLogin { token: token.token.clone(), ..client.login };
        login.save().context("cannot save the login")?;
        out.show(&token, format!("Logged in to {} as {}.", login.url, credentials.email))
    }
}

/// Revokes the token in use, and forgets it if it is the saved one.
pub async fn log_out(client: &Client, out: Output) -> Result<()> {
    if SavedLogin::load()?.is_some_and(|saved| saved.token == client.login.token) {
        SavedLogin::forget()?;
    }
    client
        .execute(Method::DELETE, "/api/auth/token", &())
        .await
        .context("the token was not revoked; if it is still valid, revoke it with `cfleet token revoke`")?;
    out.done("Logged out.")
}

/// Reads a line from standard input, with a prompt if that is a terminal.
pub fn ask(what: &str) -> Result<String> {
    if io::stdin().is_terminal() {
        eprint!("{what}: ");
    }
    let line = io::stdin().lines().next().with_context(|| format!("{what}: expected on standard input"))?;
    Ok(line?)
}
