//! Reports what a cBot is doing. What follows from that is the coordinator's to decide.

use cfleet_protocol::{ActivityReport, HandlerCrashes, Progress, ReportFormat};
use cfleet_types::{Activity, HumanDuration, Kind};

use super::Attempt;
use crate::log::OutputSummary;

impl Attempt {
    /// Returns what the cBot is doing, or `None` unless the container runs the cTrader CLI and is running.
    pub fn activity(&self) -> Option<ActivityReport> {
        let ctrader = self.ctrader.as_ref()?;
        if self.progress() != Progress::Running {
            return None;
        }
        let OutputSummary { reading, latest_crash, mut unchanged_for } = self.spool.summary();
        let mut activity = reading.activity;
        // The report file, and not the log, shows that a backtest has finished its work.
        if ctrader.kind == Kind::Backtest
            && let Ok(report) = self.folder.work().join(ReportFormat::Json.as_str()).symlink_metadata()
            && report.len() > 0
        {
            let report_age = report.modified().ok()?.elapsed().unwrap_or_default();
            activity = Activity::Reported;
            unchanged_for = unchanged_for.min(report_age);
        }
        let percent =
            reading.percent.and_then(|percent| u8::try_from(percent).ok()).map(|percent| percent.min(100));
        let mut report = ActivityReport::new(activity, percent, HumanDuration::rounded(unchanged_for));
        report.handler_crashes =
            latest_crash.map(|latest| HandlerCrashes { count: reading.handler_crashes, latest });
        Some(report)
    }
}
