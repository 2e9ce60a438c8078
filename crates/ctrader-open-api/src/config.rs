//! Where a connection goes, and as which application.

use std::str::FromStr;
use std::time::Duration;

use cfleet_http_client::Trust;
use cfleet_types::{Invalid, Secret};
use rustls::pki_types::ServerName;

/// The host and the port of an Open API server. Live and demo accounts have separate ones.
#[derive(Debug, Clone)]
pub struct Endpoint {
    pub(crate) host: ServerName<'static>,
    pub(crate) port: u16,
}

impl FromStr for Endpoint {
    type Err = Invalid;
    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        let parse = |(host, port): (&str, &str)| {
            let host = host.trim_matches(['[', ']']).to_owned().try_into().ok()?;
            Some(Self { host, port: port.parse().ok()? })
        };
        text.trim()
            .rsplit_once(':')
            .and_then(parse)
            .ok_or_else(|| Invalid::value(text, "a host and port, such as demo.ctraderapi.com:5035"))
    }
}

/// An application registered with Spotware, and how it connects.
#[derive(Debug, Clone)]
pub struct Application {
    /// The id that Spotware gave the application.
    pub client_id: String,
    /// The secret that goes with the id.
    pub client_secret: Secret,
    /// The certificate authorities that the servers are checked against.
    pub trust: Trust,
    /// How long an answer may take.
    pub request_timeout: Duration,
    /// How long the broker may be silent before the connection counts as broken. It sends a heartbeat at least every 30
    /// seconds.
    pub silence_timeout: Duration,
}
