//! The record of every decision. It is also all that one host of a profile leaves to the next.

use std::fmt;

use cfleet_types::{Fingerprint, keyword};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::{
    DealId, DestinationId, OrderId, OrderType, PositionId, Price, Ratio, Side, StopLevels, Time, TraderId,
    Volume,
};

/// What at the source an order copies. A destination gets at most one order for each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Key {
    Deal(DealId),
    Order(OrderId),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deal(id) => write!(f, "d{}", id.0),
            Self::Order(id) => write!(f, "o{}", id.0),
        }
    }
}

/// Stands for a source and a destination account, between which there is only ever one path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PathTag(u32);

impl PathTag {
    pub fn of(source: TraderId, destination: TraderId) -> Self {
        let [a, b, c, d, ..] = Fingerprint::of(format!("{}>{}", source.0, destination.0).as_bytes()).0;
        Self(u32::from_be_bytes([a, b, c, d]))
    }
}

/// Marks an order and its position as a copy. It fits the 50 characters of a `clientOrderId`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Label {
    pub path: PathTag,
    /// The source's position.
    pub trade: PositionId,
    pub key: Key,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cf{:08x}.{}{}", self.path.0, self.trade.0, self.key)
    }
}

impl Label {
    /// `None` unless it is a label of this path.
    pub fn parse(text: &str, path: PathTag) -> Option<Self> {
        let (tag, rest) = text.strip_prefix("cf")?.split_once('.')?;
        let (trade, key) = rest.split_at(rest.find(['d', 'o'])?);
        let id = key[1..].parse().ok()?;
        let key = if key.starts_with('d') { Key::Deal(DealId(id)) } else { Key::Order(OrderId(id)) };
        (u32::from_str_radix(tag, 16) == Ok(path.0)).then_some(Self {
            path,
            trade: PositionId(trade.parse().ok()?),
            key,
        })
    }
}

keyword! {
    Action {
        Open = "open",
        Increase = "increase",
        Reduce = "reduce",
        /// A pending order.
        Place = "place",
        Close = "close",
        /// A change of stop loss, take profit or trailing.
        Protect = "protect",
        Amend = "amend",
        Cancel = "cancel",
    }
}

keyword! {
    Status {
        /// Journalled, so it may have been sent.
        Sending = "sending",
        Copied = "copied",
        /// A rule kept it from being sent.
        Skipped = "skipped",
        Rejected = "rejected",
        /// It would have been sent, but for shadow mode.
        Shadow = "shadow",
        /// It certainly had no effect, and is decided anew.
        Unsent = "unsent",
        /// It got no answer, and the broker has no trace of it. Nothing resends or replaces it.
        InDoubt = "inDoubt",
        /// A person has given up waiting for it.
        Dismissed = "dismissed",
        /// A pending order that is being cancelled, since the source's has filled.
        Replacing = "replacing",
        /// That order was cancelled or expired unfilled, so a market order may take its place.
        Withdrawn = "withdrawn",
    }
}

keyword! {
    /// Why something was skipped.
    Cause {
        Predates = "predates",
        /// The profile is paused or flattened.
        Mode = "mode",
        ManageOnly = "manageOnly",
        LockedOut = "lockedOut",
        TooOld = "tooOld",
        Symbol = "symbol",
        Direction = "direction",
        OrderType = "orderType",
        Label = "label",
        Hours = "hours",
        Slippage = "slippage",
        NoFunds = "noFunds",
        NoStop = "noStop",
        TooSmall = "tooSmall",
        AtMaximum = "atMaximum",
        Sanity = "sanity",
        Ignored = "ignored",
        NoCopy = "noCopy",
        Adopted = "adopted",
        ClosedAtDestination = "closedAtDestination",
    }
}

impl Status {
    /// Whether the destination's volume may yet change by it.
    pub fn is_unresolved(self) -> bool {
        matches!(self, Self::Sending | Self::InDoubt | Self::Replacing)
    }
}

/// Stored as JSON, so a field may be added only with a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub destination: DestinationId,
    /// The source's position.
    pub trade: PositionId,
    /// `None` for what is safe to do twice. Such an entry is written afterwards, once.
    pub key: Option<Key>,
    /// Rises with each change. A write that does not raise it is refused.
    pub revision: i32,
    /// Nothing more can come of the trade, so the next host need not load it.
    pub is_retired: bool,
    pub at: Time,
    pub action: Action,
    pub status: Status,
    pub cause: Option<Cause>,
    pub reason: Option<String>,
    pub symbol: String,
    /// The size of the symbol's pip.
    pub pip: Option<Price>,
    /// Whether the copy takes the other side. It keeps that, whatever becomes of the rules.
    #[serde(default)]
    pub is_reversed: bool,
    /// Of the source's opening order.
    pub order_type: Option<OrderType>,
    /// The whole of that order, until the source scales in or out.
    #[serde(default)]
    pub ordered: Volume,
    /// Of the order.
    pub side: Side,
    /// The source's whole position.
    pub source_volume: Volume,
    pub source_at: Option<Time>,
    pub source_price: Option<Price>,
    /// Of the order.
    pub volume: Volume,
    /// The copy before the order, and as it should be after it.
    pub before: Volume,
    pub intended: Volume,
    pub ratio: Option<Ratio>,
    pub filled_at: Option<Time>,
    pub price: Option<Price>,
    /// The source's levels as they were last copied, so that the owner's own changes are left alone. It is `None`
    /// while both of the copy's levels are to be set to the source's.
    pub mirrored: Option<StopLevels>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub levels: LevelState,
    /// The size of the symbol's lot.
    #[serde(default)]
    pub lot: Option<Volume>,
    /// The source has reversed its position since, so a copy that this entry opened is to be closed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_superseded: bool,
    /// The id that the broker gave a partial close when it accepted it. Such an order has no label.
    #[serde(default, skip_serializing_if = "is_default")]
    pub closing_order: Option<OrderId>,
    /// What the user has yet to be told about the copy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub untold: Vec<String>,
}

/// How a copy's levels stand to the source's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LevelState {
    /// A request may have changed the level, so what the copy has is not the owner's own.
    pub is_stop_changing: bool,
    pub is_target_changing: bool,
    /// The changes at the destination that the user has been told of.
    pub own: Vec<OwnLevel>,
}

keyword! {
    OwnLevel { StopLoss = "stopLoss", NoStopLoss = "noStopLoss", TakeProfit = "takeProfit" }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Entry {
    /// The side that the source's position had.
    pub fn source_side(&self) -> Side {
        let is_closing = matches!(self.action, Action::Reduce | Action::Close);
        if is_closing == self.is_reversed { self.side } else { self.side.opposite() }
    }

    /// The order's volume in lots. Entries of release 0.1.0 do not say.
    pub fn lots(&self) -> Option<Decimal> {
        self.volume.in_lots(self.lot?)
    }

    /// Has the user told that the order, which opens or adds, has left the copy smaller than the rules call for.
    pub fn note_shortfall(&mut self, reason: &str) {
        let outcome = match self.action {
            _ if self.status == Status::Copied => "The copy is smaller than it should be",
            Action::Increase => "The copy has not grown with it",
            _ => "It was not copied",
        };
        self.untold.push(format!("{outcome} ({reason})"));
    }
    /// From the source's fill to the copy's, by the brokers' clocks.
    pub fn latency(&self) -> Option<chrono::TimeDelta> {
        Some(self.filled_at? - self.source_at?)
    }

    /// In price. Above zero, the copy did worse.
    pub fn slippage(&self) -> Option<Decimal> {
        Some(self.side.signed(self.price?.checked_sub(self.source_price?)?).normalize())
    }
}

#[test]
fn the_longest_label_fits_and_is_read_only_on_its_path() {
    let (path, back) = (PathTag::of(TraderId(1), TraderId(2)), PathTag::of(TraderId(2), TraderId(1)));
    let label = Label { path, trade: PositionId(i64::MAX), key: Key::Order(OrderId(i64::MAX)) };
    let text = label.to_string();
    assert_eq!((text.len(), Label::parse(&text, path), Label::parse(&text, back)), (50, Some(label), None));
}
