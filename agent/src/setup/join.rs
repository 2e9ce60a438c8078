//! Makes this machine a node: checks first, then writes the settings and starts the service.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use cfleet_command_line::ask_secret;
use cfleet_runtime::checkup;
use cfleet_runtime::installation::{Installation, with_settings};
use cfleet_runtime::settings::Reader;
use cfleet_runtime::tls::read_trust;
use cfleet_types::{BaseUrl, Fingerprint, Mode, Name};
use reqwest::Url;
use tokio::time::{sleep, timeout};

use super::doctor::examine;
use super::join_check::JoinCheck;
use crate::Settings;
use crate::address::source_address;
use crate::settings::Connect;

const DEFAULT_PORT: u16 = 7401;
const TIMEOUT: Duration = Duration::from_secs(20);

const AFTER_HELP: &str = "The join token is asked for, or read from standard input. \
    `cfleetd invite` prints the whole line.\n\
    Joining again updates these settings, and keeps all others and the node's identity.";

/// Check this machine, write its settings, and start it as a node of a cluster
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Join {
    /// The URLs of the coordinators
    #[arg(required = true, value_name = "URL")]
    coordinators: Vec<BaseUrl>,
    /// The fingerprint of the coordinators' self-signed certificate
    #[arg(long)]
    fingerprint: Option<Fingerprint>,
    /// The PEM file of the private authority that has signed the coordinators' certificate
    #[arg(long, value_name = "FILE", conflicts_with = "fingerprint")]
    ca_file: Option<PathBuf>,
    /// The URL at which the coordinators reach this agent [default: port 7401 of whatever address this machine has]
    #[arg(long, value_name = "URL")]
    advertise_url: Option<BaseUrl>,
    /// Dial out to the coordinators, so that this machine needs no open port and no fixed address
    #[arg(long, conflicts_with = "advertise_url")]
    outbound: bool,
    /// The node's name [default: this machine's name]
    #[arg(long)]
    name: Option<Name>,
    /// The work that the node takes: Run, Backtest or Mixed [default: Mixed]
    #[arg(long)]
    mode: Option<Mode>,
    /// How many containers the node may run at once [default: 10]
    #[arg(long)]
    max_instances: Option<u16>,
    /// Check and write the settings, but do not start the agent
    #[arg(long)]
    no_start: bool,
}

impl Join {
    /// Checks the new settings before it writes them, then starts the service and waits until it has registered.
    pub async fn run(self, installation: &Installation) -> Result<()> {
        let file = installation.file.display().to_string();
        let read = |text: &str| {
            Reader::from_toml(&file, text).map(|reader| reader.with_process_env(&Settings::SOURCES))
        };
        let old = installation.read()?;
        let text = self.updated_settings(&old, read(&old)?).await?;
        let settings = read(&text)?.complete(Settings::read)?;
        checkup::conclude(&examine(&settings).await?).context("nothing was changed")?;
        let registration = settings.registration.as_ref().context("`main_url` is empty")?;
        JoinCheck::new(&settings, registration)?
            .check_join_token(&self.coordinators[0])
            .await
            .context("nothing was changed")?;
        installation.write(&text)?;
        if self.no_start || !installation.start()? {
            println!("\nWrote {file}. {}", installation.how_to_start());
            return Ok(());
        }
        let registered = async {
            while !JoinCheck::new(&settings, registration)?.ask(&self.coordinators[0]).await?.1.is_registered
            {
                sleep(Duration::from_millis(300)).await;
            }
            println!("\nThis machine has joined as {}.", registration.name);
            Ok(())
        };
        let not_registered =
            || anyhow!("the agent runs but has not registered; see `systemctl status cfleet-agent`");
        timeout(TIMEOUT, registered).await.unwrap_or_else(|_| Err(not_registered()))
    }

    /// Returns the new text of the settings file. What the operator has set already is replaced only by what is given
    /// here.
    async fn updated_settings(&self, old: &str, mut current: Reader) -> Result<String> {
        let token = ask_secret("Join token")?;
        let urls = self.coordinators.iter().map(BaseUrl::as_str).collect();
        let mut changes =
            vec![("main_url", toml_edit::Value::Array(urls)), ("jwt_secret", token.expose().trim().into())];
        let connect = current.optional::<Connect>("connect")?;
        if self.outbound {
            changes.push(("connect", Connect::Outbound.as_str().into()));
        } else if self.advertise_url.is_some() || connect != Some(Connect::Outbound) {
            changes.extend(connect.map(|_| ("connect", Connect::Inbound.as_str().into())));
            changes.extend(self.inbound_settings(&mut current).await?);
        }
        // The machine's name may change at the next boot, and the node's name must not.
        let name = self.name.as_ref().map(ToString::to_string).or(current.optional("node_name")?);
        changes.push(("node_name", name.unwrap_or_else(cfleet_runtime::process::host_name).into()));
        changes.extend(self.trust_settings(&mut current).await?);
        changes.extend(self.mode.map(|mode| ("mode", mode.as_str().into())));
        changes.extend(self.max_instances.map(|slots| ("max_instances", i64::from(slots).into())));
        with_settings(old, changes)
    }

    /// Returns the settings that say which certificate the coordinators must have. A pin from an earlier join is
    /// dropped once they have a certificate that needs none.
    async fn trust_settings(&self, current: &mut Reader) -> Result<Vec<(&'static str, toml_edit::Value)>> {
        const PIN: &str = "tls.main_fingerprint";
        if let Some(pin) = self.fingerprint {
            return Ok(vec![(PIN, pin.to_string().into())]);
        }
        let is_pinned = current.optional::<Fingerprint>(PIN)?.is_some();
        let mut changes = Vec::new();
        if let Some(file) = &self.ca_file {
            changes.push(("tls.ca_file", std::path::absolute(file)?.display().to_string().into()));
        }
        let authorities = read_trust(current, "tls.ca_file")?;
        if is_pinned
            && (self.ca_file.is_some() || authorities.accepts(&self.coordinators[0].join("/alive")).await)
        {
            changes.push((PIN, "".into()));
        }
        Ok(changes)
    }

    /// Returns the settings with which the coordinators can call this machine. Without an `advertise_url`, the agent
    /// gives whatever address the machine has at each heartbeat.
    async fn inbound_settings(&self, current: &mut Reader) -> Result<Vec<(&'static str, toml_edit::Value)>> {
        let mut changes =
            Vec::from_iter(self.advertise_url.iter().map(|url| ("advertise_url", url.as_str().into())));
        let given = self.advertise_url.clone().or(current.optional("advertise_url")?);
        let given = given.map(|url| Url::parse(url.as_str())).transpose()?;
        let mut is_set = |key| current.optional::<String>(key).map(|value| value.is_some());
        if !is_set("listen")? {
            let is_v6 = match &given {
                Some(url) => url.host_str().is_some_and(|host| host.starts_with('[')),
                None => {
                    let coordinator = &self.coordinators[0];
                    source_address(coordinator)
                        .await
                        .with_context(|| format!("cannot reach {coordinator}"))?
                        .is_ipv6()
                }
            };
            let any = if is_v6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
            let port = given.as_ref().and_then(Url::port).unwrap_or(DEFAULT_PORT);
            changes.push(("listen", SocketAddr::new(any, port).to_string().into()));
        }
        if !is_set("tls.cert_file")? && !is_set("tls.self_signed")? {
            changes.push(("tls.self_signed", given.is_none_or(|url| url.scheme() == "https").into()));
        }
        Ok(changes)
    }
}
