//! Parses the cTrader CLI's documented command line. Nothing is shared with the code that writes it, so
//! that a mistake there shows up here.

use std::collections::BTreeMap;
use std::path::Path;

use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};

use crate::Exit;

const SWITCHES: [&str; 5] =
    ["exit-on-stop", "full-access", "commission-auto", "precise-conversion", "redownload-data"];
const COMMISSION_TYPES: [&str; 4] =
    ["UsdPerMillionUsdVolume", "UsdPerOneLot", "PercentageOfTradingVolume", "QuoteCurrencyPerOneLot"];

pub struct Command {
    pub ctid: String,
    pub password: String,
    pub account: String,
    pub symbol: String,
    pub period: String,
    pub bar_length: TimeDelta,
    pub parameters: BTreeMap<String, String>,
    pub needs_full_access: bool,
    pub full_access: bool,
    pub exit_on_stop: bool,
    pub backtest: Option<Backtest>,
}

pub struct Backtest {
    pub start: NaiveDateTime,
    pub end: NaiveDateTime,
    pub data_mode: String,
    pub balance: f64,
    pub commission: f64,
    pub commission_type: String,
    pub spread_pips: f64,
    pub cache_path: Option<String>,
    pub json_path: Option<String>,
    pub html_path: Option<String>,
    /// The path for the result of a Monte Carlo test, and what to write there. cTrader's own layout is not known.
    pub monte_carlo: Option<(String, String)>,
}

/// Flags are taken out as they are understood. Any that remain are unknown.
struct Flags(BTreeMap<String, String>);

impl Flags {
    fn optional(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    fn required(&mut self, name: &str) -> Result<String, Exit> {
        self.optional(name).ok_or_else(|| Exit::usage(format!("Parameter --{name} is required")))
    }

    fn number(&mut self, name: &str) -> Result<Option<f64>, Exit> {
        self.optional(name).map(|text| text.parse().map_err(|_| invalid(name, &text))).transpose()
    }

    fn one_of(&mut self, name: &str, allowed: &[&str]) -> Result<Option<String>, Exit> {
        match self.optional(name) {
            Some(other) if !allowed.contains(&other.as_str()) => Err(invalid(name, &other)),
            value => Ok(value),
        }
    }

    /// A bare day is moved on by `day_offset`, since an end includes its day.
    fn date(&mut self, name: &str, day_offset: i64) -> Result<NaiveDateTime, Exit> {
        let text = self.required(name)?;
        let day = NaiveDate::parse_from_str(&text, "%d/%m/%Y")
            .map(|day| day.and_time(NaiveTime::MIN) + TimeDelta::days(day_offset));
        day.or_else(|_| NaiveDateTime::parse_from_str(&text, "%d/%m/%Y %H:%M"))
            .map_err(|_| invalid(name, &text))
    }
}

fn invalid(name: &str, value: &str) -> Exit {
    Exit::usage(format!("Invalid value '{value}' for --{name}"))
}

pub fn read(path: &str, extension: &str) -> Result<Vec<u8>, Exit> {
    let content = std::fs::read(path).ok().filter(|_| path.ends_with(extension));
    content.ok_or_else(|| Exit::usage(format!("Unable to determine destination for argument value: {path}")))
}

impl Command {
    pub fn parse(mut words: impl Iterator<Item = String>) -> Result<Self, Exit> {
        let is_backtest = match words.next().as_deref() {
            Some("backtest") => true,
            Some("run") => false,
            _ => return Err(Exit(0, "Menu: run, backtest".into())),
        };
        let mut files = Vec::new();
        let mut flags = Flags(BTreeMap::new());
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix("--") else {
                files.push(word);
                continue;
            };
            let (name, value) = match flag.split_once('=') {
                Some((name, value)) => (name, value.to_owned()),
                None if SWITCHES.contains(&flag) => (flag, String::new()),
                None => (flag, words.next().ok_or_else(|| invalid(flag, ""))?),
            };
            flags.0.insert(name.to_owned(), value);
        }
        let (algo, mut parameters) = match &files[..] {
            [algo] => (read(algo, ".algo")?, BTreeMap::new()),
            [algo, set] => (read(algo, ".algo")?, read_parameters(&read(set, ".cbotset")?)?),
            _ => return Err(Exit::usage("Give one .algo file and at most one .cbotset file")),
        };
        parameters.extend(flags.0.extract_if(.., |name, _| name.starts_with(char::is_uppercase)));

        let period = flags.required("period")?;
        flags.optional("broker");
        let command = Self {
            ctid: flags.required("ctid")?,
            password: String::from_utf8_lossy(&read(&flags.required("pwd-file")?, "")?).into_owned(),
            account: flags.required("account")?,
            symbol: flags.required("symbol")?,
            bar_length: bar_length(&period).ok_or_else(|| invalid("period", &period))?,
            parameters,
            needs_full_access: String::from_utf8_lossy(&algo).contains("AccessRights.FullAccess"),
            full_access: flags.optional("full-access").is_some(),
            exit_on_stop: flags.optional("exit-on-stop").is_some(),
            backtest: is_backtest.then(|| Backtest::parse(&mut flags, &period)).transpose()?,
            period,
        };
        match flags.0.keys().next() {
            Some(unknown) => Err(Exit::usage(format!("Unknown parameter --{unknown}"))),
            None => Ok(command),
        }
    }

    pub fn number(&self, parameter: &str, default: f64) -> Result<f64, Exit> {
        self.parameters
            .get(parameter)
            .map_or(Ok(default), |text| text.parse().map_err(|_| invalid(parameter, text)))
    }
}

impl Backtest {
    fn parse(flags: &mut Flags, period: &str) -> Result<Self, Exit> {
        let data_mode = flags.required("data-mode")?;
        if !["ticks", "m1", "open"].contains(&data_mode.to_lowercase().as_str()) {
            return Err(invalid("data-mode", &data_mode));
        }
        let commission_type = flags.optional("commission-type").unwrap_or(COMMISSION_TYPES[0].into());
        if !COMMISSION_TYPES.contains(&commission_type.as_str()) {
            return Err(invalid("commission-type", &commission_type));
        }
        let cache_path = flags.optional("data-dir");
        if let Some(missing) = cache_path.as_ref().filter(|folder| !Path::new(folder).is_dir()) {
            return Err(invalid("data-dir", missing));
        }
        let has_ticks = data_mode.eq_ignore_ascii_case("ticks");
        if !has_ticks && ["t", "Re", "Ra"].contains(&period.trim_end_matches(|c: char| c.is_ascii_digit())) {
            return Err(Exit::usage(format!("The period {period} needs --data-mode=ticks")));
        }
        if has_ticks && flags.0.contains_key("spread") {
            return Err(Exit::usage("Parameter spread is not allowed"));
        }
        flags.optional("commission-auto");
        flags.optional("precise-conversion");
        flags.optional("redownload-data");
        flags.one_of("equity-x-axis", &["Time", "Trades"])?;
        let method =
            flags.one_of("mc-method", &["reshuffle", "bootstrap", "block", "stationary", "synthetic"])?;
        let asked = serde_json::json!({
            "standIn": true, "method": method, "iterations": flags.number("mc-iterations")?,
            "seed": flags.number("mc-seed")?,
        });
        Ok(Self {
            start: flags.date("start", 0)?,
            end: flags.date("end", 1)?,
            data_mode,
            balance: flags.number("balance")?.unwrap_or(10_000.0),
            commission: flags.number("commission")?.unwrap_or(0.0),
            commission_type,
            spread_pips: flags.number("spread")?.unwrap_or(1.0),
            cache_path,
            json_path: flags.optional("report-json"),
            html_path: flags.optional("report"),
            monte_carlo: flags.optional("mc-output").zip(method.map(|_| asked.to_string())),
        })
    }
}

fn read_parameters(file: &[u8]) -> Result<BTreeMap<String, String>, Exit> {
    let set: serde_json::Value = serde_json::from_slice(file).unwrap_or_default();
    let values =
        set["Parameters"].as_object().ok_or_else(|| Exit::usage("The .cbotset file is not valid"))?;
    let text = |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Ok(values.iter().map(|(name, value)| (name.clone(), text(value))).collect())
}

/// Periods that are not measured in time get an hour.
fn bar_length(period: &str) -> Option<TimeDelta> {
    let (unit, count) = period.split_at(period.find(|c: char| c.is_ascii_digit())?);
    let count = i64::from(count.parse::<std::num::NonZeroU16>().ok()?.get());
    Some(match unit {
        "m" | "Hm" => TimeDelta::minutes(count),
        "h" | "Hh" => TimeDelta::hours(count),
        "D" | "Hd" => TimeDelta::days(count),
        "W" | "Hw" => TimeDelta::weeks(count),
        "Month" | "HMonth" => TimeDelta::days(30 * count),
        "t" | "Re" | "Ra" => TimeDelta::hours(1),
        _ => return None,
    })
}
