//! Copy trading: linked broker accounts, profiles and the journal.

use cfleet_copy_engine::{
    Action, Cause, DestinationId, Mode, OpenPosition, PositionId, Side, Status, TraderId,
};
use cfleet_ctrader_cli::AccountNumber;
use cfleet_types::{HumanDuration, Name, Secret, Text, id};
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Destination;

id!(LinkId);
id!(BrokerAccountId);
id!(ProfileId);

/// One consent at cTrader, and the accounts that it covers.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    pub id: LinkId,
    pub accounts: Vec<BrokerAccount>,
    /// When its tokens were last stored.
    pub refreshed_at: DateTime<Utc>,
    pub expires_at: Option<DateTime<Utc>>,
    /// Why its tokens could not be refreshed.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerAccount {
    pub id: BrokerAccountId,
    pub trader_id: TraderId,
    pub number: Option<AccountNumber>,
    pub broker: Option<String>,
    pub is_live: bool,
    pub currency: String,
    /// Why it can be neither a source nor a destination.
    pub unfit: Option<String>,
    /// Whether it can be a destination.
    pub can_trade: bool,
}

impl std::fmt::Display for BrokerAccount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.number {
            Some(number) => number.fmt(f),
            None => self.id.fmt(f),
        }
    }
}

/// Either the `code` of a consent, or both tokens. Accounts that are linked already move to the new link.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewLink {
    /// Or the whole address that the consent led to.
    pub code: Option<Secret>,
    /// The one that the consent was asked with. The default is `copy.redirect_uri`.
    pub redirect_uri: Option<Text>,
    pub access_token: Option<Secret>,
    pub refresh_token: Option<Secret>,
    /// How long the access token still lasts. Without it, the pair is refreshed after a day.
    pub expires_in: Option<HumanDuration>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct ConsentQuery {
    /// One that is registered for the application. The default is `copy.redirect_uri`.
    pub redirect_uri: Option<Text>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Consent {
    /// Where a person grants access. The `code` that it leads to lasts a minute.
    pub url: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewProfile {
    pub name: Name,
    /// A linked account's number or id.
    #[serde(deserialize_with = "crate::text_or_number")]
    pub source: Name,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    pub id: ProfileId,
    pub name: Name,
    pub source: BrokerAccount,
    pub state: Mode,
    /// The `copy.node_name` of the replica that holds its lease.
    pub host: Option<Name>,
    pub lease_expires_at: Option<DateTime<Utc>>,
    pub generation: i64,
    /// Why its state is not in effect yet.
    pub wait_reason: Option<String>,
    /// The source's. Absent unless a host is connected to it.
    pub positions: Option<Vec<OpenPosition>>,
    pub destinations: Vec<Destination>,
    pub created_at: DateTime<Utc>,
}

/// One decision. Volumes are in units of the symbol.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct JournalEntry {
    pub id: i64,
    pub at: DateTime<Utc>,
    pub destination_id: DestinationId,
    /// The destination's number.
    pub account: Option<AccountNumber>,
    pub source_position: PositionId,
    /// The source's deal (`d…`) or order (`o…`), with which the order's label ends.
    pub key: Option<String>,
    pub action: Action,
    pub status: Status,
    /// Of a skip.
    pub cause: Option<Cause>,
    pub reason: Option<String>,
    pub symbol: String,
    pub side: Side,
    /// The source's whole position at the time.
    pub source_volume: Decimal,
    pub volume: Decimal,
    /// The volume in the destination's lots. Entries that release 0.1.0 wrote do not have it.
    pub lots: Option<Decimal>,
    pub source_price: Option<Decimal>,
    pub price: Option<Decimal>,
    /// In price. Above zero, the copy did worse.
    pub slippage: Option<Decimal>,
    /// From the source's fill to the copy's, by the brokers' clocks.
    pub latency_ms: Option<i64>,
}

impl JournalEntry {
    /// Such as "buy 0.5 lots EURUSD", or only the symbol if the entry moves no volume.
    pub fn order_in_words(&self) -> String {
        match self.volume.is_zero() {
            true => self.symbol.clone(),
            false => format!("{} {} {}", self.side, size_in_words(self.lots, self.volume), self.symbol),
        }
    }
}

/// A volume in lots, as rules speak of it, or in units where the lots are not known.
pub fn size_in_words(lots: Option<Decimal>, units: Decimal) -> String {
    match lots {
        Some(lots) if lots == Decimal::ONE => "1 lot".to_owned(),
        Some(lots) => format!("{lots} lots"),
        None => format!("{units} units"),
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct JournalFilter {
    pub destination_id: Option<DestinationId>,
    pub status: Option<Status>,
    pub action: Option<Action>,
    pub source_position: Option<PositionId>,
}
