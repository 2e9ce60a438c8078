//! Finding, pulling and removing images.

use std::collections::HashMap;
use std::time::Duration;

use bollard::auth::DockerCredentials;
use bollard::models::ImageConfig;
use bollard::query_parameters::{CreateImageOptions, ListContainersOptions, RemoveImageOptions};
use cfleet_protocol::{Fault, Refusal};
use cfleet_types::{Image, MIB, one_line};
use futures_util::TryStreamExt;

use super::{Engine, Error, Result, if_exists, within};

/// Docker reports a pull's progress many times a second, so this long a silence means that it hangs.
const PULL_SILENCE_TIMEOUT: Duration = Duration::from_secs(300);

/// An image that the machine has.
pub struct LocalImage {
    pub id: String,
    pub tags: Vec<String>,
    pub config: ImageConfig,
}

impl Engine {
    /// Returns the image of this name, or `None` if the machine does not have it.
    pub async fn image(&self, image: &str) -> Result<Option<LocalImage>> {
        let found = if_exists(self.read(|docker| async move { docker.inspect_image(image).await }).await)?;
        Ok(found.map(|found| LocalImage {
            id: found.id.unwrap_or_default(),
            tags: found.repo_tags.unwrap_or_default(),
            config: found.config.unwrap_or_default(),
        }))
    }

    /// Whether any container, running or not, has been made from the image.
    pub async fn is_image_in_use(&self, id: &str) -> Result<bool> {
        let filters = HashMap::from([("ancestor".to_owned(), vec![id.to_owned()])]);
        let options = &ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        let found =
            self.read(|docker| async move { docker.list_containers(Some(options.clone())).await }).await;
        Ok(if_exists(found)?.is_some_and(|containers| !containers.is_empty()))
    }

    /// Removes an image, and returns whether it is gone. Docker keeps one that is in use.
    pub async fn remove_image(&self, id: &str) -> Result<bool> {
        let remove = |docker: bollard::Docker| async move {
            docker.remove_image(id, Some(RemoveImageOptions::default()), None).await
        };
        match if_exists(self.write(remove).await) {
            Err(Error::Refused { status: 409, .. }) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Makes an image without any files, unless one has this name.
    pub async fn ensure_empty_image(&self, name: &str, user: Option<&str>) -> anyhow::Result<()> {
        if self.image(name).await?.is_some() {
            return Ok(());
        }
        let options = CreateImageOptions {
            from_src: Some("-".into()),
            repo: Some(name.into()),
            changes: user.iter().map(|user| format!("USER {user}")).collect(),
            ..Default::default()
        };
        let nothing = bollard::body_full(tar::Builder::new(Vec::new()).into_inner()?.into());
        self.client().await?.create_image(Some(options), Some(nothing), None).try_collect::<Vec<_>>().await?;
        Ok(())
    }

    /// Pulls an image, and calls `report` with the MiB downloaded so far.
    pub async fn pull(&self, image: &Image, report: impl Fn(i64)) -> std::result::Result<(), Refusal> {
        self.try_pull(image, report).await.map_err(|error| {
            let fault = if error.status().is_some() { Fault::Instance } else { Fault::Node };
            Refusal::new(fault, format!("Cannot pull {image}: {error}"))
        })
    }

    async fn try_pull(&self, image: &Image, report: impl Fn(i64)) -> Result<()> {
        // Without a tag Docker would pull every tag.
        let tag = (!image.has_tag_or_digest()).then(|| "latest".to_owned());
        let options = CreateImageOptions { from_image: Some(image.to_string()), tag, ..Default::default() };
        let login = self.registry.as_ref().filter(|login| login.host == image.registry());
        let credentials = login.map(|login| DockerCredentials {
            username: Some(login.username.clone()),
            password: Some(login.password.expose().to_owned()),
            serveraddress: Some(login.host.clone()),
            ..Default::default()
        });

        let mut updates = self.client().await?.create_image(Some(options), None, credentials);
        let mut downloaded = HashMap::new();
        while let Some(update) = within(PULL_SILENCE_TIMEOUT, updates.try_next()).await? {
            // The status line has said 200 long before a pull can fail.
            if let Some(failure) = update.error_detail {
                return Err(Error::Refused {
                    status: 500,
                    message: one_line(&failure.message.unwrap_or_default()),
                });
            }
            if let (Some("Downloading"), Some(progress)) = (update.status.as_deref(), update.progress_detail)
            {
                downloaded.insert(update.id, progress.current.unwrap_or_default());
                report(downloaded.values().sum::<i64>() / MIB as i64);
            }
        }
        Ok(())
    }
}
