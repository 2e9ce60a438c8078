//! Writes a working configuration, and starts the service.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use cfleet_service::installation::{Installation, ask_secret, run, with_settings};
use cfleet_service::process::host_name;
use cfleet_service::settings::Reader;
use cfleet_types::{BaseUrl, Name, Secret};

use super::invite::Invitation;

const DEFAULT_PORT: u16 = 7400;
/// The role is the service's user, so the socket needs no password.
const LOCAL_URL: &str = "postgres://cfleetd@%2Fvar%2Frun%2Fpostgresql/cfleet";

#[derive(clap::Args)]
pub struct Init {
    /// Make a role and a database in this host's Postgres, and use those
    #[arg(long, conflicts_with = "database_url")]
    local_postgres: bool,
    /// Of an empty database. Without a value it is asked for, which keeps its password out of `ps`
    #[arg(long, value_name = "URL", num_args = 0..=1, default_missing_value = "")]
    database_url: Option<String>,
    /// The owner's login
    #[arg(long, default_value = "owner@localhost", conflicts_with = "replica")]
    email: Name,
    /// Where agents and users reach this replica [default: port 7400 of this host's address]
    #[arg(long, value_name = "URL")]
    advertise_url: Option<BaseUrl>,
    /// Join the cluster of the invitation on standard input, which `cfleetd invite` prints
    #[arg(long)]
    replica: bool,
    /// Only write the settings, and prepare the database
    #[arg(long)]
    no_start: bool,
}

impl Init {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let (file, old) = (installation.file.display().to_string(), installation.read()?);
        // The key is the only way into the database's secrets.
        let has_key = Reader::from_toml(&file, &old)?.secret("secret_key")?.is_some();
        ensure!(!has_key, "{file} is set up already; `cfleetd invite` prints the lines that add hosts");
        let invitation = match self.replica {
            true => Invitation::decode(&ask_secret("Invitation")?)?,
            false => {
                Invitation { database_url: None, secret_key: Secret::random(), join_token: Secret::random() }
            }
        };
        let (listen, advertise_url) = self.addresses()?;
        installation.write(&old)?;
        let database_url = self.database_url(invitation.database_url)?;
        let settings = [
            ("listen", listen.to_string().into()),
            ("advertise_url", advertise_url.as_str().into()),
            ("secret_key", invitation.secret_key.expose().into()),
            ("database.url", database_url.expose().trim().into()),
            ("tls.self_signed", advertise_url.as_str().starts_with("https:").into()),
            ("discovery.enabled", true.into()),
            ("discovery.join_token", invitation.join_token.expose().into()),
            ("copy.enabled", true.into()),
        ];
        installation.write(&with_settings(&old, settings)?)?;

        let password = (!self.replica).then(|| Secret::from(&Secret::random().expose()[..24]));
        let lines = self.prepare_database(installation, password.as_ref()).or_else(|error| {
            installation.write(&old)?;
            Err(error)
        })?;
        println!("Wrote {file}. Back it up: the database is useless without its `secret_key`.\n");
        if let Some(password) = password {
            println!(
                "The owner is {}, with this password, which is shown only once:\n  {}\n",
                self.email,
                password.expose()
            );
        }
        println!("{lines}");
        match !self.no_start && installation.start()? {
            true => println!("cfleetd is running."),
            false => println!("{}", installation.how_to_start()),
        }
        Ok(())
    }

    fn addresses(&self) -> Result<(SocketAddr, BaseUrl)> {
        let own = || format!("https://{}:{DEFAULT_PORT}", own_address().unwrap_or_else(host_name)).parse();
        let advertised: BaseUrl = self.advertise_url.clone().map_or_else(own, Ok)?;
        let url = url::Url::parse(advertised.as_str())?;
        let host = match url.host() {
            Some(url::Host::Ipv4(address)) if address.is_loopback() => address.into(),
            Some(url::Host::Ipv6(_)) => std::net::Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        };
        Ok((SocketAddr::new(host, url.port().unwrap_or(DEFAULT_PORT)), advertised))
    }

    fn database_url(&self, invited: Option<Secret>) -> Result<Secret> {
        match (self.database_url.as_deref(), invited) {
            _ if self.local_postgres => create_local_database().map(|()| LOCAL_URL.into()),
            (Some(""), _) => ask_secret("Database URL"),
            (Some(url), _) => Ok(url.into()),
            (None, Some(url)) => Ok(url),
            (None, None) => bail!("give --database-url, or --local-postgres"),
        }
    }

    /// It is a process of its own, since that must be the service's user. Returns what `invite` prints.
    fn prepare_database(&self, installation: &Installation, password: Option<&Secret>) -> Result<String> {
        let mut invite = Command::new(std::env::current_exe()?);
        invite
            .arg("invite")
            .arg("--config")
            .arg(&installation.file)
            .env("CFLEETD_DATABASE__MIGRATION_WAIT", "10s");
        if let Some(password) = password {
            invite
                .env("CFLEETD_OWNER__EMAIL", self.email.as_str())
                .env("CFLEETD_OWNER__PASSWORD", password.expose());
        }
        let output = invite.stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "the database cannot be used, so the settings were not kept");
        Ok(String::from_utf8(output.stdout)?)
    }
}

/// The source address of the default route. Connecting a UDP socket sends nothing.
fn own_address() -> Option<String> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect((Ipv4Addr::new(192, 0, 2, 1), 9)).ok()?;
    Some(socket.local_addr().ok()?.ip().to_string())
}

/// Either may exist already, as when a dump is about to be restored.
fn create_local_database() -> Result<()> {
    run("id", &["cfleetd"])
        .context("--local-postgres needs the package's user; try `cfleetd dev`, or --database-url")?;
    for command in
        ["createuser cfleetd", "createdb --owner=cfleetd --encoding=UTF8 --template=template0 cfleet"]
    {
        let line = format!("-u postgres -- env LC_ALL=C {command}");
        match run("runuser", &line.split(' ').collect::<Vec<_>>()) {
            Err(error) if !error.to_string().contains("already exists") => {
                return Err(error.context("--local-postgres needs root, and Postgres installed and running"));
            }
            _ => {}
        }
    }
    Ok(())
}
