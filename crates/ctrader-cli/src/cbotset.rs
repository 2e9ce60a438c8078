//! `.cbotset` files, as JSON, as the INI of the old cAlgo, or as bare `Name=Value` lines.

use std::collections::BTreeMap;

use cfleet_types::{Invalid, MIB};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::{Parameters, Period, Symbol};

/// The contents of a `.cbotset` file, in which cTrader saves a cBot's parameter values with its chart.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct CbotSet {
    /// The chart's symbol, if the file names one.
    pub symbol: Option<Symbol>,
    /// The chart's period, if the file names one.
    pub period: Option<Period>,
    /// The values, each exactly as the file writes it.
    pub parameters: Parameters,
}

impl CbotSet {
    /// The size of the largest file that is read, in bytes.
    pub const MAX_LEN: usize = MIB;

    /// Reads a file in any of the three forms. It must be UTF-8, unless a byte order mark says that it is UTF-16.
    pub fn parse(file: &[u8]) -> Result<Self, Invalid> {
        if file.len() > Self::MAX_LEN {
            return Err(Invalid("the file is larger than 1 MiB, so it is not a parameter set".into()));
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(file);
        if malformed || text.contains('\0') {
            return Err(Invalid("the file is not UTF-8 text; save it as UTF-8".into()));
        }
        if text.trim_start().starts_with('{') { Self::from_json(&text) } else { Self::from_ini(&text) }
    }

    /// Writes the set as the JSON that cTrader saves with a backtest, in which every value is text.
    pub fn to_file(&self) -> String {
        let chart = serde_json::json!({"Symbol": self.symbol, "Period": self.period});
        format!("{:#}\n", serde_json::json!({"Chart": chart, "Parameters": self.parameters}))
    }

    fn from_json(text: &str) -> Result<Self, Invalid> {
        let file: Object =
            serde_json::from_str(text).map_err(|error| Invalid(format!("the JSON is broken: {error}")))?;
        if field::<Vec<serde::de::IgnoredAny>>(&file, "Parameters").is_ok_and(|list| list.is_some()) {
            return Err(Invalid(
                "this is an optimisation file, which only `cfleet sweep` takes, and only by the ending .optset"
                    .into(),
            ));
        }
        let mut set = Self::default();
        let chart: BTreeMap<String, serde_json::Value> = field(&file, "Chart")?.unwrap_or_default();
        for (key, value) in &chart {
            if let Some(value) = value.as_str() {
                set.set_chart(key, value).map_err(|problem| Invalid(format!("Chart.{key}: {problem}")))?;
            }
        }
        let missing =
            || Invalid("the JSON has no \"Parameters\" object, so it is not a parameter set".into());
        set.parameters = field(&file, "Parameters")?.ok_or_else(missing)?;
        Ok(set)
    }

    fn from_ini(text: &str) -> Result<Self, Invalid> {
        let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim);
        let has_sections = lines.clone().any(|line| line.starts_with('['));
        let mut set = Self::default();
        let mut section = None;
        let mut has_parameters = false;
        for (number, line) in (1..).zip(lines) {
            if line.is_empty() || line.starts_with([';', '#']) {
                continue;
            }
            // A file without sections has nothing but parameters, from its first `Name=Value` line on.
            if !has_sections && line.contains('=') {
                section = Some(Section::Cbot);
            }
            let at_line = |problem| Invalid(format!("line {number}: {problem}"));
            if let Some(header) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                section = Some(Section::named(header).map_err(at_line)?);
            } else {
                set.read_ini_line(section, line).map_err(at_line)?;
            }
            has_parameters |= section == Some(Section::Cbot);
        }
        if !has_parameters {
            return Err(Invalid(
                "the file is neither JSON, INI with a [cBotParameters] section, nor Name=Value lines".into(),
            ));
        }
        Ok(set)
    }

    fn read_ini_line(&mut self, section: Option<Section>, line: &str) -> Result<(), Invalid> {
        match (section, line.split_once('=')) {
            (Some(Section::Chart), Some((key, value))) => self.set_chart(key.trim(), value.trim()),
            (Some(Section::Cbot), Some((key, value))) => self.parameters.add(key, value.trim().to_owned()),
            (Some(_), None) => Err(Invalid::value(line, "`name = value`")),
            (None, Some(_)) => Err(Invalid("a value comes before any [section]".into())),
            // A file may have a title above its first section.
            (None, None) => Ok(()),
        }
    }

    /// Takes the chart's symbol or period, and ignores its other settings.
    fn set_chart(&mut self, key: &str, value: &str) -> Result<(), Invalid> {
        match key.to_lowercase().as_str() {
            _ if value.trim().is_empty() => {}
            "symbol" => self.symbol = Some(value.parse()?),
            "period" | "timeframe" => self.period = Some(value.parse()?),
            _ => {}
        }
        Ok(())
    }
}

/// A section of the INI form.
#[derive(Clone, Copy, PartialEq)]
enum Section {
    Chart,
    Cbot,
}

impl Section {
    fn named(header: &str) -> Result<Self, Invalid> {
        match header.trim().to_lowercase().as_str() {
            "chartparameters" => Ok(Self::Chart),
            "cbotparameters" => Ok(Self::Cbot),
            _ => Err(Invalid::value(header, "the section ChartParameters or cBotParameters")),
        }
    }
}

/// A JSON object whose values are not parsed yet, so that numbers keep the digits that they were written with.
type Object<'a> = BTreeMap<String, &'a RawValue>;

/// Reads the field of this name, in any letter case.
fn field<T: DeserializeOwned>(object: &Object, name: &str) -> Result<Option<T>, Invalid> {
    let Some((_, value)) = object.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)) else {
        return Ok(None);
    };
    serde_json::from_str(value.get()).map_err(|error| Invalid(format!("{name}: {error} of that object")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const JSON: &str = r#"{"Chart": {"Symbol": "EURUSD", "Period": "H4"},
        "Parameters": {"Lots": 0.10, "Trail": true, "Note": "a = b; c", "Unset": null}}"#;
    const INI: &str = "My settings\n\n[ChartParameters]\nSymbol = EURUSD\nTimeframe = h4\n\n\
        ; tuned in March\n[CBOTPARAMETERS]\nLots=0.10\n  Trail = true \nNote = a = b; c";

    #[test]
    fn every_form_gives_the_values_as_written() {
        let expected = json!({"symbol": "EURUSD", "period": "h4",
            "parameters": {"Lots": "0.10", "Trail": "true", "Note": "a = b; c"}});
        for text in [JSON, INI] {
            let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for file in [text.as_bytes(), windows.as_bytes(), &utf16] {
                let set = CbotSet::parse(file).unwrap();
                assert_eq!(json!(set), expected);
                assert_eq!(CbotSet::parse(set.to_file().as_bytes()), Ok(set));
            }
        }
    }

    #[test]
    fn bare_lines_are_parameters_even_if_one_is_called_period() {
        let set = CbotSet::parse(b"My settings\n\nLots=0.10\r\nPeriod = 14").unwrap();
        assert_eq!(
            json!(set),
            json!({"symbol": null, "period": null, "parameters": {"Lots": "0.10", "Period": "14"}})
        );
    }

    #[test]
    fn a_bad_file_names_its_problem() {
        for (file, problem) in [
            ("{\"parameters\": [{\"Name\": \"A\"}]}", "optimisation file"),
            ("", "neither"),
            ("{\"Chart\": {}}", "no \"Parameters\""),
            ("{\"Parameters\": {\"A\": 1,", "broken"),
            ("{\"Parameters\": {\"A\": 1, \"A\": 2}}", "A is given twice"),
            ("{\"Parameters\": {\"A\": [1]}}", "must be text"),
            ("{\"Chart\": {\"Period\": \"h5\"}, \"Parameters\": {}}", "Chart.Period"),
            ("[cBotParameters]\nA = 1\nB 2", "line 3"),
            ("A = 1\n[cBotParameters]", "line 1"),
        ] {
            let error = CbotSet::parse(file.as_bytes()).unwrap_err().0;
            assert!(error.contains(problem), "{file}: {error}");
        }
    }
}
