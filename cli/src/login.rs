//! Logging in and out.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result};
use cfleet_api_types::{Credentials, Token};
use cfleet_command_line::{SavedLogin, ask_secret};
use cfleet_types::{BaseUrl, Fingerprint, Name};
use reqwest::Method;

use crate::client::Client;
use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "The password is asked for, or read from standard input.")]
pub struct Login {
    /// The coordinator, such as https://fleet.example.com:7400
    #[arg(value_name = "URL")]
    coordinator: Option<BaseUrl>,
    /// By default, it is asked for
    #[arg(long)]
    email: Option<Name>,
    /// Trust certificates signed by this authority
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Trust the self-made certificate whose fingerprint the coordinator logs
    #[arg(long, conflicts_with = "ca_file")]
    fingerprint: Option<Fingerprint>,
}

impl Login {
    pub async fn run(self, url: Option<BaseUrl>, out: Output) -> Result<()> {
        let (url, saved) = Client::destination(self.coordinator.or(url))?;
        let (ca_file, fingerprint) =
            match (self.ca_file.map(std::path::absolute).transpose()?, self.fingerprint, saved) {
                (None, None, Some(saved)) => (saved.ca_file, saved.fingerprint),
                (ca_file, fingerprint, _) => (ca_file, fingerprint),
            };
        if url.is_exposed() {
            eprintln!("warning: {url} is plain HTTP, so the password crosses the network unencrypted");
        }
        let email = match self.email {
            Some(email) => email,
            None => ask("E-mail address")?.parse()?,
        };
        let credentials = Credentials { email, password: ask_secret("Password")? };
        let client = Client::new(SavedLogin { url, token: "none".into(), ca_file, fingerprint })?;
        let token: Token = client.post("/api/auth/token", &credentials).await?;
        let login = SavedLogin { token: token.token.clone(), ..client.login };
        login.save().context("cannot save the login")?;
        out.show(&token, format!("Logged in to {} as {}.", login.url, credentials.email))
    }
}

pub async fn log_out(client: &Client, out: Output) -> Result<()> {
    if SavedLogin::load()?.is_some_and(|saved| saved.token == client.login.token) {
        SavedLogin::forget()?;
    }
    client.tell(Method::DELETE, "/api/auth/token", &()).await?;
    out.done("Logged out.")
}

pub fn ask(what: &str) -> Result<String> {
    if io::stdin().is_terminal() {
        eprint!("{what}: ");
    }
    Ok(io::stdin().lines().next().with_context(|| format!("{what}: expected on standard input"))??)
}
