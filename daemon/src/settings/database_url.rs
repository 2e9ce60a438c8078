//! Reads `database.url`, which says where Postgres is and which of its certificates to trust.

use std::collections::HashMap;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use cfleet_http_client::{Trust, load_authorities, root_cause};
use cfleet_runtime::process::host_name;
use cfleet_types::Invalid;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TCP_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_PORT: u16 = 5432;

/// A parsed connection string, which may name several servers.
#[derive(Debug, Clone)]
pub struct DatabaseUrl {
    /// There is one configuration for each server, because the driver would wait for ever on a server that accepts a
    /// connection and then hangs.
    pub servers: Vec<Config>,
    pub trust: Trust,
    /// The index in `servers` of the server that last accepted a connection.
    pub writer: Arc<AtomicUsize>,
}

/// The options that are handled here, because the driver cannot parse them or does not verify them.
type TlsOptions = HashMap<String, String>;

impl FromStr for DatabaseUrl {
    type Err = Invalid;

    /// Errors never quote the text, which contains a password.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let (rest, tls) = if text.contains("://") { split_url(text) } else { split_pairs(text) };
        let example = "is not a URL such as postgres://cfleet:password@db/cfleet";
        let config: Config = rest.parse().map_err(|error: tokio_postgres::Error| {
            // These two causes quote only an option's name.
            let cause = root_cause(&error);
            let names_option =
                ["unknown option", "invalid value for option"].iter().any(|start| cause.starts_with(start));
            Invalid(if names_option { format!("has an {cause}") } else { example.to_owned() })
        })?;
        if config.get_hosts().is_empty() {
            return Err(Invalid(format!("{example}: it names no host")));
        }
        let (ssl_mode, trust) = tls_policy(&tls)?;
        let servers = (0..config.get_hosts().len()).map(|index| one_server(&config, index, ssl_mode));
        Ok(Self { servers: servers.collect(), trust, writer: Arc::default() })
    }
}

fn is_tls_option(key: &str) -> bool {
    matches!(key, "sslmode" | "sslrootcert")
}

/// Separates the TLS options from the rest of a URL.
fn split_url(url: &str) -> (String, TlsOptions) {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let is_ours = |pair: &&str| pair.split('=').next().is_some_and(is_tls_option);
    let (tls, rest): (Vec<_>, Vec<_>) = query.split('&').partition(is_ours);
    (
        format!("{base}?{}", rest.join("&")),
        url::form_urlencoded::parse(tls.join("&").as_bytes()).into_owned().collect(),
    )
}

/// Separates the TLS options from the rest of a list of pairs, and puts the rest in libpq's form. It accepts .NET's
/// `Host=db;Username=cfleet` and libpq's `host=db user=cfleet`.
fn split_pairs(text: &str) -> (String, TlsOptions) {
    let pairs =
        text.split(if text.contains(';') { ';' } else { ' ' }).filter_map(|pair| pair.split_once('='));
    let mut rest = Vec::new();
    let mut tls = TlsOptions::new();
    for (key, value) in pairs {
        let key = key.to_lowercase().replace(' ', "");
        let key = match key.as_str() {
            "server" => "host",
            "username" | "userid" => "user",
            "database" => "dbname",
            "rootcertificate" => "sslrootcert",
            other => other,
        };
        if is_tls_option(key) {
            tls.insert(key.to_owned(), value.trim().to_owned());
        } else {
            rest.push(format!("{key}='{}'", value.trim().replace('\\', "\\\\").replace('\'', "\\'")));
        }
    }
    (rest.join(" "), tls)
}

/// Decides whether TLS is needed, and which certificates to trust. As in libpq, `require` with a root certificate
/// checks the issuer too.
fn tls_policy(options: &TlsOptions) -> Result<(SslMode, Trust), Invalid> {
    let path = options.get("sslrootcert").filter(|path| *path != "system");
    let authorities = path.map(|path| load_authorities(path.as_ref())).transpose();
    let authorities = authorities.map_err(|error| Invalid(format!("sslrootcert: {error:#}")))?;
    let default = if options.contains_key("sslrootcert") { "verify-full" } else { "prefer" };
    let mode = options.get("sslmode").map_or(default, String::as_str);
    Ok(match (mode.to_lowercase().replace('-', "").as_str(), authorities) {
        ("disable", _) => (SslMode::Disable, Trust::Anything),
        ("allow" | "prefer", _) => (SslMode::Prefer, Trust::Anything),
        ("require", None) => (SslMode::Require, Trust::Anything),
        ("require" | "verifyca", Some(authorities)) => (SslMode::Require, Trust::AnyNameUnder(authorities)),
        ("verifyca", None) => return Err(Invalid("sslmode=verify-ca needs sslrootcert=<file>".into())),
        ("verifyfull", authorities) => {
            (SslMode::Require, authorities.map_or(Trust::System, Trust::Authorities))
        }
        _ => {
            return Err(Invalid::value(
                mode,
                "an sslmode: disable, prefer, require, verify-ca or verify-full",
            ));
        }
    })
}

/// Returns the configuration of the server at `index` alone, with cfleet's timeouts.
fn one_server(all: &Config, index: usize, ssl_mode: SslMode) -> Config {
    let mut one = Config::new();
    match &all.get_hosts()[index] {
        Host::Tcp(name) => one.host(name).ssl_mode(ssl_mode),
        Host::Unix(folder) => one.host_path(folder).ssl_mode(SslMode::Disable),
    };
    if let Some(address) = all.get_hostaddrs().get(index) {
        one.hostaddr(*address);
    }
    if let Some(user) = all.get_user() {
        one.user(user);
    }
    if let Some(password) = all.get_password() {
        one.password(password);
    }
    if let Some(name) = all.get_dbname() {
        one.dbname(name);
    }
    if let Some(options) = all.get_options() {
        one.options(options);
    }
    let application = format!("cfleetd {}:{}", host_name(), std::process::id());
    one.port(all.get_ports().get(index).or(all.get_ports().first()).copied().unwrap_or(DEFAULT_PORT))
        .application_name(all.get_application_name().unwrap_or(&application))
        .channel_binding(all.get_channel_binding())
        .ssl_negotiation(all.get_ssl_negotiation())
        .connect_timeout(all.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT))
        .target_session_attrs(TargetSessionAttrs::ReadWrite)
        .tcp_user_timeout(TCP_TIMEOUT)
        .keepalives_idle(TCP_TIMEOUT)
        .keepalives_interval(TCP_TIMEOUT / 4);
    one
}

impl DatabaseUrl {
    /// Returns whether the URL would lead elsewhere, or nowhere, from another machine.
    pub fn is_local(&self) -> bool {
        self.servers.iter().flat_map(Config::get_hosts).any(|host| match host {
            Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()),
            Host::Unix(_) => true,
        })
    }

    pub fn application_name(&self) -> Option<&str> {
        self.servers.first()?.get_application_name()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_names_the_same_servers() {
        for text in [
            "postgres://me:p%27w@a:1,b:2/fleet?sslmode=require",
            "host=a,b port=1,2 user=me password=p'w dbname=fleet sslmode=require",
            "Host=a,b;Port=1,2;Username=me;Password=p'w;Database=fleet;SSL Mode=Require;",
        ] {
            let url: DatabaseUrl = text.parse().unwrap();
            let second = &url.servers[1];
            assert_eq!(
                (second.get_hosts(), second.get_ports()),
                (&[Host::Tcp("b".into())][..], &[2][..]),
                "{text}"
            );
            assert_eq!((second.get_password(), second.get_dbname()), (Some(&b"p'w"[..]), Some("fleet")));
            assert_eq!(second.get_ssl_mode(), SslMode::Require);
        }
    }

    #[test]
    fn an_error_never_shows_the_password() {
        for text in [
            "mysql://me:hunter2@a/b",
            "postgres://me:hunter2@a/b?x=1",
            "postgres://me:hunter2@a/b?sslmode=x",
            "hunter2",
        ] {
            assert!(!text.parse::<DatabaseUrl>().unwrap_err().0.contains("hunter2"));
        }
    }
}

#[test]
fn a_refused_option_is_named_and_the_password_is_not() {
    for (url, expected) in [
        ("postgres://cfleet:hidden@db/cfleet?pool_max_conns=5", "has an unknown option `pool_max_conns`"),
        ("Host=db;Password=hidden;Port=many", "has an invalid value for option `port`"),
    ] {
        assert_eq!(url.parse::<DatabaseUrl>().unwrap_err().0, expected);
    }
}
