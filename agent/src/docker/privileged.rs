//! File operations that an agent without root borrows from Docker, for files that a container
//! running as root has made unreadable or undeletable.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use bollard::body_full;
use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::{
    CreateContainerOptions, DownloadFromContainerOptions, UploadToContainerOptions,
};
use cfleet_runtime::blocking;
use cfleet_types::Fingerprint;
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::io::{StreamReader, SyncIoBridge};
use tokio_util::sync::CancellationToken;

use super::Engine;
use super::spec::{Access, WORK_MOUNT, bind};

/// An image that has no files at all. Containers made from it are never started.
const EMPTY_IMAGE: &str = "cfleet-agent-empty:1";

impl Engine {
    /// Copies a file from a container's work folder to `copy`, if it is a regular file of at most `limit` bytes.
    pub async fn copy_out(&self, container: &str, name: &str, limit: u64, copy: PathBuf) -> io::Result<()> {
        let save = move |download: &mut dyn io::Read| {
            let mut archive = tar::Archive::new(download);
            let Some(mut entry) = archive.entries()?.next().transpose()? else { return Ok(()) };
            if entry.size() > limit {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            if entry.header().entry_type().is_file() {
                io::copy(&mut entry, &mut File::create(copy)?)?;
            }
            Ok(())
        };
        self.read_archive(container, &format!("{WORK_MOUNT}/{name}"), save).await?;
        Ok(())
    }

    /// Gives `read` a tar archive of what the container has at `path`, if it has anything there. Docker resolves the
    /// path inside the container, so it cannot lead to the machine's own files.
    pub async fn read_archive<T: Send + 'static>(
        &self,
        container: &str,
        path: &str,
        read: impl FnOnce(&mut dyn io::Read) -> io::Result<T> + Send + 'static,
    ) -> io::Result<Option<T>> {
        let options = DownloadFromContainerOptions { path: path.to_owned() };
        let docker = self.client().await.map_err(io::Error::other)?;
        let download = docker.download_from_container(container, Some(options));
        let mut download = Box::pin(download.map_err(super::Error::from));
        let first = match super::if_exists(download.try_next().await).map_err(io::Error::other)? {
            Some(Some(first)) => first,
            Some(None) | None => return Ok(None),
        };
        // A caller that gives up must also end the blocking read.
        let cancelled = CancellationToken::new();
        let download =
            download.map_err(io::Error::other).take_until(Box::pin(cancelled.clone().cancelled_owned()));
        let rest = SyncIoBridge::new(StreamReader::new(download));
        let _cancel_on_drop = cancelled.drop_guard();
        blocking(move || read(&mut io::Read::chain(&first[..], rest))).await.map(Some)
    }

    /// Has Docker delete a folder and all that is in it, which Docker does when a file is unpacked over the folder.
    pub async fn replace_with_empty_file(&self, folder: &Path) -> anyhow::Result<()> {
        let (parent, name) =
            folder.parent().zip(folder.file_name()).context("the path does not name a folder")?;
        let mut header = tar::Header::new_gnu();
        header.set_size(0);
        header.set_mode(0o600);
        header.set_uid(rustix::process::getuid().as_raw().into());
        header.set_gid(rustix::process::getgid().as_raw().into());
        let mut archive = tar::Builder::new(Vec::new());
        archive.append_data(&mut header, name, io::empty())?;
        let archive = body_full(archive.into_inner()?.into());

        let helper = &self.create_helper(parent).await?;
        let options = UploadToContainerOptions { path: "/target".into(), ..Default::default() };
        let unpacked = self.client().await?.upload_to_container(helper, Some(options), archive).await;
        self.remove(helper).await?;
        Ok(unpacked?)
    }

    /// Creates a container that mounts `target`, only so that Docker can be asked to unpack into it. Returns its name.
    async fn create_helper(&self, target: &Path) -> anyhow::Result<String> {
        self.ensure_empty_image(EMPTY_IMAGE, None).await?;
        // The name is fixed, so a helper left behind by a crash is found and replaced.
        let name = format!("cfleet-cleanup-{:.16}", Fingerprint::of(self.owner.as_bytes()).to_string());
        self.remove(&name).await?;
        let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
        let body = ContainerCreateBody {
            image: Some(EMPTY_IMAGE.into()),
            cmd: Some(vec!["never-started".into()]),
            host_config: Some(HostConfig {
                mounts: Some(vec![bind(target, "/target", Access::ReadWrite)]),
                ..Default::default()
            }),
            ..Default::default()
        };
        self.write(|docker| async move { docker.create_container(Some(options), body).await }).await?;
        Ok(name)
    }
}
