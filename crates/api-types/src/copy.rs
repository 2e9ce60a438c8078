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

id! {
    /// The id of a [`Link`].
    LinkId
}
id! {
    /// The id that cfleet gives a [`BrokerAccount`].
    BrokerAccountId
}
id! {
    /// The id of a copy [`Profile`].
    ProfileId
}

/// One consent at cTrader, and the broker accounts that it lets cfleet use for copy trading.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// The link's id.
    pub id: LinkId,
    /// The accounts that the consent covers.
    pub accounts: Vec<BrokerAccount>,
    /// When the link's tokens were last stored.
    pub refreshed_at: DateTime<Utc>,
    /// When the access token expires. It is absent if that is unknown. cfleet refreshes the token before then.
    pub expires_at: Option<DateTime<Utc>>,
    /// Why the tokens could not be refreshed. It is absent if nothing is wrong.
    pub problem: Option<String>,
}

/// A linked trading account, which a copy profile can use as its source or as a destination.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerAccount {
    /// The id that cfleet gives the account.
    pub id: BrokerAccountId,
    /// The id by which cTrader's Open API knows the account, its `ctidTraderAccountId`.
    pub trader_id: TraderId,
    /// The number that the broker shows for the account. It is absent if cTrader does not give it.
    pub number: Option<AccountNumber>,
    /// The broker's name. It is absent if cTrader does not give it.
    pub broker: Option<String>,
    /// Whether the account trades real money. A demo account does not.
    pub is_live: bool,
    /// The deposit currency, such as `USD`. It is empty until the account has been read from its broker.
    pub currency: String,
    /// Why the account is unsupported, and so can be neither a source nor a destination. A netted account is, for
    /// example, and so is one that could not be read yet. It is absent if the account can be used.
    pub unfit: Option<String>,
    /// Whether cfleet can send orders to the account, as a destination needs. It cannot if the account is linked for
    /// viewing only, is restricted, or needs guaranteed stops.
    pub can_trade: bool,
}

impl BrokerAccount {
    /// Returns `live` or `demo`.
    pub fn live_or_demo(&self) -> &'static str {
        if self.is_live { "live" } else { "demo" }
    }
}

impl std::fmt::Display for BrokerAccount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.number {
            Some(number) => number.fmt(f),
            None => self.id.fmt(f),
        }
    }
}

/// A request to link broker accounts. Give either the `code` of a consent, or both tokens. Accounts that are linked
/// already move to the new link.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewLink {
    /// The code that the consent gave, or the whole address that the consent led to.
    pub code: Option<Secret>,
    /// The redirect URI that the consent was asked with. The default is the setting `copy.redirect_uri`.
    pub redirect_uri: Option<Text>,
    /// An access token of cTrader's Open API, to give with `refreshToken` in place of a `code`.
    pub access_token: Option<Secret>,
    /// The refresh token that belongs to `accessToken`. It works once, so nothing else may use it afterwards.
    pub refresh_token: Option<Secret>,
    /// How long the access token still lasts. Without it, the pair is refreshed after a day.
    pub expires_in: Option<HumanDuration>,
}

/// How to ask for a consent at cTrader.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct ConsentQuery {
    /// Where cTrader sends the browser afterwards. It must be registered for the Open API application. The default is
    /// the setting `copy.redirect_uri`.
    pub redirect_uri: Option<Text>,
}

/// The first step of linking broker accounts.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Consent {
    /// The page on which a person grants access. The `code` that it leads to lasts a minute.
    pub url: String,
}

/// A request to create a copy profile. It copies nothing until it has a destination and is started.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewProfile {
    /// The profile's name, which none of your other profiles may have.
    pub name: Name,
    /// The number or id of the linked account whose trades are to be copied.
    #[serde(deserialize_with = "crate::text_or_number")]
    pub source: Name,
}

/// A copy profile, which mirrors the trades of one source account onto its destinations.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    /// The profile's id.
    pub id: ProfileId,
    /// The name that its user gave it.
    pub name: Name,
    /// The account whose trades are copied.
    pub source: BrokerAccount,
    /// The state that its user has set. A `running` profile copies everything. A `paused` one opens nothing, but
    /// still follows closes and stops. A `stopped` one does nothing. A `flattened` one closes all its copies.
    pub state: Mode,
    /// The `copy.node_name` of the replica that runs the profile. It is absent while no replica owns its lease.
    pub host: Option<Name>,
    /// When the host's lease ends, unless it is renewed. Another replica may then take the profile over. It is absent
    /// if there is no lease.
    pub lease_expires_at: Option<DateTime<Utc>>,
    /// A number that rises whenever a replica claims the profile. Writes from an earlier generation are refused.
    pub generation: i64,
    /// Why the profile's state is not in effect yet. It is absent once it is.
    pub wait_reason: Option<String>,
    /// The source's open positions. They are absent unless a host is connected to the source.
    pub positions: Option<Vec<OpenPosition>>,
    /// The accounts that get the copies, in the order in which they were added.
    pub destinations: Vec<Destination>,
    /// When the profile was created.
    pub created_at: DateTime<Utc>,
}

/// One decision about copying one trade to one destination, with its outcome.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct JournalEntry {
    /// The entry's id. Later entries have higher ids.
    pub id: i64,
    /// When the decision was recorded.
    pub at: DateTime<Utc>,
    /// The destination that the decision is about.
    pub destination_id: DestinationId,
    /// The number of the destination's account. It is absent if cTrader does not give it.
    pub account: Option<AccountNumber>,
    /// The id of the source's position that is being copied.
    pub source_position: PositionId,
    /// The source's deal (`d…`) or order (`o…`), with which the label of the copy's order ends. It is absent if the
    /// decision follows from neither.
    pub key: Option<String>,
    /// What was to be done with the copy, such as opening or closing it.
    pub action: Action,
    /// What has come of the decision. An order is `inDoubt` while it is unknown whether the broker carried it out.
    pub status: Status,
    /// The kind of rule or obstacle that caused a skip. It is absent unless the trade was skipped.
    pub cause: Option<Cause>,
    /// The reason for the decision or its outcome, in words. It is absent if there is nothing to explain.
    pub reason: Option<String>,
    /// The symbol that is traded.
    pub symbol: String,
    /// Whether the order buys or sells.
    pub side: Side,
    /// The size of the source's whole position at the time, in units of the symbol.
    pub source_volume: Decimal,
    /// The size of the order, in units of the symbol. It is zero if the entry moves no volume.
    pub volume: Decimal,
    /// The `volume` in the destination's lots. Entries that release 0.1.0 wrote do not have it.
    pub lots: Option<Decimal>,
    /// The price of the source's trade. It is absent if the entry has none to compare with.
    pub source_price: Option<Decimal>,
    /// The price at which the copy was filled. It is absent without a fill.
    pub price: Option<Decimal>,
    /// The difference between the two prices, as a price and not in pips. Above zero, the copy did worse. It is
    /// absent unless both prices are known.
    pub slippage: Option<Decimal>,
    /// The milliseconds from the source's fill to the copy's, by the brokers' clocks. It is absent unless both times
    /// are known.
    pub latency_ms: Option<i64>,
}

impl JournalEntry {
    /// Describes the order, as in "buy 0.5 lots EURUSD". An entry that moves no volume gives only the symbol.
    pub fn order_in_words(&self) -> String {
        if self.volume.is_zero() {
            return self.symbol.clone();
        }
        format!("{} {} {}", self.side, size_in_words(self.lots, self.volume), self.symbol)
    }
}

/// Describes a volume in lots, as rules speak of it, or in units where the lots are not known.
pub fn size_in_words(lots: Option<Decimal>, units: Decimal) -> String {
    match lots {
        Some(lots) if lots == Decimal::ONE => "1 lot".to_owned(),
        Some(lots) => format!("{lots} lots"),
        None => format!("{units} units"),
    }
}

/// Which journal entries to list. An entry must match all that is given.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct JournalFilter {
    /// Lists only the entries of this destination.
    pub destination_id: Option<DestinationId>,
    /// Lists only the entries with this status.
    pub status: Option<Status>,
    /// Lists only the entries with this action.
    pub action: Option<Action>,
    /// Lists only the entries about this position of the source.
    pub source_position: Option<PositionId>,
}
