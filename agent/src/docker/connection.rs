//! Connects to the engine, and learns what sort it is.

use std::path::PathBuf;
use std::time::Duration;

use axum::http::Uri;
use bollard::{BollardRequest, ClientVersion, Docker};

use super::{Error, Result};

/// A stream's reply may begin arbitrarily late, but bollard insists on some limit.
const NO_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// The oldest version of Docker's API that works, which is that of Engine 20.10.
const OLDEST_API: (usize, usize) = (1, 41);

pub struct Connection {
    pub docker: Docker,
    pub description: Description,
}

/// What an engine says of itself.
#[derive(Clone)]
pub struct Description {
    pub version: String,
    pub image_folder: Option<PathBuf>,
    /// Whether containers go on running while the engine restarts.
    pub has_live_restore: bool,
    pub has_selinux: bool,
}

impl Connection {
    pub async fn open() -> Result<Self> {
        let docker = Docker::connect_with_defaults()?.with_timeout(NO_TIMEOUT).negotiate_version().await?;
        let version = docker.client_version();
        if (version.major_version, version.minor_version) < OLDEST_API {
            return Err(Error::Unsupported(format!(
                "its API version is {version}; install Engine 20.10 or later"
            )));
        }
        let docker = docker.with_request_modifier(move |request| in_version(request, version));
        let info = docker.info().await?;
        let description = Description {
            version: info.server_version.unwrap_or_default(),
            image_folder: info.docker_root_dir.map(PathBuf::from),
            has_live_restore: info.live_restore_enabled == Some(true),
            has_selinux: info
                .security_options
                .iter()
                .flatten()
                .any(|option| option.starts_with("name=selinux")),
        };
        Ok(Self { docker, description })
    }
}

/// Puts the API's version in front of a request's path, which bollard does not do. Without one, an engine would answer
/// in its latest version, whose replies may differ.
fn in_version(mut request: BollardRequest, version: ClientVersion) -> BollardRequest {
    let mut parts = request.uri().clone().into_parts();
    parts.path_and_query = parts.path_and_query.and_then(|path| format!("/v{version}{path}").parse().ok());
    if let Ok(uri) = Uri::from_parts(parts) {
        *request.uri_mut() = uri;
    }
    request
}
