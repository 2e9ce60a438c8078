//! Makes this host a node: checks first, then writes the settings and starts the service.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use cfleet_command_line::ask_secret;
use cfleet_runtime::checkup;
use cfleet_runtime::installation::{Installation, with_settings};
use cfleet_runtime::settings::Reader;
use cfleet_types::{BaseUrl, Fingerprint, Mode, Name};
use reqwest::Url;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::doctor::{Inquiry, examine};
use crate::Settings;

const DEFAULT_PORT: u16 = 7401;
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(
    after_help = "The join token is asked for, or read from standard input. `cfleetd invite` prints the whole \
                        line.\nJoining again updates these settings, and keeps all others and the node's identity."
)]
pub struct Join {
    /// The coordinators
    #[arg(required = true, value_name = "URL")]
    coordinators: Vec<BaseUrl>,
    /// Of the coordinators' self-made certificate
    #[arg(long)]
    fingerprint: Option<Fingerprint>,
    /// Where they reach this agent [default: port 7401 of this host's address towards them]
    #[arg(long, value_name = "URL")]
    advertise_url: Option<BaseUrl>,
    /// The node's name [default: the host name]
    #[arg(long)]
    name: Option<Name>,
    /// Run, Backtest or Mixed [default: Mixed]
    #[arg(long)]
    mode: Option<Mode>,
    /// How many containers it may run at once [default: 10]
    #[arg(long)]
    max_instances: Option<u16>,
    /// Only check, and write the settings
    #[arg(long)]
    no_start: bool,
}

impl Join {
    pub async fn run(self, installation: &Installation) -> Result<()> {
        let (file, old) = (installation.file.display().to_string(), installation.read()?);
        let text =
            self.settings(&old, Reader::from_toml(&file, &old)?.with_process_env(&Settings::SOURCES)).await?;
        let settings =
            Reader::from_toml(&file, &text)?.with_process_env(&Settings::SOURCES).complete(Settings::read)?;
        checkup::conclude(&examine(&settings).await?).context("nothing was changed")?;
        let registration = settings.registration.as_ref().context("`main_url` is empty")?;
        Inquiry::new(&settings, registration)?
            .check_join_token(&self.coordinators[0])
            .await
            .context("nothing was changed")?;
        installation.write(&text)?;
        if self.no_start || !installation.start()? {
            println!("\nWrote {file}. {}", installation.how_to_start());
            return Ok(());
        }
        let registered = async {
            while !Inquiry::new(&settings, registration)?.ask(&self.coordinators[0]).await?.is_registered {
                sleep(Duration::from_millis(300)).await;
            }
            println!("\nThis host has joined as {}.", registration.name);
            Ok(())
        };
        let silence =
            || anyhow!("the agent runs but has not registered; see `systemctl status cfleet-agent`");
        timeout(TIMEOUT, registered).await.unwrap_or_else(|_| Err(silence()))
    }

    /// What the operator has set already is replaced only by what is given here.
    async fn settings(&self, old: &str, mut current: Reader) -> Result<String> {
        let token = ask_secret("Join token")?;
        let urls = self.coordinators.iter().map(BaseUrl::as_str).collect();
        let mut changes =
            vec![("main_url", toml_edit::Value::Array(urls)), ("jwt_secret", token.expose().trim().into())];
        let mut setting = |key| current.optional::<String>(key);
        let (listen, has_certificate) = (setting("listen")?, setting("tls.cert_file")?.is_some());
        let advertise_url = match (&self.advertise_url, setting("advertise_url")?) {
            (Some(given), _) => Url::parse(given.as_str())?,
            (None, Some(known)) => Url::parse(&known).context("setting `advertise_url`")?,
            (None, None) => {
                let port = listen.as_ref().and_then(|listen| listen.rsplit_once(':')?.1.parse().ok());
                let own = SocketAddr::new(self.own_address().await?.ip(), port.unwrap_or(DEFAULT_PORT));
                Url::parse(&format!("https://{own}"))?
            }
        };
        changes.push(("advertise_url", advertise_url.as_str().trim_end_matches('/').into()));
        if listen.is_none() {
            let is_v6 = advertise_url.host_str().is_some_and(|machine| machine.starts_with('['));
            let any = if is_v6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
            changes.push((
                "listen",
                SocketAddr::new(any, advertise_url.port().unwrap_or(DEFAULT_PORT)).to_string().into(),
            ));
        }
        if !has_certificate && setting("tls.self_signed")?.is_none() {
            changes.push(("tls.self_signed", (advertise_url.scheme() == "https").into()));
        }
        // The host name may change at the next boot, and the node's name must not.
        let name = self.name.as_ref().map(ToString::to_string).or(setting("node_name")?);
        changes.push(("node_name", name.unwrap_or_else(cfleet_runtime::process::host_name).into()));
        changes.extend(self.fingerprint.map(|pin| ("tls.main_fingerprint", pin.to_string().into())));
        changes.extend(self.mode.map(|mode| ("mode", mode.as_str().into())));
        changes.extend(self.max_instances.map(|slots| ("max_instances", i64::from(slots).into())));
        with_settings(old, changes)
    }

    async fn own_address(&self) -> Result<SocketAddr> {
        let url = Url::parse(self.coordinators[0].as_str())?;
        let connect = async { TcpStream::connect(&*url.socket_addrs(|| None)?).await?.local_addr() };
        let address = timeout(TIMEOUT, connect).await.unwrap_or(Err(std::io::ErrorKind::TimedOut.into()));
        address
            .with_context(|| format!("cannot reach {}; is its port open to this host?", self.coordinators[0]))
    }
}
