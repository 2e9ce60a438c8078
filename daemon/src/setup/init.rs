//! Writes a working configuration, and starts the service.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use cfleet_command_line::ask_secret;
use cfleet_runtime::installation::{Installation, run, with_settings};
use cfleet_runtime::process::host_name;
use cfleet_runtime::settings::Reader;
use cfleet_types::{BaseUrl, Name, Secret};

use super::invite::Invitation;
use super::owner::new_password;

const DEFAULT_PORT: u16 = 7400;
/// The URL for `--local-postgres`. The role has the name of the service's user, so the socket needs no password.
const LOCAL_URL: &str = "postgres://cfleetd@%2Fvar%2Frun%2Fpostgresql/cfleet";

#[derive(clap::Args)]
pub struct Init {
    /// Create a role and a database in this machine's Postgres, and use those
    #[arg(long, conflicts_with = "database_url")]
    local_postgres: bool,
    /// The URL of an empty database. If you give no value, you are asked for it, which keeps its password out of `ps`
    #[arg(long, value_name = "URL", num_args = 0..=1, default_missing_value = "")]
    database_url: Option<String>,
    /// The e-mail address with which the owner logs in
    #[arg(long, default_value = "owner@localhost", conflicts_with = "replica")]
    email: Name,
    /// The URL at which agents and users reach this replica [default: port 7400 of this machine's address]
    #[arg(long, value_name = "URL")]
    advertise_url: Option<BaseUrl>,
    /// Join an existing cluster, whose invitation is read from standard input. `cfleetd invite` prints it
    #[arg(long)]
    replica: bool,
    /// Write the settings and prepare the database, but do not start the service
    #[arg(long)]
    no_start: bool,
}

impl Init {
    /// Writes the settings, prepares the database and starts the service. It can be run again after a failure.
    pub fn run(self, installation: &Installation) -> Result<()> {
        let file = installation.file.display().to_string();
        let text = installation.read()?;
        let (unfinished, old) = Unfinished::split_off(&text);
        let mut current = Reader::from_toml(&file, old)?;
        let key = current.secret("secret_key")?;
        // The key is the only way into the database's secrets, so it is never replaced.
        ensure!(
            key.is_none() || unfinished.is_some(),
            "{file} is set up already; `cfleetd invite` prints the lines that add machines"
        );
        let invitation = if self.replica {
            Invitation::decode(&ask_secret("Invitation")?)?
        } else {
            Invitation {
                database_url: None,
                secret_key: key.unwrap_or_else(Secret::random),
                join_token: Secret::random(),
            }
        };
        let (listen, advertise_url) = self.addresses()?;
        installation.write(&text)?;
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
        let new = with_settings(old, settings)?;
        let owner = unfinished.unwrap_or(Unfinished { email: self.email.clone(), password: new_password() });
        installation.write(&owner.note_above(&new))?;

        let owner = if self.replica { None } else { Some(owner) };
        let lines = prepare_database(installation, owner.as_ref())?;
        if let Some(Unfinished { email, password }) = owner {
            println!(
                "The owner is {email}, with this password, which is shown only once:\n  {}\n",
                password.expose()
            );
        }
        installation.write(&new)?;
        println!("Wrote {file}. Back it up: the database is useless without its `secret_key`.\n");
        println!("{lines}");
        if !self.no_start && installation.start()? {
            println!("cfleetd is running.");
        } else {
            println!("{}", installation.how_to_start());
        }
        Ok(())
    }

    /// Returns the address to listen on, and the URL to advertise.
    fn addresses(&self) -> Result<(SocketAddr, BaseUrl)> {
        let own = || format!("https://{}:{DEFAULT_PORT}", own_address().unwrap_or_else(host_name)).parse();
        let advertised: BaseUrl = self.advertise_url.clone().map_or_else(own, Ok)?;
        let url = url::Url::parse(advertised.as_str())?;
        let interface = match url.host() {
            Some(url::Host::Ipv4(address)) if address.is_loopback() => address.into(),
            Some(url::Host::Ipv6(_)) => std::net::Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        };
        Ok((SocketAddr::new(interface, url.port().unwrap_or(DEFAULT_PORT)), advertised))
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
}

/// The owner that an unfinished `init` may have created. It is noted in the first line of the settings file until the
/// password has been shown, so that a second try shows the same password.
struct Unfinished {
    email: Name,
    password: Secret,
}

impl Unfinished {
    const NOTE: &str = "# Unfinished; run `cfleetd init` again. ";

    fn note_above(&self, settings: &str) -> String {
        format!("{}{} {}\n{settings}", Self::NOTE, self.password.expose(), self.email)
    }

    /// Separates the note, if there is one, from the settings below it.
    fn split_off(text: &str) -> (Option<Self>, &str) {
        let split = || {
            let (note, settings) = text.strip_prefix(Self::NOTE)?.split_once('\n')?;
            let (password, email) = note.split_once(' ')?;
            Some((Some(Self { email: email.parse().ok()?, password: password.into() }), settings))
        };
        split().unwrap_or((None, text))
    }
}

/// Runs `cfleetd invite`, which migrates the database, and returns what it prints. It is a process of its own,
/// because it must run as the service's user.
fn prepare_database(installation: &Installation, owner: Option<&Unfinished>) -> Result<String> {
    let mut invite = Command::new(std::env::current_exe()?);
    invite
        .arg("invite")
        .arg("--config")
        .arg(&installation.file)
        .env("CFLEETD_DATABASE__MIGRATION_WAIT", "10s");
    if let Some(Unfinished { email, password }) = owner {
        invite.env("CFLEETD_OWNER__EMAIL", email.as_str()).env("CFLEETD_OWNER__PASSWORD", password.expose());
    }
    let output = invite.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the database cannot be used; mend that, and run `cfleetd init` again");
    Ok(String::from_utf8(output.stdout)?)
}

/// Returns the source address of the default route. Connecting a UDP socket sends nothing.
fn own_address() -> Option<String> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect((Ipv4Addr::new(192, 0, 2, 1), 9)).ok()?;
    Some(socket.local_addr().ok()?.ip().to_string())
}

/// Creates the role and the database. Either may exist already, as when a dump is about to be restored.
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
