//! The command line and files of one `ctrader-console` container.

use std::collections::BTreeMap;

use cfleet_types::{Blob, FileName, Invalid, Name, Secret, Text, keyword};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{AccountNumber, Moment, Parameters, Period, Symbol};

/// What the cBot must be called in the work folder.
pub const ALGO: &str = "cbot.algo";
const PARAMETERS: &str = "params.cbotset";
const PASSWORD: &str = "ctid.pwd";

keyword! {
    /// Which prices a backtest runs on.
    DataMode { Ticks = "ticks", M1 = "m1", Open = "open" }
}

impl DataMode {
    /// The mode for backtests on these periods, if `asked` is the user's choice.
    pub fn choose<'a>(
        asked: Option<Self>,
        periods: impl IntoIterator<Item = &'a Period>,
    ) -> Result<Self, Invalid> {
        match (asked, periods.into_iter().find(|period| period.needs_ticks())) {
            (asked, None) => Ok(asked.unwrap_or(Self::M1)),
            (None | Some(Self::Ticks), Some(_)) => Ok(Self::Ticks),
            (Some(other), Some(period)) => {
                Err(Invalid(format!("dataMode: the period {period} needs `ticks`, and not `{other}`")))
            }
        }
    }
}

keyword! {
    CommissionType {
        UsdPerMillionUsdVolume = "UsdPerMillionUsdVolume",
        UsdPerOneLot = "UsdPerOneLot",
        PercentageOfTradingVolume = "PercentageOfTradingVolume",
        QuoteCurrencyPerOneLot = "QuoteCurrencyPerOneLot",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BacktestOptions {
    pub from: Moment,
    pub to: Moment,
    pub data_mode: DataMode,
    pub balance: Decimal,
    pub commission: Option<Decimal>,
    pub commission_type: Option<CommissionType>,
    /// In pips.
    pub spread: Option<Decimal>,
}

impl BacktestOptions {
    pub const DEFAULT_BALANCE: Decimal = Decimal::from_parts(10_000, 0, 0, false, 0);

    pub fn check(&self) -> Result<(), Invalid> {
        let negative = |amount: Option<Decimal>| amount.is_some_and(|amount| amount < Decimal::ZERO);
        let faults = [
            (!self.to.ends_after(self.from), "to: must be after `from`"),
            (self.balance <= Decimal::ZERO, "balance: must be above zero"),
            (negative(self.commission), "commission: must not be negative"),
            (negative(self.spread), "spread: must not be negative"),
            (
                self.spread.is_some() && self.data_mode == DataMode::Ticks,
                "spread: tick data has its own; leave it out",
            ),
            (
                self.commission_type.is_some() && self.commission.is_none(),
                "commissionType: needs a `commission`",
            ),
        ];
        faults.into_iter().find(|(found, _)| *found).map_or(Ok(()), |(_, fault)| Err(Invalid(fault.into())))
    }
}

#[derive(Debug)]
pub struct Login {
    pub ctid: Name,
    pub password: Secret,
    pub account: AccountNumber,
    pub broker: Option<Name>,
}

/// What a cBot is to do: trade live or, with `backtest`, run over history.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub symbol: Symbol,
    pub period: Period,
    pub parameters: Parameters,
    pub full_access: bool,
    pub backtest: Option<BacktestOptions>,
}

impl Job {
    /// Each value is joined to its flag with `=`, so none can be mistaken for a flag. The password
    /// and the parameters, which may be secret too, travel only in files.
    pub fn arguments(&self, login: &Login) -> Result<Vec<Text>, Invalid> {
        let command = if self.backtest.is_some() { "backtest" } else { "run" };
        let mut words = vec![command.to_owned(), format!("/mnt/work/{ALGO}")];
        words.extend((!self.parameters.is_empty()).then(|| format!("/mnt/work/{PARAMETERS}")));
        words.extend([
            format!("--ctid={}", login.ctid),
            format!("--pwd-file=/mnt/work/{PASSWORD}"),
            format!("--account={}", login.account),
        ]);
        words.extend(login.broker.as_ref().map(|broker| format!("--broker={broker}")));
        words.extend([format!("--symbol={}", self.symbol), format!("--period={}", self.period)]);
        if let Some(backtest) = &self.backtest {
            words.extend([
                format!("--start={}", backtest.from.for_console()),
                format!("--end={}", backtest.to.for_console()),
                format!("--data-mode={}", backtest.data_mode),
                format!("--balance={}", backtest.balance),
            ]);
            words.extend(backtest.commission.map(|amount| format!("--commission={amount}")));
            words.extend(backtest.commission_type.map(|unit| format!("--commission-type={unit}")));
            words.extend(backtest.spread.map(|pips| format!("--spread={pips}")));
            words.extend(
                [
                    "--data-dir=/mnt/data",
                    "--report=/mnt/work/report.html",
                    "--report-json=/mnt/work/report.json",
                ]
                .map(String::from),
            );
        }
        words.extend(self.full_access.then(|| "--full-access".to_owned()));
        // Without it the process outlives the cBot, and a stopped bot would look like a running one.
        words.push("--exit-on-stop".to_owned());
        words.iter().map(|word| word.parse()).collect()
    }

    /// Besides [`ALGO`].
    pub fn files(&self, login: &Login) -> Result<BTreeMap<FileName, Blob>, Invalid> {
        let parameters = serde_json::json!({ "Parameters": self.parameters }).to_string();
        Ok(BTreeMap::from([
            (PARAMETERS.parse()?, Blob::new(parameters)?),
            (PASSWORD.parse()?, Blob::new(login.password.expose().to_owned())?),
        ]))
    }
}

/// Has the console print [`crate::Metadata`]. That needs no login.
pub fn metadata_arguments() -> Result<Vec<Text>, Invalid> {
    Ok(vec!["metadata".parse()?, format!("/mnt/work/{ALGO}").parse()?])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn command_line(job: serde_json::Value) -> String {
        let job: Job = serde_json::from_str(&job.to_string()).unwrap();
        let login = Login {
            ctid: "me".parse().unwrap(),
            password: "hunter2".into(),
            account: "123".parse().unwrap(),
            broker: None,
        };
        job.arguments(&login).unwrap().iter().map(Text::as_str).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_backtest_gets_the_consoles_dates_and_no_secret() {
        let line = command_line(
            json!({"symbol": "EURUSD", "period": "H1", "parameters": {"Key": "s3cret"}, "fullAccess": false,
            "backtest": {"from": "2025-01-02", "to": "2025-03-04T05:06", "dataMode": "m1", "balance": "500.50", "spread": 1.5}}),
        );
        assert_eq!(
            line,
            "backtest /mnt/work/cbot.algo /mnt/work/params.cbotset --ctid=me --pwd-file=/mnt/work/ctid.pwd \
             --account=123 --symbol=EURUSD --period=h1 --start=02/01/2025 --end=04/03/2025 05:06 --data-mode=m1 \
             --balance=500.50 --spread=1.5 --data-dir=/mnt/data --report=/mnt/work/report.html \
             --report-json=/mnt/work/report.json --exit-on-stop"
        );
    }

    #[test]
    fn a_run_gets_no_backtest_flags() {
        let line =
            command_line(json!({"symbol": "--quit", "period": "m5", "parameters": {}, "fullAccess": true}));
        assert_eq!(
            line,
            "run /mnt/work/cbot.algo --ctid=me --pwd-file=/mnt/work/ctid.pwd --account=123 --symbol=--quit \
             --period=m5 --full-access --exit-on-stop"
        );
    }
}
