//! The coordinator's settings. `docs/settings.md` describes each one.

mod branding;
mod copy;
mod database_url;
mod pools;
mod timers;
mod work;

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use cfleet_api_types::Replica;
use cfleet_http_client::Trust;
use cfleet_runtime::VERSION;
use cfleet_runtime::process::host_name;
use cfleet_runtime::settings::{Reader, Result, Sources};
use cfleet_runtime::tls::{self, ServerTls};
use cfleet_types::{BaseUrl, Image, MIB, Name, Secret};

pub use self::branding::{Branding, Colour, NodesUi};
pub use self::copy::CopySettings;
pub use self::database_url::DatabaseUrl;
pub use self::pools::{AwsCredentials, AwsGroup, NodeShape, PoolLimits, PoolSettings, ProviderSettings};
pub use self::timers::Timers;
pub use self::work::{HealthThresholds, UserLimits};
use crate::passwords::check_new_password;

/// All settings of `cfleetd`, checked and with their defaults applied.
#[derive(Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    /// Where agents and users reach this replica.
    pub advertise_url: BaseUrl,
    /// Where people reach the console.
    pub public_url: BaseUrl,
    pub mcp_listen: SocketAddr,
    pub log_level: tracing::Level,
    pub tls: ServerTls,
    /// The authorities to trust for agents whose certificates the operator has provided.
    pub trust: Trust,
    /// The addresses whose `X-Forwarded-For` header is believed.
    pub trusted_proxies: Vec<Network>,
    pub database: Database,
    /// The keys for the secrets in Postgres. The first one encrypts, and all of them decrypt.
    pub secret_keys: Vec<Secret>,
    pub owner: Option<Owner>,
    pub token_ttl: Duration,
    pub session_ttl: Duration,
    pub branding: Branding,
    pub notifications: Notifications,
    pub discovery: Discovery,
    pub timers: Timers,
    pub ctrader_cli: CtraderCli,
    pub user_limits: UserLimits,
    pub health: HealthThresholds,
    pub ping: Option<Ping>,
    pub storage: Storage,
    pub copy: CopySettings,
    pub pools: Vec<PoolSettings>,
}

/// A range of addresses, which may be written as a single address.
#[derive(Debug)]
pub struct Network(pub ipnet::IpNet);

impl std::str::FromStr for Network {
    type Err = cfleet_types::Invalid;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let range = text.parse().ok().or_else(|| Some(text.parse::<IpAddr>().ok()?.into()));
        range
            .map(Self)
            .ok_or_else(|| cfleet_types::Invalid::value(text, "an address, or a range such as 10.0.0.0/8"))
    }
}

/// The `database.*` settings.
#[derive(Debug, Clone)]
pub struct Database {
    pub url: DatabaseUrl,
    /// The URL for migrations and notifications, which do not work through a pooler. It equals `url` unless it is
    /// set.
    pub direct_url: DatabaseUrl,
    /// Whether `url` leads to a pooler, which is assumed when `database.direct_url` is set.
    pub is_pooled: bool,
    pub pool_size: usize,
    pub statement_timeout: Duration,
    pub migration_wait: Duration,
}

/// The first user, who is created once.
#[derive(Debug, Clone)]
pub struct Owner {
    pub email: Name,
    pub password: Secret,
}

/// Whether agents may register themselves, and with which tokens.
#[derive(Debug)]
pub struct Discovery {
    pub enabled: bool,
    pub join_tokens: Vec<Secret>,
    /// Whether legacy agents are admitted, which use the join token as their secret.
    pub allow_shared_secret: bool,
}

/// The `console.*` settings, which are about the image of the cTrader CLI and not about the web console.
#[derive(Debug)]
pub struct CtraderCli {
    pub image: Image,
    pub tag: Name,
    /// The memory that a cBot reserves on its node, unless it names a limit.
    pub reserve_mib: i32,
}

/// The `notifications.*` settings.
#[derive(Debug)]
pub struct Notifications {
    pub quiet_period: Duration,
    /// The private and local networks that webhooks may reach.
    pub allowed_networks: Vec<ipnet::IpNet>,
}

/// An outside service that raises an alarm when the coordinators no longer call it.
#[derive(Debug)]
pub struct Ping {
    /// The URL is kept as a secret, because it is often a credential.
    pub url: Secret,
    pub interval: Duration,
}

/// How much is stored in Postgres, and for how long.
#[derive(Debug)]
pub struct Storage {
    pub max_log_bytes: usize,
    /// The size of the largest report that is stored, after compression.
    pub max_report_bytes: usize,
    pub max_home_bytes: usize,
    /// The quota of each user, if there is one.
    pub max_user_bytes: Option<i64>,
    pub output_retention: Duration,
    pub history_retention: Duration,
}

impl Settings {
    pub const SOURCES: Sources = Sources {
        default_file: "/etc/cfleet/cfleetd.toml",
        env_prefixes: &["App__", "CFLEETD_"],
        env_aliases: &[
            ("App__OwnerEmail", "owner.email"),
            ("App__OwnerPassword", "owner.password"),
            ("ConnectionStrings__appdb", "database.url"),
        ],
    };

    /// Describes this replica as `cfleet status` lists it.
    pub fn as_replica(&self) -> Replica {
        Replica {
            name: self.copy.node_name.clone(),
            url: self.advertise_url.clone(),
            version: VERSION.parse().expect("a version is a name"),
            connections: self.database.most_connections(),
            hosts_profiles: self.copy.enabled,
            max_profiles: self.copy.max_profiles,
        }
    }

    /// Returns the names and addresses by which this replica is reached.
    pub fn own_hosts(&self) -> BTreeSet<String> {
        [
            self.advertise_url.host(),
            self.public_url.host(),
            host_name(),
            "localhost".into(),
            "127.0.0.1".into(),
        ]
        .into_iter()
        .filter(|host| host.is_ascii())
        .collect()
    }

    /// Returns how long a node may be unable to see its containers, or be uncallable, before that is reported.
    pub fn alert_delay(&self) -> Duration {
        self.timers.heartbeat_ttl.min(self.health.unhealthy_after)
    }

    /// Reads all settings, for [`Reader::complete`].
    ///
    /// The outer error is a value that cannot be read. The inner one is a setting that is missing or that conflicts
    /// with another. It is reported only after any unknown key, since a mistyped key is often its cause.
    pub fn read(settings: &mut Reader) -> Result<Result<Self>> {
        let listen = settings.address("listen", "127.0.0.1:7400")?;
        let log_level = settings.or("log_level", "info")?;
        let tls = ServerTls::read(settings)?;
        let advertise_url: BaseUrl = settings.or("advertise_url", &own_url(listen, &tls))?;
        let public_url = settings.or("public_url", advertise_url.as_str())?;
        let mcp_listen = settings.address("mcp.listen", "127.0.0.1:7410")?;
        let trust = tls::read_trust(settings, "tls.ca_file")?;
        let trusted_proxies = settings.list("trusted_proxies")?;
        let database = Database::read(settings)?;
        let secret_key = settings.strong_secret("secret_key")?;
        let other_secret_key = settings.strong_secret("other_secret_key")?;
        let owner = Owner::read(settings)?;
        let token_ttl = settings.duration("token_ttl", "90d")?;
        let session_ttl = settings.duration("session_ttl", "14d")?;
        let branding = Branding::read(settings)?;
        let notifications = Notifications {
            quiet_period: settings.duration("notifications.quiet_period", "10m")?,
            allowed_networks: settings.list("notifications.allowed_networks")?,
        };
        let discovery = Discovery::read(settings)?;
        let timers = Timers::read(settings)?;
        let ctrader_cli = CtraderCli::read(settings)?;
        let user_limits = UserLimits::read(settings)?;
        let health = HealthThresholds::read(settings)?;
        let ping = Ping::read(settings)?;
        let storage = Storage::read(settings)?;
        let copy = CopySettings::read(settings)?;
        let pools = PoolSettings::read_all(settings, &ctrader_cli.image)?;

        Ok(database.and_then(|database| {
            let secret_key = settings.require(
                "secret_key",
                secret_key,
                "32 or more random characters, the same on all replicas",
            )?;
            Ok(Self {
                listen,
                advertise_url,
                log_level,
                tls,
                trust,
                trusted_proxies,
                database,
                secret_keys: [secret_key].into_iter().chain(other_secret_key).collect(),
                owner: owner?,
                token_ttl,
                session_ttl,
                branding,
                notifications,
                public_url,
                mcp_listen,
                discovery: discovery?,
                timers: timers?,
                ctrader_cli,
                user_limits,
                health,
                ping,
                storage,
                copy: copy?,
                pools: pools?,
            })
        }))
    }
}

/// Returns the default of `advertise_url`.
fn own_url(listen: SocketAddr, tls: &ServerTls) -> String {
    let scheme = if matches!(tls, ServerTls::Plain) { "http" } else { "https" };
    let port = listen.port().max(1);
    match listen.ip() {
        any if any.is_unspecified() => format!("{scheme}://{}:{port}", host_name()),
        address => format!("{scheme}://{}", SocketAddr::new(address, port)),
    }
}

impl Database {
    /// Only heartbeats, the monitor and leases use these connections, so that no other load can delay them.
    pub const RESERVED_CONNECTIONS: usize = 3;

    /// Returns the most connections that a replica opens to Postgres itself. The one that listens for notifications
    /// never goes through a pooler.
    pub fn most_connections(&self) -> i32 {
        let listener = 1;
        if self.is_pooled {
            listener
        } else {
            listener + (self.pool_size + Self::RESERVED_CONNECTIONS) as i32
        }
    }

    fn read(settings: &mut Reader) -> Result<Result<Self>> {
        let mut read_url = |key| {
            let url = settings.secret(key)?.map(|url| url.expose().parse::<DatabaseUrl>());
            url.transpose().map_err(|problem| settings.error(key, problem))
        };
        let url = read_url("database.url")?;
        let direct_url = read_url("database.direct_url")?;
        let pool_size = settings.number("database.pool_size", 8, 1..=1000)?;
        let statement_timeout = settings.duration("database.statement_timeout", "30s")?;
        let migration_wait = settings.duration("database.migration_wait", "10m")?;
        let url = settings.require(
            "database.url",
            url,
            "a URL such as postgres://cfleet:password@db/cfleet, as `cfleetd init` does",
        );
        Ok(url.map(|url| Self {
            is_pooled: direct_url.is_some(),
            direct_url: direct_url.unwrap_or_else(|| url.clone()),
            url,
            pool_size,
            statement_timeout,
            migration_wait,
        }))
    }
}

impl Owner {
    fn read(settings: &mut Reader) -> Result<Result<Option<Self>>> {
        Ok(match (settings.optional("owner.email")?, settings.secret("owner.password")?) {
            (None, None) => Ok(None),
            (Some(_), None) => Err(settings.error("owner.email", "needs `owner.password` too")),
            (None, Some(_)) => Err(settings.error("owner.password", "needs `owner.email` too")),
            (_, Some(password)) if let Err(invalid) = check_new_password(&password) => {
                Err(settings.error("owner.password", invalid))
            }
            (Some(email), Some(password)) => Ok(Some(Self { email, password })),
        })
    }
}

impl Discovery {
    fn read(settings: &mut Reader) -> Result<Result<Self>> {
        let enabled = settings.flag("discovery.enabled", false)?;
        let join_token = settings.strong_secret("discovery.join_token")?;
        let other_join_token = settings.strong_secret("discovery.other_join_token")?;
        let allow_shared_secret = settings.flag("discovery.allow_shared_secret", true)?;
        if enabled && join_token.is_none() {
            return Ok(Err(settings
                .error("discovery.join_token", "is missing; discovery needs 32 or more random characters")));
        }
        Ok(Ok(Self {
            enabled,
            join_tokens: join_token.into_iter().chain(other_join_token).collect(),
            allow_shared_secret,
        }))
    }
}

impl CtraderCli {
    fn read(settings: &mut Reader) -> Result<Self> {
        let ctrader_cli = Self {
            image: settings.or("console.image", "ghcr.io/spotware/ctrader-console")?,
            tag: settings.or("console.tag", "5.9.11")?,
            reserve_mib: settings.number("console.reserve_mib", 600, 0..=1 << 22)?,
        };
        if ctrader_cli.image.has_tag_or_digest() {
            return Err(settings.error("console.image", "must have no tag; that goes in `console.tag`"));
        }
        ctrader_cli.tagged(&ctrader_cli.tag).map_err(|problem| settings.error("console.tag", problem))?;
        Ok(ctrader_cli)
    }

    /// Returns the image of the cTrader CLI with this tag.
    pub fn tagged(&self, tag: &Name) -> std::result::Result<Image, cfleet_types::Invalid> {
        let invalid = || cfleet_types::Invalid::value(tag.as_str(), "an image tag such as 5.9.11");
        if tag.as_str().contains(['/', ':', '@']) {
            return Err(invalid());
        }
        format!("{}:{tag}", self.image).parse().map_err(|_| invalid())
    }
}

impl Ping {
    fn read(settings: &mut Reader) -> Result<Option<Self>> {
        let url = settings.secret("health.ping_url")?;
        let interval = settings.duration("health.ping_interval", "1m")?;
        let is_web = |url: &Secret| {
            url::Url::parse(url.expose()).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
        };
        match url {
            Some(url) if !is_web(&url) => {
                Err(settings.error("health.ping_url", "must be an http:// or https:// URL"))
            }
            url => Ok(url.map(|url| Self { url, interval })),
        }
    }
}

impl Storage {
    fn read(settings: &mut Reader) -> Result<Self> {
        Ok(Self {
            max_log_bytes: settings.number("storage.max_log_mib", 8, 1..=256)? * MIB,
            max_report_bytes: settings.number("storage.max_report_mib", 64, 1..=512)? * MIB,
            max_home_bytes: settings.number("storage.max_home_mib", 16, 1..=30)? * MIB,
            max_user_bytes: Some(settings.number("storage.max_user_mib", 0i64, 0..=1 << 30)? * MIB as i64)
                .filter(|quota| *quota > 0),
            output_retention: settings.duration("storage.output_retention", "30d")?,
            history_retention: settings.duration("storage.history_retention", "365d")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timers(interval: &str, ttl: &str, grace: &str) -> Result<Timers> {
        let toml = format!(
            "[discovery]\nheartbeat_interval='{interval}'\nheartbeat_ttl='{ttl}'\ninstance_reclaim_grace='{grace}'"
        );
        Reader::from_toml("test.toml", &toml)?.complete(Timers::read)
    }

    #[test]
    fn the_container_init_acts_after_the_ttl_and_well_before_the_lease_ends() {
        let lease = timers("1s", "4s", "4s").unwrap().lease();
        assert_eq!((lease.term_after_ms, lease.kill_after_ms), (5000, 6666));
    }

    #[test]
    fn unsafe_timers_are_refused() {
        assert!(timers("2s", "4s", "4s").unwrap_err().to_string().contains("heartbeat_ttl"));
        assert!(timers("1s", "4s", "100ms").unwrap_err().to_string().contains("instance_reclaim_grace"));
    }

    #[test]
    fn every_setting_is_in_the_reference() {
        let mut coordinator = Reader::from_toml("test.toml", "pool.name.provider = 'aws'").unwrap();
        let mut agent = Reader::default();
        Settings::read(&mut coordinator).unwrap().unwrap_err();
        cfleet_agent::Settings::read(&mut agent).unwrap().unwrap_err();
        let keys = [coordinator.known_keys(), agent.known_keys()].concat();
        let reference = include_str!("../../../docs/settings.md");
        let is_listed =
            |key: &str| reference.contains(&format!("`{}`", key.trim_start_matches("pool.name.")));
        let missing: Vec<_> = keys
            .iter()
            .filter(|key| !is_listed(key) && !key.strip_suffix("_file").is_some_and(is_listed))
            .collect();
        assert!(missing.is_empty(), "{missing:?}");
    }
}
