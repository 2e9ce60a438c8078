//! A profile's destinations: their settings, previews and reports.

use cfleet_copy_engine::{Cause, DestinationId, GuardState, Mode, OpenPosition, Rules, Side, Status};
use cfleet_ctrader_cli::Symbol;
use cfleet_types::{Blob, Fingerprint, HumanDuration, Name, Text};
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::BrokerAccount;

/// A request to add a destination to a copy profile.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewDestination {
    /// The number or id of the linked account that is to get the copies.
    #[serde(deserialize_with = "crate::text_or_number")]
    pub account: Name,
    /// Which trades are copied, at what size, and within which risk limits. A rule that is left out has its default.
    #[serde(default)]
    pub rules: Rules,
}

/// An account that gets the copies of a profile, with its own rules and guards. A guard is a risk limit.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    /// The destination's id, which differs from that of its account.
    pub id: DestinationId,
    /// The account that gets the copies.
    pub account: BrokerAccount,
    /// Which trades are copied, at what size, and within which risk limits.
    pub rules: Rules,
    /// The destination's own state: `running`, `paused` or `flattened`. The stricter of this and the profile's state
    /// applies.
    #[serde(default = "running")]
    pub state: Mode,
    /// Why its settings or its state are not in effect yet. It is absent once they are.
    pub wait_reason: Option<String>,
    /// A digest of `rules`. Send it as `basedOn` with an edit, so as not to overwrite someone else's change. A
    /// replica of release 0.1.0 leaves it out.
    pub rules_fingerprint: Option<Fingerprint>,
    /// The time until which the destination cannot be changed, reset or removed. It is absent while there is no such
    /// lock.
    pub settings_locked_until: Option<DateTime<Utc>>,
    /// The state of its guards: the figures that they measure losses from, and the lock-outs that keep it from
    /// opening copies.
    pub watch: GuardState,
    /// How many copies and pending orders it has. It is absent unless a host is connected to the account.
    pub open_copies: Option<usize>,
    /// Its open positions. They are absent unless a host is connected to the account.
    pub positions: Option<Vec<OpenPosition>>,
    /// How many of its orders have an unknown outcome. Each waits until the broker reports on it or a person
    /// dismisses it.
    pub in_doubt: i64,
    /// Why the host cannot read the account, or what is wrong with one of its copies. It is absent if nothing is
    /// wrong.
    pub problem: Option<String>,
}

/// Gives the state of a destination in a reply of release 0.1.0, which has no such field.
fn running() -> Mode {
    Mode::Running
}

/// The condition under which a destination's rules are replaced.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct EditQuery {
    /// The `rulesFingerprint` that was read. If the rules have changed since, the answer is 409.
    pub based_on: Option<Fingerprint>,
}

impl Destination {
    /// Returns the destination's state, unless it simply follows the profile's.
    pub fn own_state(&self) -> Option<Mode> {
        if self.state == Mode::Running { None } else { Some(self.state) }
    }

    /// Returns what its user should know about: its problem, or else a lock-out that is in force now.
    pub fn trouble(&self) -> Option<String> {
        self.problem.clone().or(self.watch.lock_out(Utc::now()).map(ToString::to_string))
    }
}

/// A request to lock a destination's settings, so that it cannot be changed, reset or removed for a while.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SettingsLock {
    /// How long the lock lasts, from now. A lock is never shortened.
    pub duration: HumanDuration,
}

/// A table that maps the source's symbols to those of a destination.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SymbolSheet {
    /// A CSV file with the columns `Source,Destination,VolumeMultiplier`.
    pub csv: Blob,
}

/// The account for which a map of symbols is to be suggested.
#[derive(Debug, Clone, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SuggestionQuery {
    /// A linked account's number or id. It need not be a destination yet.
    pub account: Name,
}

/// A market order that the source might make now. A preview sends no order.
#[derive(Debug, Clone, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct PreviewQuery {
    /// The symbol, as the source's broker spells it.
    pub symbol: Symbol,
    /// The size of the order, in the source's lots. The default is 1.
    pub lots: Option<Decimal>,
    /// Whether the order buys or sells. The default is to buy.
    pub side: Option<Side>,
    /// The distance to the stop loss, in pips. Without it, the order has no stop loss.
    pub stop_pips: Option<Decimal>,
    /// The distance to the take profit, in pips. Without it, the order has no take profit.
    pub target_pips: Option<Decimal>,
    /// The order's label, which rules can filter by.
    pub label: Option<Text>,
}

/// What one destination would do about a previewed order.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Forecast)]
pub struct PreviewResult {
    /// The destination that this result is for.
    pub destination_id: DestinationId,
    /// That destination's account.
    pub account: BrokerAccount,
    /// It is `sending` if an order would be sent, `shadow` if one would only be recorded, and otherwise `skipped`. It
    /// is absent if the destination's broker could not be read.
    pub status: Option<Status>,
    /// The kind of rule or obstacle that would cause a skip. It is absent unless the trade would be skipped.
    pub cause: Option<Cause>,
    /// The order that would be made. It is absent if the trade would be skipped, or the broker could not be read.
    pub order: Option<PreviewOrder>,
    /// The explanation of the result, in words.
    pub reason: String,
}

/// The order that a destination would make.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = ForecastOrder)]
pub struct PreviewOrder {
    /// Whether the order buys or sells.
    pub side: Side,
    /// The symbol, as the destination's broker spells it.
    pub symbol: String,
    /// The size of the order, in the destination's lots.
    pub lots: Decimal,
    /// The size of the order, in units of the symbol.
    pub volume: Decimal,
}

impl PreviewResult {
    /// Describes the result for a table: the order, "skip" or "unknown".
    pub fn in_words(&self) -> String {
        match (&self.order, self.status) {
            (Some(PreviewOrder { side, symbol, lots, .. }), status) => {
                let shadow = if status == Some(Status::Shadow) { ", in shadow" } else { "" };
                format!("{side} {lots} lots of {symbol}{shadow}")
            }
            (None, Some(_)) => "skip".into(),
            (None, None) => "unknown".into(),
        }
    }
}

/// The time that a destination's report covers.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ReportQuery {
    /// How far back the report looks. The default is 30 days.
    pub last: Option<HumanDuration>,
}

/// How well one destination has copied. It counts only orders that open, resize or close.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DestinationReport {
    /// How many orders the broker carried out.
    pub copied: i64,
    /// How many orders the broker refused.
    pub rejected: i64,
    /// How many orders were only recorded and not sent, because the destination was in shadow mode.
    pub shadow: i64,
    /// The quality of the fills: first for all symbols together, and then for each. It is empty without fills.
    pub fills: Vec<Fills>,
    /// The skipped trades by cause, with the commonest cause first.
    pub skips: Vec<Skips>,
}

/// How promptly, and at what prices, copies were filled.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fills {
    /// The symbol. It is absent in the entry for all symbols together.
    pub symbol: Option<String>,
    /// How many fills the figures are taken from.
    pub count: i64,
    /// The milliseconds from the source's fill to the copy's, by the brokers' clocks.
    pub latency_ms: Percentiles,
    /// The difference between the two fills' prices, in the destination's pips. Above zero, the copy did worse.
    pub slippage_pips: Percentiles,
}

/// The spread of a measurement. Percentiles are taken by the nearest rank, so each is a value that occurred.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Percentiles {
    /// The median.
    pub p50: Decimal,
    /// The value that 90% of the measurements do not exceed.
    pub p90: Decimal,
    /// The value that 99% of the measurements do not exceed.
    pub p99: Decimal,
    /// The highest value.
    pub max: Decimal,
}

impl std::fmt::Display for Percentiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} / {} / {} / {}", self.p50, self.p90, self.p99, self.max)
    }
}

/// The trades that were skipped for one cause.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Skips {
    /// The kind of rule or obstacle that kept them from being copied.
    pub cause: Cause,
    /// How many were skipped.
    pub count: i64,
    /// The reason for the latest of them, in words.
    pub latest_reason: String,
}
