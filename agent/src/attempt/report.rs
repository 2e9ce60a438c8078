//! Opens a report that an untrusted container left behind.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use cfleet_protocol::ReportFormat;
use cfleet_runtime::disk;
use cfleet_types::{AttemptId, Kind};
use rustix::fs::{Mode, OFlags};

use super::Attempt;

impl Attempt {
    /// Whether a backtest's work folder has gone with the agent's data folder, and any report with it.
    pub fn has_lost_reports(&self) -> bool {
        let record = self.record();
        let has_run = record.exit.is_some();
        record.kind == Kind::Backtest && has_run && self.has_lost_folder()
    }

    /// Returns the report and its length, or `None` if there is no regular file of that name.
    pub async fn open_report(&self, format: ReportFormat) -> io::Result<Option<(File, u64)>> {
        match open_regular(&self.folder.work().join(format.as_str())) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                // A container that runs as root has made the file unreadable, so Docker must fetch it.
                let copy = self.folder.0.join(format!("copy-{}", AttemptId::random()));
                let docker = &self.machine.docker;
                let copied =
                    docker.copy_out(&self.name, format.as_str(), ReportFormat::MAX_LEN, copy.clone()).await;
                let opened = copied.and_then(|_| open_regular(&copy));
                disk::if_found(fs::remove_file(copy))?;
                opened
            }
            opened => opened,
        }
    }
}

/// Opens a regular file and returns it with its length. It never follows a symlink, and never blocks on a pipe.
fn open_regular(path: &Path) -> io::Result<Option<(File, u64)>> {
    if !disk::if_found(fs::symlink_metadata(path))?.is_some_and(|found| found.is_file()) {
        return Ok(None);
    }
    // A running container can swap the file after that check, so it is made again on the handle.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let opened = file.metadata()?;
    if opened.len() > ReportFormat::MAX_LEN {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(opened.is_file().then_some((file, opened.len())))
}
