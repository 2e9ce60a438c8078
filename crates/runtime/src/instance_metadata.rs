//! A client of EC2's instance metadata service, in its version 2. It is used only if a setting gives its address.

use std::time::Duration;

use cfleet_http_client::Trust;
use cfleet_types::BaseUrl;
use reqwest::StatusCode;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Returns the item at `path`, such as `spot/instance-action`, or `None` if the service has no such item.
pub async fn read(service: &BaseUrl, path: &str) -> reqwest::Result<Option<String>> {
    let http = Trust::System.http_client().timeout(TIMEOUT).build()?;
    let session =
        http.put(service.join("/latest/api/token")).header("x-aws-ec2-metadata-token-ttl-seconds", "60");
    let token = session.send().await?.error_for_status()?.text().await?;
    let request = http.get(service.join(&format!("/latest/meta-data/{path}")));
    let reply = request.header("x-aws-ec2-metadata-token", token).send().await?;
    if reply.status() == StatusCode::NOT_FOUND {
        return Ok(None);
    }
    reply.error_for_status()?.text().await.map(Some)
}
