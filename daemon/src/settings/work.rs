//! How much work a user may run, and how long it may go badly.

use std::time::Duration;

use cfleet_runtime::settings::{Reader, Result};
use cfleet_types::Kind;

/// The most instances that one user has on nodes at a time. `None` means that there is no limit.
#[derive(Debug, Clone, Copy, Default)]
pub struct UserLimits {
    pub runs: Option<i32>,
    pub backtests: Option<i32>,
}

impl UserLimits {
    pub(super) fn read(settings: &mut Reader) -> Result<Self> {
        let mut limit = |key| Ok(Some(settings.number(key, 0, 0..=i32::MAX)?).filter(|limit| *limit > 0));
        Ok(Self {
            runs: limit("queue.max_runs_per_user")?,
            backtests: limit("queue.max_backtests_per_user")?,
        })
    }

    /// Returns whether a user who has `active` instances of this kind may have another.
    pub fn allow(self, kind: Kind, active: i32) -> bool {
        let limit = if kind == Kind::Run { self.runs } else { self.backtests };
        limit.is_none_or(|limit| active < limit)
    }
}

/// How long an instance may go badly before cfleet acts.
#[derive(Debug, Clone, Copy)]
pub struct HealthThresholds {
    /// How long a run may go without trading before it is unhealthy.
    pub unhealthy_after: Duration,
    /// How long a backtest may go without progress.
    pub stall_after: Duration,
    /// How long the cTrader CLI may take to exit after a backtest's report, or after a run's cBot has ended.
    pub report_grace: Duration,
}

impl HealthThresholds {
    pub(super) fn read(settings: &mut Reader) -> Result<Self> {
        Ok(Self {
            unhealthy_after: settings.duration("health.unhealthy_after", "5m")?,
            stall_after: settings.duration("health.stall_after", "20m")?,
            report_grace: settings.duration("health.report_grace", "10s")?,
        })
    }
}
