//! What a researcher reads of single backtests: their parameters, their returns, and several side by side.

use cfleet_api_types::{BacktestComparison, CbotId, ComparedBacktest, Instance, ReturnPoint};
use cfleet_ctrader_cli::{Parameters, Returns};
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
            let instance = self.instance(caller, id).await?;
            let label =
                instance.member.map_or(instance.label(), |member| format!("{} #{member}", instance.label()));
            let (Some(summary), Some(cbot)) = (instance.summary.clone(), &instance.cbot) else {
                return Err(Error::Conflict(format!("{label} is not a completed backtest of a cBot")));
            };
            settings.push(settings_of(cbot, self.shown_parameters(caller, &instance).await?));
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

    /// Returns an instance's parameters as people read them: without secrets, and with enums by name.
    pub async fn shown_parameters(&self, caller: &Caller, instance: &Instance) -> Result<Parameters> {
        match (
            instance.sweep_id.zip(instance.member),
            instance.cbot.as_ref().zip(instance.parameters.clone()),
        ) {
            (Some((sweep, member)), _) => self.named_member_parameters(caller, sweep, member).await,
            (None, Some((cbot, parameters))) => self.with_enum_names(cbot.id, parameters).await,
            (None, None) => Ok(Parameters::default()),
        }
    }

    pub(super) async fn with_enum_names(&self, cbot: CbotId, parameters: Parameters) -> Result<Parameters> {
        Ok(self
            .store
            .metadata(cbot)
            .await?
            .map(|known| known.with_enum_names(&parameters))
            .unwrap_or(parameters))
    }
}
