//! What a researcher reads of single backtests: their returns, and several side by side.

use cfleet_api_types::{BacktestComparison, ComparedBacktest, ReturnPoint, WaitQuery};
use cfleet_ctrader_cli::Returns;
use cfleet_types::InstanceId;

use super::{Caller, Error, Result, Service};
use crate::decide::comparison::{differing_values, settings_of};

impl Service {
    pub async fn compare(&self, caller: &Caller, ids: &[InstanceId]) -> Result<BacktestComparison> {
        if !(1..=BacktestComparison::MAX_LEN).contains(&ids.len()) {
            return Err(Error::Invalid(format!(
                "instances: give 1 to {} backtests",
                BacktestComparison::MAX_LEN
            )));
        }
        let (mut backtests, mut settings) = (Vec::new(), Vec::new());
        for &id in ids {
            let instance = self.instance_after(caller, id, WaitQuery::default()).await?;
            let label =
                instance.member.map_or(instance.label(), |member| format!("{} #{member}", instance.label()));
            let (Some(summary), Some(cbot)) = (instance.summary.clone(), &instance.cbot) else {
                return Err(Error::Conflict(format!("{label} is not a completed backtest of a cBot")));
            };
            settings.push(settings_of(cbot, instance.parameters.unwrap_or_default()));
            let curve = self.returns(caller, id).await?.as_ref().map(ReturnPoint::curve).unwrap_or_default();
            backtests.push(ComparedBacktest { id, label, summary, ended_early: instance.ended_early, curve });
        }
        Ok(BacktestComparison { backtests, differences: differing_values(&settings) })
    }

    /// Returns the daily returns of a completed backtest, if its report had an equity curve.
    pub async fn returns(&self, caller: &Caller, id: InstanceId) -> Result<Option<Returns>> {
        self.instance_state(caller, id).await?;
        Ok(self.store.returns_of(&[id]).await?.remove(&id))
    }
}
