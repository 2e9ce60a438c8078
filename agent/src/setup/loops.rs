//! Asks the agent that runs on this machine how its loops are doing, for `doctor`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Result, bail};
use cfleet_http_client::{Trust, detail_of, root_cause};
use cfleet_protocol::{VERSION, VERSION_HEADER, token};
use cfleet_runtime::checkup::{self, Finding, Severity};
use cfleet_runtime::disk;
use cfleet_runtime::loops::LoopStatus;
use cfleet_runtime::tls::{Identity, ServerTls};

use crate::{Settings, credentials, layout};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Returns a finding for each loop, or one warning if the agent does not answer.
pub async fn examine(settings: &Settings) -> Vec<Finding> {
    match ask(settings).await {
        Ok(loops) => loops.iter().map(checkup::loop_status).collect(),
        Err(error) => {
            let text = format!(
                "The agent on {} did not say how its loops are doing: {}; see `systemctl status cfleet-agent`",
                settings.listen,
                root_cause(error.as_ref())
            );
            vec![Severity::Warning.on("Loop", text)]
        }
    }
}

async fn ask(settings: &Settings) -> Result<Vec<LoopStatus>> {
    let identity: Option<Identity> = match &settings.tls {
        ServerTls::Plain => None,
        ServerTls::SelfSigned => disk::load_json(&layout::certificate(&settings.data_root))?,
        ServerTls::Provided(identity) => Some(identity.clone()),
    };
    let (scheme, trust) = match identity {
        Some(identity) => ("https", Trust::Pinned(identity.fingerprint()?)),
        None => ("http", Trust::System),
    };
    let mut address = settings.listen;
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    // A node that has enrolled accepts only its own secret, and a manual node only the configured one.
    let own_secret = match credentials::peek(&layout::credentials(&settings.data_root))? {
        Some((_, own_secret)) if settings.registration.is_some() => own_secret,
        _ => None,
    };
    let token = token::mint(own_secret.as_ref().unwrap_or(&settings.jwt_secret))?;

    let request =
        trust.http_client().timeout(TIMEOUT).build()?.get(format!("{scheme}://{address}/api/node/loops"));
    let response = request.header(VERSION_HEADER, VERSION).bearer_auth(token).send().await?;
    if !response.status().is_success() {
        bail!(detail_of(response).await);
    }
    Ok(response.json().await?)
}
