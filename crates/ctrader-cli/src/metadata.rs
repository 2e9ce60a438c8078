//! The parameters that a cBot declares, as the `metadata` command of the cTrader CLI prints them.

use std::collections::BTreeMap;

use cfleet_types::{Invalid, did_you_mean};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{ParameterName, Parameters, Period};

/// What a cBot declares about its parameters. Their defaults are left out, since they may be secrets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Metadata {
    /// The parameters, in the order in which cTrader lists them.
    pub parameters: Vec<Declaration>,
}

/// One parameter that a cBot declares, with the values that it accepts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Declaration {
    /// The name by which the parameter is given a value. It may differ from the caption that cTrader shows.
    pub name: ParameterName,
    /// The parameter's type, as cTrader names it: `Integer`, `Double`, `Boolean`, `Enum`, `String` and others.
    #[serde(rename = "type")]
    pub kind: String,
    /// The lowest value of a number. It is absent if there is no limit.
    pub min: Option<Decimal>,
    /// The highest value of a number. It is absent if there is no limit.
    pub max: Option<Decimal>,
    /// The names of an enum's values, each with its number. It is empty for other types.
    pub choices: BTreeMap<String, i64>,
}

/// The JSON that the cTrader CLI prints.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Printed {
    parameters: Vec<PrintedParameter>,
}

/// One parameter in that JSON. Only the first two fields are documented, so the others may be absent or of any shape.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PrintedParameter {
    property_name: ParameterName,
    r#type: String,
    #[serde(default)]
    min_value: Value,
    #[serde(default)]
    max_value: Value,
    #[serde(default)]
    enum_values: Value,
}

impl Metadata {
    /// Reads the log of the `metadata` command. Other lines may come before and after the JSON.
    pub fn read(log: &str) -> Result<Self, Invalid> {
        let start = log
            .match_indices('{')
            .map(|(at, _)| at)
            .find(|at| *at == 0 || log[..*at].ends_with(['\n', '\u{feff}']));
        let printed =
            Printed::deserialize(&mut serde_json::Deserializer::from_str(&log[start.unwrap_or(0)..]));
        let printed = printed
            .map_err(|error| Invalid(format!("cTrader's description of it does not parse: {error}")))?;
        let declare = |parameter: PrintedParameter| Declaration {
            name: parameter.property_name,
            kind: parameter.r#type,
            min: serde_json::from_value(parameter.min_value).ok(),
            max: serde_json::from_value(parameter.max_value).ok(),
            choices: serde_json::from_value(parameter.enum_values).unwrap_or_default(),
        };
        Ok(Self { parameters: printed.parameters.into_iter().map(declare).collect() })
    }

    /// Returns the parameters with each enum's name in place of its number.
    pub fn with_enum_names(&self, parameters: &Parameters) -> Parameters {
        let mut named = Parameters::default();
        named.extend(parameters.iter().map(|(name, value)| {
            let choice = self.find(name).ok().and_then(|declared| declared.name_of(value));
            (name.clone(), choice.unwrap_or(value).to_owned())
        }));
        named
    }

    /// Finds the parameter of exactly this name, or else one that differs only in letter case. The error suggests a
    /// similar name.
    pub fn find(&self, name: &ParameterName) -> Result<&Declaration, Invalid> {
        let all = self.parameters.iter();
        let similar = || all.clone().find(|declared| declared.name.is_same_as(name));
        all.clone().find(|declared| declared.name == *name).or_else(similar).ok_or_else(|| {
            let hint = did_you_mean(name.as_str(), all.clone().map(|declared| declared.name.as_str()));
            Invalid(format!("The cBot has no parameter {name}{hint}"))
        })
    }
}

impl Declaration {
    /// Returns the number for one of an enum's names, which is how cTrader's own JSON files give such a value.
    pub fn number_of(&self, value: &str) -> Option<i64> {
        let similar = || {
            self.choices
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(value.trim()))
                .map(|(_, number)| number)
        };
        self.choices.get(value).or_else(similar).copied()
    }

    /// Returns the name of one of an enum's values, which is given by its number or by its name in any letter case.
    pub fn name_of(&self, value: &str) -> Option<&str> {
        let number = self.number_of(value).or_else(|| value.trim().parse().ok())?;
        self.choices.iter().find(|(_, other)| **other == number).map(|(name, _)| name.as_str())
    }

    /// Returns a text that is the same for all spellings of one value, such as `1` and `1.0`, or an enum's name and
    /// its number.
    pub fn meaning(&self, value: &str) -> String {
        let number = self.number_of(value).map(Decimal::from).or_else(|| value.parse().ok());
        match number {
            _ if self.kind.eq_ignore_ascii_case("string") => value.to_owned(),
            Some(number) => number.normalize().to_string(),
            None => value.to_lowercase(),
        }
    }

    /// Checks a value against the parameter's type and limits. A type that cfleet does not know takes anything.
    ///
    /// The error completes the sentence "The value is not …".
    pub fn check(&self, value: &str) -> Result<(), String> {
        let value = value.trim();
        let require = |is_met: bool, expected: String| if is_met { Ok(()) } else { Err(expected) };
        let number = value.parse().or_else(|_| Decimal::from_scientific(value)).ok();
        match self.kind.to_lowercase().as_str() {
            "integer" | "int32" | "int64" | "long" => {
                require(number.is_some_and(|number| number.is_integer()), "a whole number".into())?
            }
            "double" => require(number.is_some(), "a number, with a point before its decimals".into())?,
            "boolean" => {
                return require(value.to_lowercase().parse::<bool>().is_ok(), "true or false".into());
            }
            "timeframe" => {
                return require(value.parse::<Period>().is_ok(), "a period such as m15 or h1".into());
            }
            "enum" if !self.choices.is_empty() => {
                let is_choice = self.number_of(value).is_some()
                    || self.choices.values().any(|number| number.to_string() == value);
                let names = self.choices.keys().map(String::as_str);
                let hint = did_you_mean(value, names.clone());
                return require(is_choice, format!("one of {}{hint}", names.collect::<Vec<_>>().join(", ")));
            }
            _ => return Ok(()),
        }
        match (number, self.min, self.max) {
            (Some(number), Some(min), _) if number < min => Err(format!("at least {min}")),
            (Some(number), _, Some(max)) if number > max => Err(format!("at most {max}")),
            _ => Ok(()),
        }
    }
}

#[test]
fn values_are_checked_against_what_is_declared() {
    let log = r#"A banner {with braces}
{"Name": "x", "Parameters": [
  {"PropertyName": "Fast", "Type": "Integer", "DefaultValue": 5, "MinValue": 1, "MaxValue": 2147483647},
  {"PropertyName": "Lots", "Type": "Double", "MinValue": -1.7976931348623157E+308, "MaxValue": 10.5},
  {"PropertyName": "Mode", "Type": "Enum", "EnumValues": {"Swing": 0, "Scalp": 4}},
  {"PropertyName": "Trail", "Type": "Boolean"}, {"PropertyName": "Ink", "Type": "Color", "DefaultValue": {"A": 255}}]}
Done."#;
    let metadata = Metadata::read(log).unwrap();
    let check =
        |name: &str, value| metadata.find(&name.parse().unwrap()).map_err(|error| error.0)?.check(value);
    for (name, value) in [
        ("fast", "12.0"),
        ("Lots", "-1e-3"),
        ("Mode", "scalp"),
        ("Mode", "4"),
        ("Trail", "False"),
        ("Ink", "?"),
    ] {
        assert_eq!(check(name, value), Ok(()), "{name}");
    }
    for (name, value, hint) in [
        ("Fsat", "1", "did you mean `Fast`"),
        ("Fast", "1.5", "whole"),
        ("Fast", "0", "at least 1"),
        ("Lots", "0,5", "point"),
        ("Lots", "11", "at most 10.5"),
        ("Mode", "Swign", "did you mean `Swing`"),
        ("Mode", "1", "one of"),
        ("Trail", "yes", "true or false"),
    ] {
        assert!(check(name, value).unwrap_err().contains(hint), "{name}={value}");
    }
    assert!(Metadata::read("Menu: run, backtest").is_err());
}
