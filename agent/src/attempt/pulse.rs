//! How a cBot is doing. What follows from that is the coordinator's to decide.

use cfleet_protocol::{HandlerCrashes, Progress, Pulse, ReportFormat};
use cfleet_types::{Activity, HumanDuration, Kind};

use super::Attempt;

impl Attempt {
    /// `None` unless it is a console that is running.
    pub fn pulse(&self) -> Option<Pulse> {
        let console = self.console.as_ref().filter(|_| self.progress() == Progress::Running)?;
        let (reading, latest_crash, age) = self.spool.reading();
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
        let mut pulse = Pulse::new(activity, percent, HumanDuration::rounded(age));
        pulse.handler_crashes =
            latest_crash.map(|latest| HandlerCrashes { count: reading.handler_crashes, latest });
        Some(pulse)
    }
}
