//! `.optset` files, in which cTrader saves the ranges of an optimisation.

use cfleet_ctrader_cli::{ParameterName, Parameters};
use cfleet_types::Invalid;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Values;

/// The JSON of the file. The cTrader CLI documents its keys with a capital, and its results spell them without one.
#[derive(Deserialize)]
struct File<'a> {
    #[serde(alias = "Parameters", borrow)]
    parameters: Vec<Entry<'a>>,
}

/// One parameter in the file. It has a `value`, or is optimised over `values` or from `min` to `max`.
#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(alias = "Name")]
    name: ParameterName,
    #[serde(alias = "Optimize", default)]
    optimize: bool,
    #[serde(alias = "Value", borrow)]
    value: Option<&'a RawValue>,
    #[serde(alias = "Min")]
    min: Option<&'a RawValue>,
    #[serde(alias = "Max")]
    max: Option<&'a RawValue>,
    #[serde(alias = "Step")]
    step: Option<&'a RawValue>,
    #[serde(alias = "Values")]
    values: Option<Vec<&'a RawValue>>,
}

/// The contents of an `.optset` file, as a sweep needs them.
#[derive(Debug, Default)]
pub struct OptSet {
    /// The parameters that have one value for all members.
    pub fixed: Parameters,
    /// The parameters that are to be optimised, each with the values to try.
    pub varied: Vec<(ParameterName, Values)>,
}

impl OptSet {
    /// Reads the file, which is JSON. A parameter that appears twice, in any letter case, is refused.
    pub fn parse(file: &[u8]) -> Result<Self, Invalid> {
        let (text, ..) = encoding_rs::UTF_8.decode(file);
        let File { parameters } = serde_json::from_str(&text).map_err(|error| {
            Invalid(format!("the file is not an optimisation file of cTrader's: {error}"))
        })?;
        let mut set = Self::default();
        // This serves as a set of names in which letter case does not count.
        let mut seen = Parameters::default();
        for entry in parameters {
            if seen.find(&entry.name).is_some() {
                return Err(Invalid(format!("the parameter {} is given twice", entry.name)));
            }
            seen.add(entry.name.as_str(), String::new())?;
            if entry.optimize {
                let values = entry.values().map_err(|error| Invalid(format!("{}: {error}", entry.name)))?;
                set.varied.push((entry.name, values));
            } else if let Some(value) = entry.value {
                set.fixed.add(entry.name.as_str(), as_text(value))?;
            }
        }
        Ok(set)
    }
}

impl Entry<'_> {
    fn values(&self) -> Result<Values, Invalid> {
        match (&self.values, [self.min, self.max, self.step].map(|bound| bound.map(as_text))) {
            (Some(values), _) if !values.is_empty() => {
                Values::list(values.iter().copied().map(as_text).collect())
            }
            (_, [Some(min), Some(max), Some(step)]) => {
                Values::range(&format!("{min}..{max}:{step}"), &min, &format!("{max}:{step}"))
            }
            _ => Err(Invalid("it is to be optimised, and has neither Values nor Min, Max and Step".into())),
        }
    }
}

/// Returns a JSON value as text. A number keeps the digits that it was written with.
fn as_text(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
}

#[test]
fn ranges_lists_and_fixed_values_are_read_in_either_spelling() {
    let file = r#"{"parameters": [{"Name": "Lots", "Optimize": true, "Min": "0.1", "Max": 0.3, "Step": 0.1},
        {"name": "Mode", "optimize": true, "values": ["a", 1], "min": null}, {"Name": "Fast", "Value": 12.0}]}"#;
    let OptSet { fixed, varied } = OptSet::parse(file.as_bytes()).unwrap();
    assert_eq!(serde_json::json!(fixed), serde_json::json!({"Fast": "12.0"}));
    assert_eq!(
        serde_json::json!(varied),
        serde_json::json!([["Lots", "0.1..0.3:0.1"], ["Mode", ["a", "1"]]])
    );
    let error =
        OptSet::parse(br#"{"parameters": [{"Name": "Lots", "Optimize": true, "Min": 1}]}"#).unwrap_err();
    assert!(error.0.starts_with("Lots: it is to be optimised"), "{error}");
}
