//! A profile's destinations: their settings, previews and reports.

use cfleet_copy_engine::{Cause, DestinationId, Mode, OpenPosition, Rules, Side, Status, Watch};
use cfleet_ctrader_cli::Symbol;
use cfleet_types::{Blob, Fingerprint, HumanDuration, Name, Text};
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::BrokerAccount;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewDestination {
    /// A linked account's number or id.
    #[serde(deserialize_with = "crate::text_or_number")]
    pub account: Name,
    #[serde(default)]
    pub rules: Rules,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    pub id: DestinationId,
    pub account: BrokerAccount,
    pub rules: Rules,
    /// It is `running`, `paused` or `flattened`. The stricter of this and the profile's state applies.
    #[serde(default = "running")]
    pub state: Mode,
    /// Why its settings or its state are not in effect yet.
    pub wait_reason: Option<String>,
    /// For `basedOn`.
    pub rules_fingerprint: Option<Fingerprint>,
    /// Until then it cannot be changed, reset or removed.
    pub settings_locked_until: Option<DateTime<Utc>>,
    /// What its guards remember, with the lock-outs that hold.
    pub watch: Watch,
    /// Its copies and pending orders. Absent unless a host is connected to it.
    pub open_copies: Option<usize>,
    pub positions: Option<Vec<OpenPosition>>,
    /// Orders that wait for the broker's word, or a person's.
    pub in_doubt: i64,
    /// Why the host cannot read it, or what is wrong with one of its copies.
    pub problem: Option<String>,
}

fn running() -> Mode {
    Mode::Running
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct EditQuery {
    /// The `rulesFingerprint` that was read. If the rules have changed since, the answer is 409.
    pub based_on: Option<Fingerprint>,
}

impl Destination {
    /// Its state, unless it simply follows the profile's.
    pub fn own_state(&self) -> Option<Mode> {
        Some(self.state).filter(|state| *state != Mode::Running)
    }
    pub fn trouble(&self) -> Option<String> {
        self.problem.clone().or(self.watch.lock_out(Utc::now()).map(ToString::to_string))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SettingsLock {
    /// From now. A lock is never shortened.
    pub duration: HumanDuration,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SymbolSheet {
    /// With the columns `Source,Destination,VolumeMultiplier`.
    pub csv: Blob,
}

#[derive(Debug, Clone, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SuggestionQuery {
    /// A linked account's number or id. It need not be a destination yet.
    pub account: Name,
}

/// A market order that the source might make now.
#[derive(Debug, Clone, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct PreviewQuery {
    pub symbol: Symbol,
    /// The default is 1.
    pub lots: Option<Decimal>,
    /// The default is to buy.
    pub side: Option<Side>,
    pub stop_pips: Option<Decimal>,
    pub target_pips: Option<Decimal>,
    pub label: Option<Text>,
}

/// What one destination would do about it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Forecast)]
pub struct PreviewResult {
    pub destination_id: DestinationId,
    pub account: BrokerAccount,
    /// `sending`, `shadow` or `skipped`. Absent if its broker could not be read.
    pub status: Option<Status>,
    pub cause: Option<Cause>,
    /// Absent if it would be skipped.
    pub order: Option<PreviewOrder>,
    pub reason: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = ForecastOrder)]
pub struct PreviewOrder {
    pub side: Side,
    pub symbol: String,
    pub lots: Decimal,
    /// In units of the symbol.
    pub volume: Decimal,
}

impl PreviewResult {
    pub fn in_words(&self) -> String {
        match (&self.order, self.status) {
            (Some(PreviewOrder { side, symbol, lots, .. }), status) => {
                format!(
                    "{side} {lots} lots of {symbol}{}",
                    if status == Some(Status::Shadow) { ", in shadow" } else { "" }
                )
            }
            (None, Some(_)) => "skip".into(),
            (None, None) => "unknown".into(),
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ReportQuery {
    /// How far back it looks. The default is 30 days.
    pub last: Option<HumanDuration>,
}

/// How well one destination has copied.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DestinationReport {
    /// Orders that open, resize or close.
    pub copied: i64,
    pub rejected: i64,
    pub shadow: i64,
    /// Of all symbols together, and then of each.
    pub fills: Vec<Fills>,
    /// The commonest first.
    pub skips: Vec<Skips>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fills {
    pub symbol: Option<String>,
    pub count: i64,
    /// From the source's fill to the copy's, by the brokers' clocks.
    pub latency_ms: Percentiles,
    /// In the destination's pips. Above zero, the copy did worse.
    pub slippage_pips: Percentiles,
}

/// By the nearest rank.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Percentiles {
    pub p50: Decimal,
    pub p90: Decimal,
    pub p99: Decimal,
    pub max: Decimal,
}

impl std::fmt::Display for Percentiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} / {} / {} / {}", self.p50, self.p90, self.p99, self.max)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Skips {
    pub cause: Cause,
    pub count: i64,
    pub latest_reason: String,
}
