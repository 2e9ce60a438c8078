//! The agent's settings. `docs/settings.md` describes each one.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use cfleet_http_client::Trust;
use cfleet_protocol::DEFAULT_MAX_INSTANCES;
use cfleet_protocol::tunnel::OUTBOUND_URL;
use cfleet_runtime::process::host_name;
use cfleet_runtime::settings::{Reader, Result, Sources};
use cfleet_runtime::tls::{self, ServerTls};
use cfleet_types::{BaseUrl, Fingerprint, ImagePrefix, Label, Mode, Name, Secret, keyword};

use crate::address::Address;
use crate::stats;

/// The agent's settings, once they have been read and checked.
#[derive(Debug)]
pub struct Settings {
    /// The address on which the agent serves the node protocol.
    pub listen: SocketAddr,
    /// The most detailed level that is logged.
    pub log_level: tracing::Level,
    pub(crate) tls: ServerTls,
    /// How the agent registers itself. It is absent for a manual node, which an operator adds to the cluster.
    pub(crate) registration: Option<Registration>,
    /// The join token, or a manual node's own secret.
    pub(crate) jwt_secret: Secret,
    /// A secret that is accepted as well while `jwt_secret` is being changed.
    pub(crate) previous_jwt_secret: Option<Secret>,
    pub(crate) image_prefixes: Vec<ImagePrefix>,
    pub(crate) labels: BTreeSet<Label>,
    pub(crate) memory_mib: i32,
    pub(crate) data_root: PathBuf,
    pub(crate) min_free_disk_mib: u64,
    pub(crate) cache_retention: Duration,
    pub(crate) work_retention: Duration,
    pub(crate) image_retention: Duration,
    /// The cloud's metadata service, if the agent is to ask that for a spot notice.
    pub(crate) spot_metadata_url: Option<BaseUrl>,
    pub(crate) container: ContainerLimits,
    pub(crate) registry: Option<RegistryLogin>,
}

/// Where the agent sends its heartbeats, and what it says about itself in them.
#[derive(Debug, Clone)]
pub(crate) struct Registration {
    pub coordinators: Vec<BaseUrl>,
    pub trust: Trust,
    /// The HTTP proxy through which the coordinators are reached. Its URL may contain a password.
    pub proxy: Option<reqwest::Proxy>,
    pub address: Address,
    pub name: Name,
    pub mode: Mode,
    pub max_instances: i32,
    pub interval: Duration,
}

keyword! {
    /// Which side opens the connections over which the coordinators call the agent.
    Connect { Inbound = "inbound", Outbound = "outbound" }
}

/// The limits and options that every container gets.
#[derive(Debug, Clone)]
pub(crate) struct ContainerLimits {
    pub memory_mib: u32,
    pub cpus: f64,
    pub pids: u32,
    pub network: Option<String>,
    pub stop_timeout: Duration,
    pub log_file_kib: u32,
    pub log_files: u32,
}

/// The login for pulls from one image registry.
#[derive(Debug, Clone)]
pub(crate) struct RegistryLogin {
    pub host: String,
    pub username: String,
    pub password: Secret,
}

impl Settings {
    /// The agent's settings file and the prefixes of its variables. `NodeAgent__` is that of a legacy agent.
    pub const SOURCES: Sources = Sources {
        default_file: "/etc/cfleet/agent.toml",
        env_prefixes: &["NodeAgent__", "CFLEET_AGENT_"],
        env_aliases: &[],
    };

    /// Reads every setting. It is meant for [`Reader::complete`], which explains the two results.
    pub fn read(settings: &mut Reader) -> Result<Result<Self>> {
        let listen = settings.address("listen", "127.0.0.1:7401")?;
        let log_level = settings.or("log_level", "info")?;
        let tls = ServerTls::read(settings)?;
        let registration = Registration::read(settings, listen, &tls)?;
        let jwt_secret = settings.strong_secret("jwt_secret")?;
        let previous_jwt_secret = settings.strong_secret("previous_jwt_secret")?;
        let mut image_prefixes = settings.list("allowed_image_prefix")?;
        if image_prefixes.is_empty() {
            image_prefixes.extend("ghcr.io/spotware/".parse::<ImagePrefix>());
        }
        let labels = settings.list("labels")?.into_iter().collect();
        let memory_mib = settings.number("memory_mib", stats::memory_mib() / 10 * 9, 1..=i32::MAX)?;
        let data_root = settings.or("data_root", "/var/lib/cfleet-agent")?;
        let min_free_disk_mib = settings.number("min_free_disk_mib", 100, 0..=1 << 30)?;
        let cache_retention = settings.duration("cache_retention", "30d")?;
        let work_retention = settings.duration("work_retention", "30d")?;
        let image_retention = settings.duration("image_retention", "30d")?;
        let spot_metadata_url = settings.optional("spot.metadata_url")?;
        let container = ContainerLimits::read(settings)?;
        let registry = RegistryLogin::read(settings)?;

        let jwt_secret = settings.require(
            "jwt_secret",
            jwt_secret,
            "a manual node's secret or the join token, as `cfleet-agent join` does",
        );
        Ok(jwt_secret.and_then(|jwt_secret| {
            let registration = registration?;
            if let (Some(registration), ServerTls::SelfSigned | ServerTls::Provided(_)) =
                (&registration, &tls)
                && let Address::Fixed(url) = &registration.address
                && !url.as_str().starts_with("https:")
            {
                return Err(
                    settings.error("advertise_url", "it must start with https://, since TLS is set up")
                );
            }
            Ok(Self {
                listen,
                log_level,
                tls,
                registration,
                jwt_secret,
                previous_jwt_secret,
                image_prefixes,
                labels,
                memory_mib,
                data_root,
                min_free_disk_mib,
                cache_retention,
                work_retention,
                image_retention,
                spot_metadata_url,
                container,
                registry: registry?,
            })
        }))
    }
}

impl Registration {
    fn read(settings: &mut Reader, listen: SocketAddr, serving: &ServerTls) -> Result<Result<Option<Self>>> {
        let coordinators = settings.list("main_url")?;
        let authorities = tls::read_trust(settings, "tls.ca_file")?;
        let trust =
            settings.optional::<Fingerprint>("tls.main_fingerprint")?.map_or(authorities, Trust::Pinned);
        let proxy = settings.secret("proxy_url")?.map(|url| reqwest::Proxy::all(url.expose())).transpose();
        let proxy =
            proxy.map_err(|_| settings.error("proxy_url", "it must be a URL such as http://proxy:3128"))?;
        let given_url = settings.optional("advertise_url")?;
        let own = Address::Own { listen, has_tls: !matches!(serving, ServerTls::Plain) };
        let address = match settings.or("connect", "inbound")? {
            // An agent that listens on loopback by default has not been told how it is to be reached.
            Connect::Inbound => given_url.map(Address::Fixed).or((!listen.ip().is_loopback()).then_some(own)),
            Connect::Outbound => OUTBOUND_URL.parse().ok().map(Address::Fixed),
        };
        let name = settings.or("node_name", &host_name())?;
        let mode = settings.or("mode", "Mixed")?;
        let max_instances = settings.number("max_instances", DEFAULT_MAX_INSTANCES, 1..=10_000)?;
        let interval = Duration::from_secs(settings.number("heartbeat_interval_seconds", 30, 1..=3600)?);
        if coordinators.is_empty() {
            return Ok(Ok(None));
        }
        let what =
            "where coordinators reach this agent, unless `connect` is `outbound` or `listen` is off loopback";
        let address = settings.require("advertise_url", address, what);
        Ok(address.map(|address| {
            Some(Self { coordinators, trust, proxy, address, name, mode, max_instances, interval })
        }))
    }
}

impl ContainerLimits {
    fn read(settings: &mut Reader) -> Result<Self> {
        Ok(Self {
            memory_mib: settings.number("container.memory_mib", 2048, 6..=1 << 24)?,
            cpus: settings.number("container.cpus", 2.0, 0.01..=4096.0)?,
            pids: settings.number("container.pids", 1024, 8..=1 << 22)?,
            network: settings.optional("container.network")?,
            stop_timeout: settings.duration("container.stop_timeout", "30s")?,
            log_file_kib: settings.number("container.log_file_kib", 4096, 1..=1 << 20)?,
            log_files: settings.number("container.log_files", 5, 2..=1000)?,
        })
    }
}

impl RegistryLogin {
    fn read(settings: &mut Reader) -> Result<Result<Option<Self>>> {
        let host = settings.or("registry.host", "ghcr.io")?;
        Ok(match (settings.optional("registry.username")?, settings.secret("registry.password")?) {
            (None, None) => Ok(None),
            (Some(username), Some(password)) => Ok(Some(Self { host, username, password })),
            (Some(_), None) => Err(settings.error("registry.username", "it needs `registry.password` too")),
            (None, Some(_)) => Err(settings.error("registry.password", "it needs `registry.username` too")),
        })
    }
}
