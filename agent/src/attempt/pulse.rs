//! How a cBot is doing. What follows from that is the coordinator's to decide.

use cfleet_protocol::{Progress, Pulse, ReportFormat};
use cfleet_types::{Activity, Kind, Span};

use super::Attempt;

impl Attempt {
    /// `None` unless it is a console that is running.
    pub fn pulse(&self) -> Option<Pulse> {
        let console = self.console.as_ref().filter(|_| self.progress() == Progress::Running)?;
        let (reading, age) = self.spool.reading();
        let path =
            (console.kind == Kind::Backtest).then(|| self.folder.work().join(ReportFormat::Json.as_str()));
        let (activity, age) =
            match path.and_then(|path| path.symlink_metadata().ok()).filter(|report| report.len() > 0) {
                Some(report) => {
                    (Activity::Reported, report.modified().ok()?.elapsed().unwrap_or_default().min(age))
                }
                None => (reading.activity, age),
            };
        let percent =
            reading.percent.and_then(|percent| u8::try_from(percent).ok()).map(|percent| percent.min(100));
        Some(Pulse { activity, percent, unchanged_for: Span::rounded(age) })
    }
}
