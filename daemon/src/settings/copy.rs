//! The `copy.*` settings.

use std::time::Duration;

use cfleet_ctrader_open_api::{Application, Endpoint};
use cfleet_runtime::process::host_name;
use cfleet_runtime::settings::{Reader, Result};
use cfleet_runtime::tls;
use cfleet_types::{BaseUrl, HumanDuration, Name, Text};

/// How this replica hosts copy profiles, and how it reaches the cTrader Open API.
#[derive(Debug)]
pub struct CopySettings {
    /// Whether this replica hosts profiles.
    pub enabled: bool,
    /// How often leases are claimed and renewed.
    pub reconcile_interval: Duration,
    pub lease_ttl: Duration,
    /// The name of this replica. Despite the setting's name, it has nothing to do with the nodes that run agents.
    pub node_name: Name,
    /// The most profiles that this replica hosts. Zero means that there is no limit.
    pub max_profiles: i32,
    /// The operator's Open API application. Without one, no account can be linked.
    pub application: Option<Application>,
    pub live_endpoint: Endpoint,
    pub demo_endpoint: Endpoint,
    pub consent_url: BaseUrl,
    pub token_url: BaseUrl,
    pub redirect_uri: Option<Text>,
}

impl CopySettings {
    pub(super) fn read(settings: &mut Reader) -> Result<Result<Self>> {
        let trust = tls::read_trust(settings, "copy.ca_file")?;
        let request_timeout = settings.duration("copy.request_timeout", "10s")?;
        let silence_timeout = settings.duration("copy.silence_timeout", "45s")?;
        let client_id = settings.optional("copy.client_id")?;
        let client_secret = settings.secret("copy.client_secret")?;
        let is_half_given = client_id.is_some() != client_secret.is_some();
        let copy = Self {
            enabled: settings.flag("copy.enabled", false)?,
            reconcile_interval: settings.duration("copy.reconcile_interval", "30s")?,
            lease_ttl: settings.duration("copy.lease_ttl", "120s")?,
            node_name: settings.or("copy.node_name", &host_name())?,
            max_profiles: settings.number("copy.max_profiles_per_node", 0, 0..=1_000_000)?,
            application: client_id.zip(client_secret).map(|(client_id, client_secret)| Application {
                client_id,
                client_secret,
                trust,
                request_timeout,
                silence_timeout,
            }),
            live_endpoint: settings.or("copy.live_endpoint", "live.ctraderapi.com:5035")?,
            demo_endpoint: settings.or("copy.demo_endpoint", "demo.ctraderapi.com:5035")?,
            consent_url: settings
                .or("copy.consent_url", "https://id.ctrader.com/my/settings/openapi/grantingaccess/")?,
            token_url: settings.or("copy.token_url", "https://openapi.ctrader.com/apps/token")?,
            redirect_uri: settings.optional("copy.redirect_uri")?,
        };
        let shortest_lease = copy.reconcile_interval * 3;
        Ok(if copy.lease_ttl < shortest_lease {
            let problem = format!(
                "must be 3 times `copy.reconcile_interval` or longer, which is {}",
                HumanDuration(shortest_lease)
            );
            Err(settings.error("copy.lease_ttl", problem))
        } else if is_half_given {
            Err(settings.error("copy.client_id", "and `copy.client_secret` go together; set both"))
        } else {
            Ok(copy)
        })
    }

    /// Returns how long a host may send orders, counted from when the renewal of its lease was sent. The rest of the
    /// lease is a safety margin.
    pub fn permit_length(&self) -> Duration {
        self.lease_ttl * 4 / 5
    }
}
