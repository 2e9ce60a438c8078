//! Remembers which images this agent has pulled, so that it prunes those and never anyone else's.
//!
//! Each has a file that is named after its id. The file lists the tags that the image had when it was pulled, and its
//! time is that of the image's last use.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use cfleet_protocol::Refusal;
use cfleet_runtime::disk;
use cfleet_types::Image;

use crate::layout::{entries, is_older, touch};
use crate::machine::Machine;

impl Machine {
    /// Pulls an image, and calls `report` with the MiB downloaded so far.
    pub async fn pull(&self, image: &Image, report: impl Fn(i64)) -> Result<(), Refusal> {
        let before = self.docker.image(image.as_str()).await.map(|found| found.map(|found| found.id));
        self.docker.pull(image, report).await?;
        if let (Ok(before), Ok(Some(after))) = (before, self.docker.image(image.as_str()).await)
            && before.as_ref() != Some(&after.id)
            && let Err(error) = fs::write(self.record_of(&after.id), after.tags.join("\n"))
        {
            tracing::warn!("{image} will not be pruned, since its pull cannot be recorded: {error}");
        }
        Ok(())
    }

    /// Restarts the retention of the image with this id, if this agent has pulled it.
    pub fn record_use_of_image(&self, id: &str) -> io::Result<()> {
        disk::if_found(touch(&self.record_of(id))).map(drop)
    }

    /// Removes the pulled images that have not been used for this long.
    pub async fn prune_images(&self, retention: Duration) -> anyhow::Result<()> {
        for record in entries(&self.layout.pulled_images())? {
            let Some(id) = record.file_name().and_then(|name| name.to_str()) else { continue };
            // A bot may trade for longer than the retention, and needs its image for a restart.
            if self.docker.is_image_in_use(id).await? {
                self.record_use_of_image(id)?;
            } else if is_older(&record, retention)
                && !self.has_new_tag(id).await?
                && self.docker.remove_image(id).await?
            {
                tracing::info!("removed the image {id}, which was no longer used");
                fs::remove_file(&record)?;
            }
        }
        Ok(())
    }

    /// Whether someone has tagged the image since it was pulled, which says that they want to keep it.
    async fn has_new_tag(&self, id: &str) -> anyhow::Result<bool> {
        let pulled = fs::read_to_string(self.record_of(id))?;
        let tags = self.docker.image(id).await?.map(|image| image.tags).unwrap_or_default();
        Ok(tags.iter().any(|tag| pulled.lines().all(|known| known != tag)))
    }

    fn record_of(&self, id: &str) -> PathBuf {
        self.layout.pulled_images().join(id.replace('/', ""))
    }
}
