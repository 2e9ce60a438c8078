//! The command line and the files with which the cTrader CLI runs one cBot.

use std::collections::BTreeMap;

use cfleet_types::{Blob, FileName, Invalid, Name, Secret, Text, keyword};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{AccountNumber, Moment, Parameters, Period, Symbol};

/// The name that the cBot's file must have in the work folder.
pub const ALGO: &str = "cbot.algo";
const PARAMETERS: &str = "params.cbotset";
const PASSWORD: &str = "ctid.pwd";

keyword! {
    /// Which prices a backtest runs on.
    DataMode {
        /// Every change of price is replayed, with its real spread.
        Ticks = "ticks",
        /// Prices come from bars of one minute.
        M1 = "m1",
        /// Only the opening price of each of the chart's bars is used.
        Open = "open",
    }
}

impl DataMode {
    /// Returns the mode for backtests on these periods, where `asked` is the user's choice, if any. It fails if a
    /// period needs ticks and the user asked for something else.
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
    /// The unit of a backtest's commission, spelled as the cTrader CLI spells it.
    CommissionType {
        /// The commission is in US dollars for each million US dollars that is traded.
        UsdPerMillionUsdVolume = "UsdPerMillionUsdVolume",
        /// The commission is in US dollars for each lot.
        UsdPerOneLot = "UsdPerOneLot",
        /// The commission is a percentage of the traded volume.
        PercentageOfTradingVolume = "PercentageOfTradingVolume",
        /// The commission is in the symbol's quote currency for each lot.
        QuoteCurrencyPerOneLot = "QuoteCurrencyPerOneLot",
    }
}

keyword! {
    /// What the equity chart of cTrader's report runs along, spelled as the cTrader CLI spells it.
    EquityAxis {
        /// The chart runs along the time.
        Time = "Time",
        /// The chart has one step for each trade.
        Trades = "Trades",
    }
}

keyword! {
    /// How cTrader's Monte Carlo test makes its variations of a backtest.
    MonteCarloMethod {
        /// It puts the trades in another order.
        Reshuffle = "reshuffle",
        /// It draws trades at random.
        Bootstrap = "bootstrap",
        /// It draws blocks of trades.
        Block = "block",
        /// It draws blocks of random length.
        Stationary = "stationary",
        /// It makes trades up.
        Synthetic = "synthetic",
    }
}

/// A Monte Carlo test that cTrader makes after a backtest. Its result is kept beside the report.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MonteCarlo {
    /// How the variations are made.
    pub method: MonteCarloMethod,
    /// How many variations to make. Without it, cTrader's default applies.
    pub iterations: Option<u32>,
    /// The seed of the random choices.
    pub seed: Option<u32>,
}

/// The dates and trading conditions of a cBot backtest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BacktestOptions {
    /// The start of the backtest, in UTC.
    pub from: Moment,
    /// The end of the backtest, in UTC. A date without a time includes its whole day.
    pub to: Moment,
    /// The prices that it runs on: every tick (`ticks`), one-minute bars (`m1`) or the opening prices of the chart's
    /// bars (`open`).
    pub data_mode: DataMode,
    /// The starting balance, in the account's currency.
    pub balance: Decimal,
    /// The commission, in the unit of `commissionType`. If it is absent, cTrader's default applies.
    pub commission: Option<Decimal>,
    /// The unit of `commission`. If it is absent, cTrader's default applies.
    pub commission_type: Option<CommissionType>,
    /// The spread, in pips. If it is absent, the tick data's own spread or cTrader's default applies.
    pub spread: Option<Decimal>,
    /// Whether the symbol's own commission is charged.
    #[serde(default)]
    pub commission_auto: bool,
    /// Whether profits are converted at historical exchange rates.
    #[serde(default)]
    pub precise_conversion: bool,
    /// Whether the market data is downloaded even if the node has it.
    #[serde(default)]
    pub redownload_data: bool,
    /// What the equity chart of cTrader's report runs along. If it is absent, cTrader's default applies.
    pub equity_x_axis: Option<EquityAxis>,
    /// The Monte Carlo test that cTrader is to make, if any.
    pub monte_carlo: Option<MonteCarlo>,
}

impl BacktestOptions {
    /// The starting balance of a backtest that names none, which is 10,000.
    pub const DEFAULT_BALANCE: Decimal = Decimal::from_parts(10_000, 0, 0, false, 0);

    /// Refuses options that are out of range or contradict each other. The error starts with the field's name.
    pub fn check(&self) -> Result<(), Invalid> {
        let negative = |amount: Option<Decimal>| amount.is_some_and(|amount| amount < Decimal::ZERO);
        let problem = if !self.to.ends_after(self.from) {
            "to: must be after `from`"
        } else if self.balance <= Decimal::ZERO {
            "balance: must be above zero"
        } else if negative(self.commission) {
            "commission: must not be negative"
        } else if negative(self.spread) {
            "spread: must not be negative"
        } else if self.spread.is_some() && self.data_mode == DataMode::Ticks {
            "spread: tick data has its own; leave it out"
        } else if self.commission_type.is_some() && self.commission.is_none() {
            "commissionType: needs a `commission`"
        } else if self.commission_auto && self.commission.is_some() {
            "commissionAuto: takes the symbol's own commission; leave `commission` out"
        } else if self.monte_carlo.is_some_and(|test| test.iterations == Some(0)) {
            "monteCarlo.iterations: must be 1 or more"
        } else {
            return Ok(());
        };
        Err(Invalid(problem.into()))
    }

    /// Returns the flags that release 0.1.0 does not pass on.
    pub fn newer_flags(&self) -> Vec<String> {
        let switches = [
            (self.commission_auto, "--commission-auto"),
            (self.precise_conversion, "--precise-conversion"),
            (self.redownload_data, "--redownload-data"),
        ];
        let mut flags =
            Vec::from_iter(switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| flag.into()));
        flags.extend(self.equity_x_axis.map(|axis| format!("--equity-x-axis={axis}")));
        if let Some(MonteCarlo { method, iterations, seed }) = self.monte_carlo {
            flags.extend([format!("--mc-method={method}"), "--mc-output=/mnt/work/monte-carlo.json".into()]);
            flags.extend(iterations.map(|count| format!("--mc-iterations={count}")));
            flags.extend(seed.map(|seed| format!("--mc-seed={seed}")));
        }
        flags
    }
}

/// What the cTrader CLI logs in with. It needs a login even for a backtest.
#[derive(Debug)]
pub struct Login {
    /// The user name or e-mail address of the cTID, or cTrader ID, that the account belongs to.
    pub ctid: Name,
    /// The password of that cTID.
    pub password: Secret,
    /// The trading account to use, among those of the cTID.
    pub account: AccountNumber,
    /// The broker's name, which is needed only when two brokers use the same number.
    pub broker: Option<Name>,
}

/// What a cBot is to do: trade live or, with `backtest`, run over history.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// The symbol of the cBot's chart.
    pub symbol: Symbol,
    /// The period of the cBot's chart.
    pub period: Period,
    /// The values that replace the cBot's defaults. They may contain secrets.
    pub parameters: Parameters,
    /// Whether to pass `--full-access`, which a cBot that declares full access needs.
    pub full_access: bool,
    /// The options of a backtest. They are absent for a cBot that is to trade.
    pub backtest: Option<BacktestOptions>,
}

impl Job {
    /// Returns the arguments of the cTrader CLI.
    ///
    /// Each value is joined to its flag with `=`, so none can be mistaken for a flag. The password and the
    /// parameters, which may be secret too, travel only in [`Self::files`].
    pub fn arguments(&self, login: &Login) -> Result<Vec<Text>, Invalid> {
        let command = if self.backtest.is_some() { "backtest" } else { "run" };
        let mut words = vec![command.to_owned(), format!("/mnt/work/{ALGO}")];
        if !self.parameters.is_empty() {
            words.push(format!("/mnt/work/{PARAMETERS}"));
        }
        words.extend([
            format!("--ctid={}", login.ctid),
            format!("--pwd-file=/mnt/work/{PASSWORD}"),
            format!("--account={}", login.account),
        ]);
        words.extend(login.broker.as_ref().map(|broker| format!("--broker={broker}")));
        words.extend([format!("--symbol={}", self.symbol), format!("--period={}", self.period)]);
        if let Some(backtest) = &self.backtest {
            words.extend([
                format!("--start={}", backtest.from.for_cli()),
                format!("--end={}", backtest.to.for_cli()),
                format!("--data-mode={}", backtest.data_mode),
                format!("--balance={}", backtest.balance),
            ]);
            words.extend(backtest.commission.map(|amount| format!("--commission={amount}")));
            words.extend(backtest.commission_type.map(|unit| format!("--commission-type={unit}")));
            words.extend(backtest.spread.map(|pips| format!("--spread={pips}")));
            words.extend(backtest.newer_flags());
            words.extend(
                [
                    "--data-dir=/mnt/data",
                    "--report=/mnt/work/report.html",
                    "--report-json=/mnt/work/report.json",
                ]
                .map(String::from),
            );
        }
        if self.full_access {
            words.push("--full-access".to_owned());
        }
        // Without it the process outlives the cBot, and a stopped bot would look like a running one.
        words.push("--exit-on-stop".to_owned());
        words.iter().map(|word| word.parse()).collect()
    }

    /// Returns the files that the arguments refer to, except for [`ALGO`], which the caller adds.
    pub fn files(&self, login: &Login) -> Result<BTreeMap<FileName, Blob>, Invalid> {
        let parameters = serde_json::json!({ "Parameters": self.parameters }).to_string();
        Ok(BTreeMap::from([
            (PARAMETERS.parse()?, Blob::new(parameters)?),
            (PASSWORD.parse()?, Blob::new(login.password.expose().to_owned())?),
        ]))
    }
}

/// Returns the arguments with which the cTrader CLI prints a cBot's [`crate::Metadata`]. That needs no login.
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
    fn a_backtest_gets_ctraders_date_format_and_no_secret() {
        let line = command_line(json!({
            "symbol": "EURUSD", "period": "H1", "parameters": {"Key": "s3cret"}, "fullAccess": false,
            "backtest": {
                "from": "2025-01-02", "to": "2025-03-04T05:06", "dataMode": "m1", "balance": "500.50", "spread": 1.5,
            },
        }));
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
