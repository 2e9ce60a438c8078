//! What differs between backtests.

use std::collections::{BTreeMap, BTreeSet};

use cfleet_api_types::{CbotDetails, DifferingValue};
use cfleet_ctrader_cli::Parameters;
use serde_json::{Value, json};

/// The options and parameters of one backtest by name. The key says whether it is a parameter, so options come first.
pub type BacktestSettings = BTreeMap<(bool, String), String>;

pub fn settings_of(cbot: &CbotDetails, parameters: Parameters) -> BacktestSettings {
    let version = format!("{}@{:.8}", cbot.name, cbot.id.to_string());
    let chart =
        json!({"cBot": version, "account": cbot.account, "symbol": cbot.symbol, "period": cbot.period});
    let options =
        [chart, json!(cbot.backtest)].into_iter().filter_map(|options| options.as_object().cloned());
    let options = options.flatten().filter_map(|(name, value)| match value {
        Value::Null => None,
        Value::String(text) => Some(((false, name), text)),
        other => Some(((false, name), other.to_string())),
    });
    options.chain(parameters.into_iter().map(|(name, value)| ((true, name.to_string()), value))).collect()
}

pub fn differing_values(backtests: &[BacktestSettings]) -> Vec<DifferingValue> {
    let differing = |key: &(bool, String)| {
        let values = Vec::from_iter(backtests.iter().map(|settings| settings.get(key).cloned()));
        values.iter().any(|value| *value != values[0]).then(|| DifferingValue { name: key.1.clone(), values })
    };
    BTreeSet::from_iter(backtests.iter().flat_map(BTreeMap::keys)).into_iter().filter_map(differing).collect()
}
